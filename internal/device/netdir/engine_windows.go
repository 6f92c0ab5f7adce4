package netdir

import (
	"fmt"
	"runtime"
	"time"

	"github.com/weft-rdma/weft/internal/base/clock"
	"github.com/weft-rdma/weft/internal/base/ring"
	"github.com/weft-rdma/weft/internal/device/netdir/spi"
	"github.com/weft-rdma/weft/internal/device/soft"
	"github.com/weft-rdma/weft/internal/driver"
)

// probeContext marks the result of a probe. Other requests have no context, since their results come in order.
const probeContext = 1

// An engine is a queue pair of the adapter, which carries out the requests that a queuePair has on its books.
//
// Each request that it is given has a result, so it is known when the adapter has
// let go of them all. Of a soft.Send, First counts the bytes that it has been
// given, and End the results that are due: a read may take several requests.
type engine struct {
	*queuePair
	object  *spi.QueuePair // nil once it is released
	bank    *bank
	context uintptr

	connected       bool
	sends, receives int // results that are due
	cursor          int // the first of Sends that it has not been given whole
	lost            int // how many of Sends have had all their results, and have not succeeded
	// After a result that is not a success, all later ones of the same queue are flushes.
	sendsBroken, receivesBroken bool
	flushing                    bool
	active                      bool // a result has come since the last probe was due

	ties ring.Queue[uint32] // a token for each buffer of Sends that it has not been given, unless that is inline
}

func (q *queuePair) startEngine() error {
	d := q.device
	if err := d.usable(); err != nil {
		return err
	}
	b, err := d.reserve(q.sizes.SendDepth + q.sizes.RecvDepth)
	if err != nil {
		return err
	}
	d.lastContext++
	e := &engine{queuePair: q, bank: b, context: d.lastContext}
	object, s := d.adapter.NewQueuePair(b.queue, e.context, q.sizes)
	if s != spi.Success {
		e.unreserve()
		return d.failure(fmt.Sprintf("the adapter refused a queue pair for %d sends and %d receives", q.sizes.SendDepth, q.sizes.RecvDepth), s)
	}
	e.object, q.engine, d.engines[e.context] = object, e, e
	return nil
}

func (e *engine) unreserve() { e.bank.giveBack(e.sizes.SendDepth + e.sizes.RecvDepth) }

func (e *engine) release() {
	if e.object != nil {
		e.object.Release()
		e.object = nil
		e.unreserve()
	}
}

// refused fails the queue pair for a request that the adapter would not take.
func (e *engine) refused(op driver.Op, s spi.Status) {
	if s == spi.ConnectionInvalid { // the news of its end is on the way
		e.connected = false
		return
	}
	e.suspect(e.device.failure(fmt.Sprintf("the adapter refused a %v", op), s))
}

func (e *engine) receive(r *driver.RecvRequest) {
	if e.cause != nil {
		return
	}
	pieces := e.domain.appendTarget(e.device.pieces[:0], r.Buffer)
	for _, buffer := range r.More {
		pieces = e.domain.appendTarget(pieces, buffer)
	}
	e.device.pieces = pieces
	if s := e.object.Receive(pieces); s != spi.Success {
		e.suspect(e.device.failure("the adapter refused a receive", s))
		return
	}
	e.receives++
}

// pump gives the adapter the requests that may begin.
func (e *engine) pump() {
	for e.connected && e.cause == nil && !e.flushing && e.cursor < e.Sends.Len() && e.sends < e.sizes.SendDepth {
		s := e.Sends.At(e.cursor)
		if e.State != driver.StateReadyToSend && !s.Started {
			return
		}
		if s.Err = e.Usable(&s.Buffers); s.Err != nil {
			e.suspect(s.Err)
		} else if status := e.post(s); status != spi.Success {
			e.refused(s.Op, status)
		}
	}
}

// post gives the adapter s, or as much of a read as one request can have.
func (e *engine) post(s *soft.Send) (status spi.Status) {
	pieces, end := e.gather(s)
	switch flags := flagsOf(s); s.Op {
	case driver.OpSend:
		status = e.object.Send(pieces, flags)
	case driver.OpWrite:
		status = e.object.Write(0, pieces, s.Address, s.Key, flags)
	default:
		status = e.object.Read(pieces, s.Address+uint64(s.First), s.Key, flags)
	}
	if status == spi.Success {
		s.First, s.End, s.Started = int64(end), s.End+1, true
		if e.sends++; end == s.Len {
			e.cursor++
		}
	}
	return status
}

