package worker

import (
	"context"
	"errors"
	"fmt"

	"github.com/weft-rdma/weft/internal/base/clock"
)

// A Signal wakes those who wait for one condition. Its Loop's lock guards it,
// and the zero Signal is ready for use.
type Signal struct {
	waiters int
	token   chan struct{}
}

// Raise says that the condition may have come true. It wakes one waiter, who
// wakes the next on leaving.
func (s *Signal) Raise() {
	if s.waiters > 0 {
		clock.Notify(s.token)
	}
}

// Await polls, and then sleeps, until ready returns true or ctx ends. It is
// called with the lock held and returns with it held.
func (l *Loop) Await(ctx context.Context, signal *Signal, ready func() bool) error {
	for {
		if l.spin(ctx, ready) {
			return nil
		}
		if l.stopped || ctx.Err() != nil || l.engine.Arm() {
			break
		}
	}
	l.AddSleeper()
	defer l.RemoveSleeper()
	return l.Block(ctx, signal, ready)
}

func (l *Loop) spin(ctx context.Context, ready func() bool) bool {
	var lastWork clock.Time
	for spins, tried := 1, false; !ready(); spins++ {
		worked := l.Poll()
		if ready() {
			break
		}
		if worked || spins == 1 {
			lastWork = l.lastPoll
		}
		over := l.lastPoll.Sub(lastWork) > spinTime
		if l.virtual && !worked || over && (tried || l.courtesy.isShy(l.lastPoll)) || ctx.Err() != nil {
			return false
		}
		l.Unlock()
		if l.yield(spins%spinsPerYield == 0); over || !worked && l.courtesy.isShared() {
			l.courtesy.yield()
		}
		tried = over
		l.mu.Lock()
	}
	return true
}

// Block is Await for what is in no hurry: it leaves the polling to others.
func (l *Loop) Block(ctx context.Context, signal *Signal, ready func() bool) error {
	defer signal.Raise()
	for !ready() {
		if ctx.Err() != nil {
			return Cancelled(ctx)
		}
		if signal.token == nil {
			signal.token = make(chan struct{}, 1)
		}
		signal.waiters++
		l.Unlock()
		select {
		case <-signal.token:
		case <-ctx.Done():
		}
		l.Lock()
		signal.waiters--
	}
	return nil
}

// Cancelled returns the error of a wait that ctx ended. It matches ctx.Err()
// and the context's cause.
func Cancelled(ctx context.Context) error {
	if cause := context.Cause(ctx); !errors.Is(cause, ctx.Err()) {
		return fmt.Errorf("%w: %w", ctx.Err(), cause)
	}
	return ctx.Err()
}
