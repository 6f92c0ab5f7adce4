package soft

import (
	"context"

	"github.com/weft-rdma/weft/internal/driver"
	"github.com/weft-rdma/weft/internal/worker"
)

// This file is for a device whose adapter has the keys and the queue pairs, and
// which takes from a Core only its lock, completion queues and events.

// StartQueues is Start for such a device.
func (c *Core) StartQueues(engine worker.Engine, virtual bool) {
	c.queues = map[*completionQueue]struct{}{}
	c.life, c.endLife = context.WithCancelCause(context.Background())
	c.Loop.Start(engine, virtual)
}

// A Queue is a completion queue of a Core, as those who fill it see it.
type Queue struct{ queue *completionQueue }

// QueueOf returns the Queue of what NewCompletionQueue made.
func QueueOf(queue driver.CompletionQueue) Queue { return Queue{queue.(*completionQueue)} }

// Add adds a completion, or overruns the queue.
func (q Queue) Add(c *driver.Completion) { q.queue.add(c) }

// Use adds n to the queue pairs that keep the queue open.
func (q Queue) Use(n int) { q.queue.users += n }

// Failure returns why the queue takes no more completions, or nil.
func (q Queue) Failure() error { return q.queue.failure() }
