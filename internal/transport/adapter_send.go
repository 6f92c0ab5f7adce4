package transport

import (
	"github.com/weft-rdma/weft/internal/base/ring"
	"github.com/weft-rdma/weft/internal/driver"
	"github.com/weft-rdma/weft/verbs"
)

const (
	// maxInline is what most adapters take. For more, their queue pairs would each need a buffer.
	maxInline         = 64
	maxAdapterBuffers = 8
	// maxCopy is the length up to which a copy costs less than a registration.
	maxCopy = 64 << 10
	// maxBinds is the room in a send queue for those of Expose.
	maxBinds = 32
)

func (q *adapterQueuePair) Post(r *driver.SendRequest) (err error) {
	send := verbs.SendRequest{
		Op: verbs.Op(r.Op), Flags: verbs.Flags(r.Flags &^ (driver.Unsignaled | driver.Control | driver.Detachable)), Buffer: r.Buffer, More: r.More,
		Remote: verbs.Remote{Addr: r.Address, Key: r.Key}, Value: r.Value, Compare: r.Compare, Immediate: r.Immediate, DestQP: r.DestQP, QKey: r.QKey,
	}
	send.To, _ = r.To.(*verbs.AddressHandle)
	kept, fetches := q.sends.Next(), driver.Fetches(r.Op)
	switch {
	case r.Length == 0:
	case !fetches && len(r.More) == 0 && r.Length <= q.config.MaxInline:
		send.Flags |= verbs.Inline
	case r.Length <= maxCopy && (len(r.More) > 0 || !q.domain.holds(r.Buffer)):
		if kept.slot, err = q.domain.pool.takeSlot(r.Length); err != nil {
			break
		}
		if send.Buffer, send.More = kept.slot, nil; fetches {
			kept.into = r.Buffer
			break
		}
		rest := kept.slot[copy(kept.slot, r.Buffer):]
		for _, buffer := range r.More {
			rest = rest[copy(rest, buffer):]
		}
	case fetches:
		err = q.lend(kept, r.Buffer, r.More, verbs.LocalWrite)
	default:
		err = q.lend(kept, r.Buffer, r.More, 0)
	}
	return q.postSend(&send, err)
}

// postSend posts the newest of q.sends, or takes it back if there is an error.
func (q *adapterQueuePair) postSend(send *verbs.SendRequest, err error) error {
	if send.ID = q.serial; err == nil {
		err = q.adapter.reserve()
	}
	if err == nil {
		err = q.qp.PostSend(*send)
	}
	return q.posted(&q.sends, err)
}

func (q *adapterQueuePair) posted(queue *ring.Queue[request], err error) error {
	r := queue.At(queue.Len() - 1)
	for _, temp := range r.temps {
		q.domain.pool.hide(temp)
	}
	if err != nil {
		q.free(r)
		queue.Truncate(queue.Len() - 1)
		return err
	}
	q.adapter.outstanding++
	return nil
}

func (d *Domain) holds(buffer []byte) bool { return d.InRegion != nil && d.InRegion(buffer) }

// lend registers those of a request's buffers that lie in no region.
func (q *adapterQueuePair) lend(r *request, first []byte, more [][]byte, access verbs.Access) error {
	r.lent = true
	for i := -1; i < len(more); i++ {
		if i >= 0 {
			first = more[i]
		}
		if len(first) == 0 || q.domain.holds(first) {
			continue
		}
		temp, err := q.domain.pool.takeTemp(first, access)
		if err != nil {
			return err
		}
		r.temps = append(r.temps, temp)
	}
	return nil
}

func (q *adapterQueuePair) sent(err error) {
	r := q.sends.At(0)
	isBind := r.isBind
	switch {
	case err == nil:
		copy(r.into, r.slot)
	case q.config.Type == verbs.UD && q.cause == nil:
		_ = q.qp.Modify(verbs.StateReadyToSend, verbs.QueuePairAttributes{}) // or its receives fail too
	default:
		err = q.fail(err)
	}
	q.free(r)
	q.sends.Advance()
	if q.adapter.outstanding--; isBind {
		q.binds--
	} else {
		q.handler.Sent(err)
	}
	if q.cause != nil {
		q.adapter.Defer(&q.ending)
	}
}

func (q *adapterQueuePair) Detach(i int) bool {
	for at := 0; ; at++ {
		switch r := q.sends.At(at); {
		case r.isBind:
		case i > 0:
			i--
		default:
			r.into = nil
			return !r.lent
		}
	}
}
