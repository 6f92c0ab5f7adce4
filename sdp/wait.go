package sdp

import (
	"context"

	"github.com/weft-rdma/weft/internal/base/clock"
	"github.com/weft-rdma/weft/internal/worker"
)

// A wait is where goroutines wait for one condition, up to a time.
type wait struct {
	worker.Signal
	timer clock.Timer
}

func hasPassed(t clock.Time) bool { return t != clock.Never && clock.Now() >= t }

// await runs the device until ready returns true, or the time in until, which may change meanwhile.
func (c *Conn) await(w *wait, until *clock.Time, ready func() bool) {
	_ = c.worker.Await(context.Background(), &w.Signal, func() bool { return ready() || c.isOver(w, *until) }) // that context never ends
}

// isOver reports whether a time has passed. If not, w is raised by then.
func (c *Conn) isOver(w *wait, until clock.Time) bool {
	if until == clock.Never || clock.Now() >= until {
		return until != clock.Never
	}
	if w.timer.Fire == nil {
		w.timer.Fire = w.Raise
	}
	c.worker.Timers.Set(&w.timer, until)
	return false
}

// A turn lets one Read, or one Write, work at a time.
type turn struct {
	deadline       clock.Time
	taken          bool
	holder, queued wait
}

// take reports whether the caller got the turn before the deadline. Whatever ends
// the connection ends the holder's call, so the others need not watch for that.
func (t *turn) take(c *Conn) bool {
	if t.taken {
		c.await(&t.queued, &t.deadline, func() bool { return !t.taken })
	}
	if t.taken {
		return false
	}
	t.taken = true
	return true
}

func (t *turn) end() {
	t.taken = false
	t.queued.Raise()
}
