package transport

import (
	"cmp"
	"context"
	"errors"

	"github.com/weft-rdma/weft/internal/base/ring"
	"github.com/weft-rdma/weft/internal/driver"
	"github.com/weft-rdma/weft/internal/worker"
	"github.com/weft-rdma/weft/verbs"
)

// An adapterQueuePair is a driver.HandledQueuePair on an adapter.
type adapterQueuePair struct {
	adapter *adapter
	domain  *Domain
	qp      *verbs.QueuePair
	config  verbs.QueuePairConfig
	handler driver.Handler
	serial  uint64

	sends, recvs    ring.Queue[request]
	binds           int // in sends
	slots, slotSize int // as SetSlots wants them
	handles         map[driver.Path]*verbs.AddressHandle

	conn    context.Context // or nil
	unwatch func() bool
	cause   error // why it is failing, or nil
	ending  worker.Task
	ended   bool
}

// A request is what is kept until a completion.
type request struct {
	slot   []byte          // of the pool, or nil
	into   []byte          // where the result in slot goes
	temps  []*verbs.Region // that hold the caller's buffers
	lent   bool            // the adapter has those
	isBind bool
}

func (q *adapterQueuePair) free(r *request) {
	q.domain.pool.putSlot(r.slot)
	for _, temp := range r.temps {
		q.domain.pool.putTemp(temp)
	}
	clear(r.temps)
	*r = request{temps: r.temps[:0]}
}

// fail notes the first cause, and returns the error for a request that err has ended.
func (q *adapterQueuePair) fail(err error) error {
	cause := driver.FlushCause(err)
	if cause != nil && q.conn != nil {
		cause = cmp.Or(context.Cause(q.conn), cause)
	}
	q.cause = cmp.Or(q.cause, cause, err)
	if q.adapter.Defer(&q.ending); cause != nil {
		return driver.FlushedBy(cause)
	}
	return err
}

func (q *adapterQueuePair) endIfFlushed() {
	if !q.ended && q.cause != nil && q.sends.Len()+q.recvs.Len() == 0 {
		q.ended = true
		q.handler.Ended(q.cause)
	}
}

func (q *adapterQueuePair) watch(conn context.Context) {
	if q.adapter.queuePairs[q.serial] == nil {
		return
	}
	q.conn, q.unwatch = conn, context.AfterFunc(conn, func() {
		q.adapter.Lock()
		defer q.adapter.Unlock()
		for q.cause == nil && q.adapter.poll() {
			continue // a completion may know the cause better
		}
		_ = q.fail(context.Cause(conn)) // no request has it
	})
}

func (q *adapterQueuePair) Abort() {
	_ = q.qp.Modify(verbs.StateError, verbs.QueuePairAttributes{}) // fails only if it is closed
	_ = q.fail(errAborted)                                         // no request has it
}

var (
	errAborted  = errors.New("the connection was aborted at this end")
	errReleased = driver.Errorf(verbs.ErrClosed, "the queue pair is closed")
)

func (q *adapterQueuePair) Release() {
	q.qp.Close()
	// What succeeded before the end is still reported as a success.
	for q.sends.Len()+q.recvs.Len() > 0 && q.adapter.poll() {
		continue
	}
	q.abandon(errReleased)
}

// abandon ends all requests, once the adapter can no longer touch or complete them.
func (q *adapterQueuePair) abandon(cause error) {
	flushed := verbs.Completion{Status: verbs.StatusFlushed, Err: q.fail(driver.FlushedBy(cause))}
	for q.sends.Len() > 0 {
		q.sent(flushed.Err)
	}
	for q.recvs.Len() > 0 {
		q.received(&flushed)
	}
	q.endIfFlushed()
	q.closeHandles()
	if delete(q.adapter.queuePairs, q.serial); q.unwatch != nil {
		q.unwatch()
	}
}

// maxHandles is how many paths a queue pair keeps address handles for, beside those of its requests.
const maxHandles = 1024

func (q *adapterQueuePair) Aim(path driver.Path) (driver.AddressHandle, error) {
	if handle := q.handles[path]; handle != nil {
		return handle, nil
	}
	if q.handles == nil || len(q.handles) >= maxHandles && q.sends.Len() == 0 {
		q.closeHandles()
		q.handles = map[driver.Path]*verbs.AddressHandle{}
	}
	if len(q.handles) >= maxHandles {
		return nil, verbs.ErrQueueFull
	}
	handle, err := q.domain.PD.NewAddressHandle(verbs.Path(path))
	if err != nil {
		return nil, err
	}
	q.handles[path] = handle
	return handle, nil
}

func (q *adapterQueuePair) closeHandles() {
	for _, handle := range q.handles {
		handle.Close()
	}
	q.handles = nil
}
