package fabric

import (
	"errors"
	"fmt"
	"io"

	"github.com/weft-rdma/weft/internal/wire/extended"
	"github.com/weft-rdma/weft/verbs"
)

// A place is an entry of the receive queue: a receive's own buffer, or one of ours.
type place struct {
	op     *operation
	buffer []byte
	region *verbs.Region // of a staging buffer
}

// A message has arrived, and waits for a receive.
type message struct {
	place
	data  []byte
	offer Remote        // where the data of an Offer is
	kind  extended.Kind // Eager, too, on a plain connection
}

// received handles the completion of the oldest place.
func (e *Endpoint) received(c *verbs.Completion) {
	p := e.places.Pop()
	var err error
	if c.Err != nil {
		if c.Status == verbs.StatusLocalLength && e.protocol == Extended {
			c.Err = fmt.Errorf("%w: it sent a message longer than the %d bytes of a slot", ErrProtocol, slotSize)
		}
		err = e.failed(c)
	}
	switch {
	case p.op != nil:
		e.fill(p.op, c.Len, asEOF(err))
	case e.protocol == Plain:
		e.receivedStaged(p, c)
	case err == nil:
		e.receivedExtended(p, c.Len)
	}
}

// asEOF turns the peer's orderly close into the end of its messages.
func asEOF(err error) error {
	if errors.Is(err, ErrDisconnected) {
		return io.EOF
	}
	return err
}

// fill gives a receive its result, and its buffer back.
func (e *Endpoint) fill(o *operation, n int, err error) {
	e.release(o)
	o.filled, o.n, o.err = true, n, err
}

// match gives messages to receives, and completes those that are filled, in order.
func (e *Endpoint) match() {
	e.unbundle()
	for e.matched < e.receives.Len() && e.matchNext(*e.receives.At(e.matched)) {
		e.matched++
	}
	for e.matched > 0 && (*e.receives.At(0)).filled {
		e.matched--
		o := e.receives.Pop()
		if e.cut != nil {
			o.n, o.err = 0, e.cut
		} else if e.err != nil && errors.Is(o.err, errMidMessage) {
			e.cut = o.err
		}
		e.complete(o, o.err)
	}
	if e.protocol == Plain {
		e.stage()
	}
}

// matchNext finds o, the oldest receive that is not matched, its message or place, if it can.
func (e *Endpoint) matchNext(o *operation) bool {
	switch {
	case e.arrived.Len() > 0 && !e.closed:
		return e.take(o)
	case e.err != nil && e.places.Len() == 0:
		e.fill(o, 0, asEOF(e.err))
		return true
	case e.protocol == Plain && e.err == nil:
		return e.postDirect(o)
	}
	return false
}

// take gives o the oldest message.
func (e *Endpoint) take(o *operation) bool {
	m := e.arrived.At(0)
	switch {
	case m.kind == extended.Bundle:
		var data []byte
		data, m.data = extended.CutBundled(m.data)
		if e.fill(o, copy(o.Buffer, data), truncation(len(data), o)); len(m.data) > 0 {
			return true
		}
	case m.kind == extended.Eager:
		e.fill(o, copy(o.Buffer, m.data), truncation(len(m.data), o))
	case e.err != nil:
		e.fill(o, 0, errCut(e.err))
	case e.fetching == maxFetches || e.requests.Len() == e.sendRoom():
		return false
	default:
		e.fetch(o, m.offer)
	}
	p := m.place
	if e.arrived.Drop(); e.protocol == Plain {
		e.staging.put(p)
	} else {
		e.free(p)
	}
	return true
}

func truncation(length int, o *operation) error {
	if length <= len(o.Buffer) {
		return nil
	}
	return &TruncatedError{length}
}

var errMidMessage = errors.New("the connection ended in the middle of a message")

func errCut(cause error) error { return fmt.Errorf("%w: %w", errMidMessage, cause) }

// fetch starts to read an offered message into o.
func (e *Endpoint) fetch(o *operation, offer Remote) {
	o.n, o.err = min(int(offer.Len), len(o.Buffer)), truncation(int(offer.Len), o)
	err := e.register(o, verbs.LocalWrite)
	if err == nil {
		err = e.post(request{op: o}, &verbs.SendRequest{Op: verbs.OpRead, Buffer: o.Buffer[:o.n], Remote: offer})
	}
	if err != nil {
		e.abort(err) // or the message would be lost in silence
		e.fill(o, 0, err)
		return
	}
	e.fetching++
}

func (e *Endpoint) fetchDone(o *operation, err error) {
	e.fetching--
	if err != nil {
		e.fill(o, 0, errCut(err))
		return
	}
	e.flow.local.Fetched++
	e.fill(o, o.n, o.err)
}

// postPlace adds p to the receive queue, or ends the connection.
func (e *Endpoint) postPlace(p place) bool {
	if err := e.qp.PostRecv(verbs.RecvRequest{ID: e.serial | isRecv, Buffer: p.buffer}); err != nil {
		e.abort(err)
		return false
	}
	e.places.Push(p)
	return true
}
