package transport

import (
	"github.com/weft-rdma/weft/internal/driver"
	"github.com/weft-rdma/weft/verbs"
)

func (q *adapterQueuePair) Expect(r driver.RecvRequest) error {
	return q.postRecv(r.Buffer, r.More, q.lend(q.recvs.Next(), r.Buffer, r.More, verbs.LocalWrite))
}

// postRecv posts the newest of q.recvs, or takes it back if there is an error.
func (q *adapterQueuePair) postRecv(buffer []byte, more [][]byte, err error) error {
	if err == nil {
		err = q.adapter.reserve()
	}
	if err == nil {
		err = q.qp.PostRecv(verbs.RecvRequest{ID: q.serial | isRecv, Buffer: buffer, More: more})
	}
	return q.posted(&q.recvs, err)
}

func (q *adapterQueuePair) SetSlots(count, size int) error {
	if q.slots, q.slotSize = count, size; q.config.Type == verbs.UD {
		q.slotSize += verbs.DatagramHeaderSize
	}
	return q.postSlots()
}

func (q *adapterQueuePair) postSlots() (err error) {
	for q.recvs.Len() < q.slots && q.cause == nil && err == nil {
		r := q.recvs.Next()
		r.slot, err = q.domain.pool.takeSlot(q.slotSize)
		err = q.postRecv(r.slot, nil, err)
	}
	return err
}

func (q *adapterQueuePair) received(c *verbs.Completion) {
	r := q.recvs.At(0)
	if c.Err != nil {
		c.Err = q.fail(c.Err)
	}
	switch {
	case r.slot == nil:
		q.handler.Received(driver.Completion{
			Err: c.Err, Len: c.Len, Immediate: c.Immediate, Op: driver.Op(c.Op), Status: driver.Status(c.Status), Flags: driver.Flags(c.Flags),
		})
	case c.Err != nil:
	case c.Op == verbs.OpRecvWrite:
		q.handler.Receive(nil, true)
	case q.config.Type != verbs.UD:
		q.handler.Receive(r.slot[:c.Len], true)
	default:
		if path, err := verbs.ReplyPath(r.slot[:c.Len]); err == nil { // or nobody could answer it
			q.handler.ReceiveDatagram(r.slot[verbs.DatagramHeaderSize:c.Len], driver.Origin{
				Addr: path.Remote, LID: path.LID, PKey: path.PKey, SL: path.SL,
				QueuePair: c.SourceQP, Immediate: c.Immediate, HasImmediate: c.Flags&verbs.WithImmediate != 0,
			})
		}
	}
	q.free(r)
	q.recvs.Advance()
	q.adapter.outstanding--
	if err := q.postSlots(); err != nil {
		q.cause = err
		q.Abort()
	}
	if q.cause != nil {
		q.adapter.Defer(&q.ending)
	}
}
