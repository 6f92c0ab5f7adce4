package fabric

import (
	"cmp"
	"context"

	"github.com/weft-rdma/weft/internal/driver"
)

// A Counter counts the ends of the operations that name it. With [Silent] it
// takes the place of their completions.
type Counter struct {
	domain            *Domain
	succeeded, failed uint64
	failure           error // the first
	closed            bool
	changed           watchers
}

var errCounterClosed = driver.Errorf(ErrClosed, "the counter is closed")

// NewCounter makes a counter at zero.
func (d *Domain) NewCounter() (*Counter, error) {
	c := &Counter{domain: d}
	if err := d.adopt(c); err != nil {
		return nil, err
	}
	return c, nil
}

// Value polls once, and returns how many operations have ended each way.
func (c *Counter) Value() (succeeded, failed uint64) {
	w := c.domain.worker
	w.Lock()
	worked := w.Poll()
	succeeded, failed = c.succeeded, c.failed
	w.EndPoll(worked)
	return succeeded, failed
}

// Wait waits until threshold operations have succeeded. Short of that, once one
// has failed, before the call or during it, it returns that one's error.
func (c *Counter) Wait(ctx context.Context, threshold uint64) error {
	d := c.domain
	d.worker.Lock()
	defer d.worker.Unlock()
	err := d.watch(ctx, &c.changed, true, func() bool { return c.succeeded >= threshold || c.failure != nil || c.closed })
	if err != nil || c.succeeded >= threshold {
		return err
	}
	return cmp.Or(c.failure, errCounterClosed)
}

// Add counts n more successes.
func (c *Counter) Add(n uint64) { c.change(func() { c.succeeded += n }) }

// Set makes the count of successes n, and forgets the failures.
func (c *Counter) Set(n uint64) { c.change(func() { c.succeeded, c.failed, c.failure = n, 0, nil }) }

// Close ends the waits on the counter.
func (c *Counter) Close() error {
	c.change(c.shut)
	return nil
}

func (c *Counter) change(apply func()) {
	c.domain.worker.Lock()
	defer c.domain.worker.Unlock()
	apply()
	c.changed.raise()
}

func (c *Counter) shut() {
	c.closed = true
	c.changed.raise()
	delete(c.domain.waitables, c)
}

func (c *Counter) count(err error) {
	if c.domain.worker.Completed++; err == nil {
		c.succeeded++
	} else {
		c.failed, c.failure = c.failed+1, cmp.Or(c.failure, err)
	}
	c.changed.raise()
}
