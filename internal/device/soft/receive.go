package soft

import (
	"fmt"

	"github.com/weft-rdma/weft/internal/base/ring"
	"github.com/weft-rdma/weft/internal/driver"
)

// A Recv is a posted receive.
type Recv struct {
	Buffers
	id uint64
}

type recvQueue struct {
	posted ring.Queue[Recv]
	depth  int
}

func (q *recvQueue) post(d *domain, r *driver.RecvRequest, unregistered bool) error {
	if q.posted.Len() >= q.depth {
		return driver.ErrQueueFull
	}
	if !unregistered {
		if err := d.checkBuffers(r.Buffer, r.More, driver.LocalWrite); err != nil {
			return err
		}
	}
	d.core.RecvsPosted++
	slot := q.posted.Next()
	slot.id = r.ID
	slot.set(d, r.Buffer, r.More, driver.LocalWrite)
	slot.unregistered = unregistered
	return nil
}

type sharedQueue struct {
	resource // its users are queue pairs
	recvQueue
	owner     any
	domain    *domain
	warnBelow int
}

func (d *domain) NewSharedQueue(owner any, config driver.SharedQueueConfig) (driver.SharedQueue, error) {
	d.core.Lock()
	defer d.core.Unlock()
	if err := d.check("domain"); err != nil {
		return nil, err
	}
	d.users++
	return &sharedQueue{resource: resource{core: d.core}, recvQueue: recvQueue{depth: config.Depth}, owner: owner, domain: d}, nil
}

func (q *sharedQueue) PostRecv(r driver.RecvRequest) error {
	q.core.Lock()
	defer q.core.Unlock()
	if err := q.check("shared queue"); err != nil {
		return err
	}
	return q.post(q.domain, &r, false)
}

func (q *sharedQueue) WarnBelow(count int) error {
	q.core.Lock()
	defer q.core.Unlock()
	if err := q.check("shared queue"); err != nil {
		return err
	}
	if err := CheckWarning(count, q.depth); err != nil {
		return err
	}
	q.warnBelow = count
	return nil
}

func (q *sharedQueue) Close() error {
	return q.close("queue pairs", func() {
		q.recvQueue = recvQueue{}
		q.domain.users--
		q.core.Forget(q.owner)
	})
}

func (q *QueuePair) PostRecv(r driver.RecvRequest) error {
	q.core.Lock()
	defer q.core.Unlock()
	return q.Expect(r)
}

// Expect is PostRecv with the lock held.
func (q *QueuePair) Expect(r driver.RecvRequest) error {
	if err := q.Check(); err != nil {
		return err
	}
	if q.State == driver.StateReset {
		return ErrResetTakesNoReceives
	}
	err := q.recvs.post(q.domain, &r, q.handler != nil)
	if q.State == driver.StateError && !q.keeping {
		q.flushRecvs()
	}
	return err
}

// Receiving returns the receive that the message under way goes into, taking
// the next one if need be, or nil if none is posted.
func (q *QueuePair) Receiving() *Recv {
	if q.receiving {
		return &q.current
	}
	from := &q.recvs
	if q.shared != nil {
		from = &q.shared.recvQueue
	}
	if from.posted.Len() == 0 {
		return nil
	}
	// A swap, so that each of the two keeps a list to reuse.
	next := from.posted.At(0)
	q.current, *next, q.receiving = *next, q.current, true
	from.posted.Advance()
	if q.shared != nil && from.posted.Len() < q.shared.warnBelow {
		q.shared.warnBelow = 0
		q.core.Raise(driver.EventReceivesLow, q.shared.owner, nil)
	}
	return &q.current
}

// CompleteRecv ends the receive that Receiving returned. It fills in c's ID and queue pair.
func (q *QueuePair) CompleteRecv(c *driver.Completion) {
	c.ID, c.QueuePair = q.current.id, q.Num
	q.current.release()
	if q.receiving, q.received = false, 0; q.handler != nil {
		q.handler.Received(*c)
	} else {
		q.recvCQ.add(c)
	}
}

// FailRecv ends that receive with err, which wraps a driver.Status.
func (q *QueuePair) FailRecv(err error) {
	q.CompleteRecv(&driver.Completion{Op: driver.OpRecv, Status: StatusOf(err), Err: err})
}

func (q *QueuePair) flushRecvs() {
	for q.receiving || q.recvs.posted.Len() > 0 {
		q.Receiving()
		q.FailRecv(q.flushed)
	}
}

// ErrResetTakesNoReceives is the error of a receive in StateReset.
var ErrResetTakesNoReceives = fmt.Errorf("%w: a queue pair in the state reset takes no receives", driver.ErrState)

// CheckWarning checks the count of WarnBelow.
func CheckWarning(count, depth int) error {
	if count < 0 || count > depth {
		return fmt.Errorf("%w: the count %d is not from 0 to the queue's depth, %d", driver.ErrInvalid, count, depth)
	}
	return nil
}
