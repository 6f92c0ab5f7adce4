package fabric

import (
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/weft-rdma/weft/internal/wire/extended"
	"github.com/weft-rdma/weft/verbs"
)

// maxFetches is how many long messages a conn reads at once.
const maxFetches = 16

// A postedRecv is an entry of the receive queue: a receive's own buffers, or one of ours.
type postedRecv struct {
	op     *operation
	buffer []byte
}

// receive posts o to the endpoint's matcher.
func (e *Endpoint) receive(o *operation) {
	patient, from := o.space == uint64(extended.Collective), o.peer
	switch e.matcher.post(o); {
	case o.inMatcher.List() == nil:
	case patient:
		e.peers.expect(from)
	case e.config.Type == RDM && e.peers.hasLost(from):
		e.peers.lookFor(from)
	}
	if e.sole != nil {
		if c := e.sole.out; c.protocol == Plain || c.err != nil {
			c.advance()
		}
	}
}

// postRecv adds p to the receive queue, or ends the connection.
func (c *conn) postRecv(p postedRecv, more [][]byte) bool {
	err := c.device.reserve()
	if err == nil {
		err = c.qp.PostRecv(verbs.RecvRequest{ID: uint64(c.serial)<<serialShift | isRecv, Buffer: p.buffer, More: more})
	}
	if err != nil {
		c.abort(err)
		return false
	}
	c.device.outstanding++
	c.postedRecvs.Push(p)
	return true
}

// received handles the completion of the oldest place.
func (l *conn) received(c *verbs.Completion) {
	p := l.postedRecvs.Pop()
	l.device.outstanding--
	var err error
	if c.Err != nil {
		if c.Status == verbs.StatusLocalLength && l.protocol == Extended {
			c.Err = fmt.Errorf("%w: it sent a message longer than the %d bytes of its slot", ErrProtocol, len(p.buffer))
		}
		err = l.failed(c)
	}
	switch {
	case l.protocol == Plain:
		l.receivedPlain(p, c, err)
	case err != nil:
	case l.datagrams != nil:
		l.receivedDatagram(p.buffer, c)
	default:
		l.receivedFrame(p.buffer, c.Len)
	}
}

// address tells a receive all about its message but the bytes.
func (o *operation) address(a *arrival) {
	o.conn, o.tag, o.peer, o.data = a.conn, a.tag, a.peer, a.data
	if o.n = a.length; a.hasData {
		o.flags |= WithData
	}
	if a.kind == extended.Notice {
		o.op = OpRecvWrite
	} else if a.length > o.length {
		o.n, o.err = o.length, &TruncatedError{a.length}
	}
}

// deliver gives a message to a receive that is no longer posted.
func (c *conn) deliver(a *arrival, o *operation) {
	switch o.address(a); {
	case a.kind == extended.Offer && c.err != nil:
		o.n, o.err = 0, errCut(c.err)
	case a.kind == extended.Offer:
		o.copied, o.ticket, o.started = append(o.copied[:0], a.body...), a.ticket, true
		o.refs++
		c.unfetched.Push(o)
		c.peer.inOrder.Push(o)
		return
	case a.kind == extended.Eager:
		o.scatter(a.body)
	}
	if a.hasTicket && c.peer.inOrder.Len() > 0 && c.isOnlySource() { // it fails if one before it is cut
		o.ticket, o.unconfirmed = a.ticket, true
	} else if a.hasTicket {
		c.confirm(a.ticket)
	}
	c.complete(o)
}

// complete completes a receive that has its result, once those before it have theirs.
func (c *conn) complete(o *operation) {
	if c.peer.inOrder.Len() == 0 && c.cut == nil && o.err == nil {
		o.drop(nil)
		return
	}
	o.release()
	c.peer.inOrder.Push(o)
	c.completeInOrder()
}

// completeInOrder completes the receives that have their results, in order.
func (c *conn) completeInOrder() {
	for p := c.peer; p != nil && p.inOrder.Len() > 0 && (*p.inOrder.At(0)).refs == 1; {
		o := p.inOrder.Pop()
		if c.cut != nil {
			o.n, o.err = 0, c.cut
		} else if c.err != nil && c.isOnlySource() && errors.Is(o.err, errMidMessage) {
			c.cut = o.err
		}
		if o.unconfirmed && c.err == nil {
			c.confirm(o.ticket)
			c.hold()
		}
		o.drop(nil)
	}
}

// isOnlySource reports whether the receives are for this conn alone, and so end with it.
func (c *conn) isOnlySource() bool {
	return c.endpoint.sole != nil && c.endpoint.config.Shared == nil
}

// endReceives fails the posted receives, once no more messages can come.
func (c *conn) endReceives() {
	x := c.endpoint.matcher
	x.eachPosted(func(o *operation) {
		if x.unpost(o); o.op == OpRecvMulti {
			o.drop(cmp.Or(c.cut, asEOF(c.err)))
			return
		}
		o.err = asEOF(c.err)
		c.complete(o)
	})
}

// asEOF turns the peer's orderly close into the end of its messages.
func asEOF(err error) error {
	if errors.Is(err, ErrDisconnected) {
		return io.EOF
	}
	return err
}

var errMidMessage = errors.New("the connection ended in the middle of a message")

func errCut(cause error) error { return fmt.Errorf("%w: %w", errMidMessage, cause) }

// startFetches starts to read offered messages into their receives.
func (c *conn) startFetches() {
	for c.unfetched.Len() > 0 && c.fetching < maxFetches && c.hasRoom(2*MaxBuffers) {
		o := c.unfetched.Pop()
		c.fetching++
		err := c.fetch(o)
		if c.hideLeases(o); err != nil {
			c.abort(err) // or the message would be lost in silence
		}
		c.fetched(o, err)
	}
}

// fetch posts a read for each stretch that lies in one offered region and one of o's buffers.
func (c *conn) fetch(o *operation) error {
	if err := o.register(verbs.LocalWrite); err != nil {
		return err
	}
	var from Remote
	offer := o.copied
	for i := range o.parts {
		for buffer := o.parts[i].buffer; len(buffer) > 0 && (from.Len > 0 || len(offer) > 0); {
			if from.Len == 0 {
				_ = from.UnmarshalBinary(offer[:verbs.RemoteSize]) // it was checked as it arrived
				offer = offer[verbs.RemoteSize:]
			}
			n := min(uint64(len(buffer)), from.Len)
			if err := c.post(request{op: o}, &verbs.SendRequest{Op: verbs.OpRead, Buffer: buffer[:n], Remote: from}); err != nil {
				return err
			}
			buffer, from = buffer[n:], from.Slice(n, from.Len)
		}
	}
	return nil
}

// fetched drops a reference to a receive that is being read, which its place in landing outlasts.
func (c *conn) fetched(o *operation, err error) {
	if err != nil && !errors.Is(o.err, errMidMessage) {
		o.n, o.err = 0, errCut(err)
	}
	if o.refs--; o.refs == 1 {
		c.fetching--
		o.release()
		o.started = false
		c.confirm(o.ticket)
	}
}