// gather returns the next pieces of s, and the offset at which they end. It uses up
// their ties, since nothing more is posted after a request that the adapter refuses.
func (e *engine) gather(s *soft.Send) (pieces []spi.Piece, end int) {
	d, most := e.device, e.sizes.Pieces
	if s.Op == driver.OpRead {
		most = max(count(d.info.MaxReadSge), 1)
	}
	for pieces, end = d.pieces[:0], int(s.First); end < s.Len && len(pieces) < most; {
		buffer := s.From(end)
		if end += len(buffer); s.Flags&driver.Inline != 0 {
			pieces = append(pieces, pieceOf(buffer, 0))
		} else {
			pieces = append(pieces, pieceOf(buffer, e.ties.Pop()))
		}
	}
	d.pieces = pieces
	return pieces, end
}

func flagsOf(s *soft.Send) (flags uintptr) {
	if s.Flags&driver.Fence != 0 && !s.Started {
		flags |= spi.FlagFence
	}
	if s.Flags&driver.Solicited != 0 && s.Op == driver.OpSend {
		flags |= spi.FlagSolicit
	}
	if s.Flags&driver.Inline != 0 && s.Len > 0 {
		flags |= spi.FlagInline
	}
	return flags
}

// probe writes nothing to a peer that has been silent, which fails if that is gone.
func (e *engine) probe() {
	if !e.active && e.sends == 0 && e.connected && e.cause == nil {
		// Some iWARP adapters take a key of 0 for a special one, even with no bytes.
		if s := e.object.Write(probeContext, nil, 0, 1, 0); s == spi.Success {
			e.sends++
		} else {
			e.refused(driver.OpWrite, s)
		}
	}
	e.active = false
}

func (e *engine) take(r *spi.Result) {
	var err error
	switch {
	case r.Type == spi.TypeReceive:
		err = e.received(r)
	case r.Context != probeContext:
		err = e.sent(r.Status)
	default:
		if e.sends--; r.Status != spi.Success {
			err = requestFailure(r.Status)
		}
	}
	switch {
	case r.Status == spi.Success:
		e.active = e.active || r.Context != probeContext
		e.pump()
	case r.Status != spi.Canceled:
		e.device.notice(r.Status)
		e.suspect(err)
	case !e.flushing:
		e.suspect(errAborted)
	}
}

// Each of the next two books a result, and returns its error if it is a failure other than a flush.

func (e *engine) received(r *spi.Result) (err error) {
	e.receives--
	if r.Status == spi.Canceled {
		e.receivesBroken = true
		return nil
	}
	if recv := e.Receiving(); r.Status != spi.Success {
		err = receiveFailure(recv, r.Status)
	}
	switch {
	case e.receivesBroken:
	case err != nil:
		e.FailRecv(err)
	default:
		e.CompleteRecv(&driver.Completion{Op: driver.OpRecv, Len: int(r.Length)})
	}
	return err
}

func (e *engine) sent(status spi.Status) (err error) {
	s := e.Sends.At(e.lost)
	e.sends, s.End, e.sendsBroken = e.sends-1, s.End-1, e.sendsBroken || status != spi.Success
	if status != spi.Success && status != spi.Canceled {
		err = sendFailure(s, status)
		s.Err = err
	}
	switch {
	case s.End > 0 || e.lost == e.cursor: // more of it is to come
	case e.sendsBroken:
		e.lost++
	default:
		e.CompleteSend(nil)
		e.cursor--
		e.CheckDrained()
	}
	return err
}

// quiesce returns once the adapter touches the memory of no request. That takes
// it microseconds, which are spent under the lock so that no caller need come back.
func (e *engine) quiesce() {
	if e.flushing {
		return
	}
	e.bank.drain()
	e.flushing = true
	if e.device.gone != nil || e.sends+e.receives > 0 && !e.flush() {
		e.destroy()
	}
}

// flush reports whether the adapter gave all requests back when asked. IND2QueuePair::Flush may
// come before Disconnect, whose own flush could have to wait for the peer.
func (e *engine) flush() bool {
	d, patience := e.device, cancelTime
	if d.stalled {
		patience = stalledTime
	}
	if e.object.Flush() != spi.Success {
		return false
	}
	for start, late := clock.Now(), false; !late && e.sends+e.receives > 0; e.bank.drain() {
		waited := clock.Now().Sub(start)
		if late = waited >= patience; waited < time.Millisecond {
			runtime.Gosched()
		} else {
			time.Sleep(time.Millisecond)
		}
	}
	d.stalled = e.sends+e.receives > 0
	return !d.stalled
}

// destroy takes the requests back by ending the adapter's queue pair. Only the
// release of the last reference does that, and the connector may hold one.
func (e *engine) destroy() {
	if e.conn != nil {
		e.conn.connector.abandon()
	}
	e.release()
	e.bank.drain() // what it left there has no room reserved any more
}
