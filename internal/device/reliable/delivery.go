package reliable

import (
	"cmp"
	"context"

	"github.com/weft-rdma/weft/internal/worker"
)

// deliveries follows the channels of a queue pair that have ended, and still owe
// their peers requests that have completed.
type deliveries struct {
	pending int
	failure error // until it has been reported
	waiters int
	ended   worker.Signal
}

// BeginDelivery makes AwaitDelivery wait for a call of EndDelivery.
func (q *QueuePair) BeginDelivery() { q.deliveries.pending++ }

// EndDelivery says how a delivery went.
func (q *QueuePair) EndDelivery(err error) {
	d := &q.deliveries
	d.pending--
	d.failure = cmp.Or(d.failure, err)
	d.ended.Raise()
}

func (q *QueuePair) AwaitDelivery() error {
	q.Lock()
	defer q.Unlock()
	d := &q.deliveries
	d.waiters++
	_ = q.Block(context.Background(), &d.ended, func() bool { return d.pending == 0 }) // each channel bounds its own
	err := d.failure
	if d.waiters--; d.waiters == 0 {
		d.failure = nil
	}
	return err
}
