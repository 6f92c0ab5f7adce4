package transport

import (
	"context"
	"sync/atomic"

	"github.com/weft-rdma/weft/internal/base/clock"
	"github.com/weft-rdma/weft/internal/driver"
	"github.com/weft-rdma/weft/internal/worker"
	"github.com/weft-rdma/weft/verbs"
)

const firstQueueSize = 1024

// An adapter is the engine that takes an adapter's completions to their handlers.
// Its worker's lock comes before the adapter's own.
type adapter struct {
	worker.Loop
	queue *verbs.CompletionQueue
	alarm *clock.Alarm
	lose  context.CancelCauseFunc
	lost  atomic.Bool // a poll has found the device closed

	size, maxSize int // of queue
	outstanding   int // requests that are yet to add a completion
	queuePairs    map[uint64]*adapterQueuePair
	lastSerial    uint64
	batch         [64]verbs.Completion
}

// The ID of a request is its queue pair's serial and, in the low bit, its queue.
const isRecv = 1

func (d *Device) startAdapter(size int) {
	a := &adapter{queue: d.queue, alarm: clock.NewAlarm(), size: size, maxSize: d.Limits.MaxCompletions, queuePairs: map[uint64]*adapterQueuePair{}}
	d.Context, a.lose = context.WithCancelCause(context.Background())
	a.Start(a, d.Limits.Simulated)
	d.adapter, d.Worker = a, a.Worker
}

func (a *adapter) add(d *Domain, qp *verbs.QueuePair, config verbs.QueuePairConfig, h driver.Handler) *adapterQueuePair {
	a.Lock()
	defer a.Unlock()
	a.lastSerial += isRecv + 1
	q := &adapterQueuePair{adapter: a, domain: d, qp: qp, config: config, handler: h, serial: a.lastSerial}
	q.ending.Run, a.queuePairs[q.serial] = q.endIfFlushed, q
	return q
}

// reserve makes sure that the queue can take one more completion, so that it never overruns.
func (a *adapter) reserve() error {
	if a.outstanding < a.size {
		return nil
	}
	size := max(a.size+1, min(2*a.size, a.maxSize))
	if err := a.queue.Resize(size); err != nil {
		return err
	}
	a.size = size
	return nil
}

func (a *adapter) Progress(clock.Time) bool { return a.poll() }

func (a *adapter) poll() bool {
	n, err := a.queue.Poll(a.batch[:])
	for i := range n {
		switch c := &a.batch[i]; {
		case a.queuePairs[c.ID&^isRecv] == nil:
		case c.ID&isRecv != 0:
			a.queuePairs[c.ID&^isRecv].received(c)
		default:
			a.queuePairs[c.ID].sent(c.Err)
		}
	}
	if err != nil {
		a.lost.Store(true)
		for _, q := range a.queuePairs {
			q.abandon(err)
		}
		a.lose(err)
	}
	return n > 0
}

func (a *adapter) Arm() bool {
	// The poll catches what came before the arming, but tells the device that
	// someone polls. Arming again takes that back.
	_ = a.queue.Arm(false) // the poll finds out why
	return !a.poll() && (a.queue.Arm(false) == nil || a.lost.Load())
}

func (a *adapter) Sleep(until clock.Time, _ bool) {
	if a.lost.Load() { // its channel is closed
		a.alarm.Sleep(until, nil)
	} else {
		a.alarm.Sleep(until, a.queue.Notified())
	}
}

func (a *adapter) Wake()                { a.alarm.Wake() }
func (a *adapter) Flush() bool          { return false }
func (a *adapter) Deadline() clock.Time { return clock.Never }
