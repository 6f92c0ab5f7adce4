package soft

import (
	"fmt"

	"github.com/weft-rdma/weft/internal/driver"
	"github.com/weft-rdma/weft/internal/wire/ib"
)

// This file carries out a peer's sends and writes, for every software device. A
// message comes in pieces. With its last, end has what the sender says of it.

// CanReceive reports whether a message would find a receive.
func (q *QueuePair) CanReceive() bool { return q.slotted || q.Receiving() != nil }

// ReceivedSoFar returns how many bytes of the send under way have been taken.
func (q *QueuePair) ReceivedSoFar() int { return q.received }

// AbandonSend forgets the send under way, whose receive then serves the next.
func (q *QueuePair) AbandonSend() { q.received = 0 }

// AdmitSend reports whether the send under way has a place for more bytes, which
// are all that is left of it if whole is set. An error has failed its receive.
func (q *QueuePair) AdmitSend(more int, whole bool) (bool, error) {
	if q.slotted {
		return true, nil
	}
	recv, err := q.roomFor(q.received+more, whole)
	return recv != nil, err
}

// SendDestination returns where the next bytes of a send go, after AdmitSend, or nil.
func (q *QueuePair) SendDestination() []byte {
	if q.slotted {
		return q.handler.Destination()
	}
	return q.current.From(q.received)
}

// TakeSend takes a piece that AdmitSend has passed. An error has failed its receive.
func (q *QueuePair) TakeSend(piece []byte, end *driver.Completion) error {
	if q.slotted {
		if q.received += len(piece); end != nil {
			q.received = 0
		}
		q.handler.Receive(piece, end != nil)
		return nil
	}
	if end != nil && end.Flags&driver.WithInvalidate != 0 {
		if err := q.invalidateForPeer(end.Immediate); err != nil {
			q.FailRecv(err)
			return err
		}
	}
	q.current.Scatter(piece, q.received)
	if q.received += len(piece); end != nil {
		end.Op, end.Len = driver.OpRecv, q.received
		q.CompleteRecv(end)
	}
	return nil
}

// TakeWrite stores a piece at memory[at:]. Memory, which Reach has given, ends
// where the write is so far known to end, and starts with the write or at least
// FlagSize bytes before the piece. TakeWrite returns false, and stores nothing, if
// the write needs a receive and finds none.
func (q *QueuePair) TakeWrite(memory []byte, at int, piece []byte, end *driver.Completion) bool {
	notifies := end != nil && end.Flags&driver.WithImmediate != 0
	if notifies && !q.CanReceive() {
		q.core.Count.DropNoReceive++
		return false
	}
	switch q.flag.store(memory, at, piece, end != nil); {
	case !notifies:
	case q.slotted:
		q.handler.Receive(nil, true)
	default:
		end.Op = driver.OpRecvWrite
		q.CompleteRecv(end)
	}
	return true
}

// roomFor is Receiving for a message of length bytes so far, or in all if whole
// is set. If the receive cannot take them, it fails with the error returned.
func (q *QueuePair) roomFor(length int, whole bool) (recv *Recv, err error) {
	switch recv = q.Receiving(); {
	case recv == nil:
		q.core.Count.DropNoReceive++
		return nil, nil
	case length > recv.Len:
		q.core.Count.DropBadLength++
		err = q.tooLong(length, whole)
	default:
		err = q.Usable(&recv.Buffers)
	}
	if err != nil {
		q.FailRecv(err)
		return nil, err
	}
	return recv, nil
}

func (q *QueuePair) tooLong(length int, whole bool) error {
	var bound, header string
	if !whole {
		bound = "at least "
	}
	if q.Type == driver.UD {
		header = fmt.Sprintf(", counting the %d bytes of its header", ib.GRHSize)
	}
	return fmt.Errorf("%w: a message of %s%d bytes came for a receive of %d%s", driver.StatusLocalLength, bound, length, q.current.Len, header)
}

// ReceiveDatagram stores a datagram that took size bytes on the wire, and
// completes its receive with c. Anyone may send one, so the queue pair must fail
// only for the error returned, which is the program's own.
func (q *QueuePair) ReceiveDatagram(from ib.GRH, size int, payload []byte, c *driver.Completion) error {
	if q.slotted {
		q.handler.ReceiveDatagram(payload, driver.Origin{
			Addr: from.Src, QueuePair: c.SourceQP, Immediate: c.Immediate, HasImmediate: c.Flags&driver.WithImmediate != 0,
		})
		return nil
	}
	c.Op, c.Len = driver.OpRecv, ib.GRHSize+len(payload)
	recv, err := q.roomFor(c.Len, true)
	if recv != nil {
		var header [ib.GRHSize]byte
		from.Put(&header, size)
		recv.Scatter(header[:], 0)
		recv.Scatter(payload, ib.GRHSize)
		q.CompleteRecv(c)
	}
	if err != nil && StatusOf(err) == driver.StatusLocalProtection {
		return err
	}
	return nil
}
