package fabric

import (
	"context"

	"github.com/weft-rdma/weft/internal/progress"
	"github.com/weft-rdma/weft/internal/ring"
)

// A Completion reports the end of one posted [Operation].
type Completion struct {
	ID       uint64 // the operation's
	Op       Op
	Endpoint *Endpoint
	Len      int    // bytes sent, received, written or read
	Value    uint64 // what an atomic found at the peer
	Err      error  // nil, or what the blocking call would have returned
}

// A CompletionQueue collects completions. It grows as needed, and never loses one.
type CompletionQueue struct {
	domain  *Domain
	entries ring.Queue[Completion]
	changed progress.Signal
	closed  bool
}

// NewCompletionQueue makes a queue that several endpoints can share; see [Config].
func (d *Domain) NewCompletionQueue() (*CompletionQueue, error) {
	d.loop.Lock()
	defer d.loop.Unlock()
	if d.closed {
		return nil, errDomainClosed
	}
	q := &CompletionQueue{domain: d}
	d.queues[q] = struct{}{}
	return q, nil
}

// Poll moves completions to into, without waiting, and returns how many. Its
// error is [ErrClosed], once the queue is closed and empty.
func (q *CompletionQueue) Poll(into []Completion) (int, error) {
	loop := &q.domain.loop
	loop.Lock()
	worked := q.entries.Len() > 0 || loop.Poll()
	n := q.entries.PopInto(into)
	var err error
	if n == 0 && q.closed && q.entries.Len() == 0 {
		err = errQueueClosed
	}
	if worked {
		loop.Unlock()
	} else {
		loop.UnlockIdle()
	}
	return n, err
}

// Wait returns the next completion. It polls briefly and then sleeps. Its error
// is the context's or Poll's; the operation's is in the Completion.
func (q *CompletionQueue) Wait(ctx context.Context) (Completion, error) {
	loop := &q.domain.loop
	loop.Lock()
	defer loop.Unlock()
	if err := loop.Await(ctx, &q.changed, func() bool { return q.entries.Len() > 0 || q.closed }); err != nil {
		return Completion{}, err
	}
	if q.entries.Len() == 0 {
		return Completion{}, errQueueClosed
	}
	return q.entries.Pop(), nil
}

// Close wakes those who wait, and refuses further posts that would complete
// here. Completions of earlier posts can still be taken.
func (q *CompletionQueue) Close() error {
	q.domain.loop.Lock()
	defer q.domain.loop.Unlock()
	q.shut()
	return nil
}

func (q *CompletionQueue) shut() {
	q.closed = true
	q.changed.Raise()
	delete(q.domain.queues, q)
}
