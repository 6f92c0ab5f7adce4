// Package worker decides who runs a protocol engine: the goroutine that polls
// it or, when nobody does, one in the background.
package worker

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft-rdma/weft/internal/base/clock"
)

const (
	// spinTime is how long a wait, or the background, polls before it sleeps.
	spinTime = 50 * time.Microsecond
	// tick is how often the background looks in on a poller. It bounds how long
	// an engine holds anything back.
	tick = 800 * time.Microsecond
	// A poller puts the look off by a tick when it is lastNotice away, if it has polled
	// eagerPolls times meanwhile. Engines turn to quiet peers in only some of their polls.
	lastNotice = 150 * time.Microsecond
	eagerPolls = 64
	// pollerGone is the silence after which the background takes over.
	pollerGone = 100 * time.Microsecond
	// Spinning yields only now and then, because a yield wakes an idle thread.
	spinsPerYield = 32
	pollsPerYield = 128
	// virtualPause is the virtual time that an empty poll takes.
	virtualPause = 5 * time.Microsecond
)

// An Engine is the work that a Loop runs. All but Sleep run under the Loop's lock.
type Engine interface {
	// Progress does some of what can be done without blocking, and reports
	// whether there was any. It may hold output back until its next call.
	Progress(now clock.Time) bool
	// Flush sends what is held back.
	Flush(now clock.Time)
	// Deadline returns when Progress is next needed if no input comes.
	Deadline() clock.Time
	// Arm precedes a Sleep that listens, and the sleep of a wait. It returns
	// false if it found work instead.
	Arm() bool
	// Sleep blocks until the given time, a call of Wake or, if listen is set, input.
	Sleep(until clock.Time, listen bool)
	// Wake ends the current Sleep or, if there is none, the next.
	Wake()
}

// A Postponer can move the end of a Sleep that is under way. It costs a poller far
// less to do so than to be interrupted, above all on a CPU that both threads share.
type Postponer interface {
	Postpone(until clock.Time)
}

// A Loop is the lock of an Engine and its background goroutine.
type Loop struct {
	Postponer Postponer // of the engine's Sleep, or nil; set before Start

	engine    Engine
	virtual   bool
	done      chan struct{}
	contended atomic.Int32 // goroutines blocked in Lock, to which pollers give way
	courtesy  courtesy

	mu         sync.Mutex
	lastPoll   clock.Time
	emptyPolls int
	sleepers   int        // waits that count on the background to listen
	watching   bool       // the background sleeps for a tick, and leaves the work to a poller
	postponeAt clock.Time // while it does
	polls      int        // since postponeAt was set
	restsUntil clock.Time // the end of a background sleep longer than a tick, or 0
	stopped    bool
}

// Start starts the background goroutine. In virtual time nothing spins.
func (l *Loop) Start(engine Engine, virtual bool) {
	l.engine, l.virtual, l.done = engine, virtual, make(chan struct{})
	go l.run()
}

// Stop ends the background goroutine and waits for it. The caller does not hold the lock.
func (l *Loop) Stop() {
	l.Lock()
	if !l.stopped {
		l.stopped = true
		l.engine.Wake()
	}
	l.Unlock()
	<-l.done
}

// Lock takes the engine's lock.
func (l *Loop) Lock() {
	if !l.mu.TryLock() {
		l.contended.Add(1)
		l.mu.Lock()
		l.contended.Add(-1)
	}
}

// Unlock releases the lock, and first wakes the background if it would sleep
// through work that the caller has left.
func (l *Loop) Unlock() {
	if l.restsUntil != 0 && l.engine.Deadline() < l.restsUntil {
		l.wake()
	}
	l.mu.Unlock()
}

func (l *Loop) wake() {
	l.watching, l.restsUntil = false, 0
	if !l.stopped {
		l.engine.Wake()
	}
}

// Poll runs the engine once, under the lock, and reports whether it found work.
func (l *Loop) Poll() bool { return l.PollAt(clock.Now()) }

// PollAt is Poll for a caller who has just read the clock.
func (l *Loop) PollAt(now clock.Time) bool {
	if l.lastPoll = now; l.stopped {
		return false
	}
	if l.polls++; l.engine.Progress(now) {
		l.emptyPolls = 0
		return true
	}
	if now >= l.postponeAt && l.polls >= eagerPolls && l.watching && l.Postponer != nil {
		l.Postponer.Postpone(l.nextLook(now))
	}
	return false
}

func (l *Loop) nextLook(now clock.Time) clock.Time {
	l.postponeAt, l.polls = now.Add(tick-lastNotice), 0
	return now.Add(tick)
}

// EndPoll is Unlock for a poller. If that found nothing, it now and then lets
// other goroutines run, and it lets virtual time pass.
func (l *Loop) EndPoll(worked bool) {
	if worked {
		l.Unlock()
		return
	}
	l.emptyPolls++
	due := l.emptyPolls%pollsPerYield == 0
	l.Unlock()
	if l.virtual {
		time.Sleep(virtualPause)
		return
	}
	if l.yield(due); due || l.courtesy.isShared() {
		l.courtesy.yield()
	}
}

func (l *Loop) yield(due bool) {
	if due || l.contended.Load() > 0 {
		runtime.Gosched()
	}
}

// AddSleeper notes, under the lock, that someone waits for input without
// polling. Until RemoveSleeper the background listens even while others poll.
func (l *Loop) AddSleeper() {
	l.sleepers++
	l.lastPoll = 0
	if l.watching {
		l.wake()
	}
}

// RemoveSleeper undoes AddSleeper.
func (l *Loop) RemoveSleeper() { l.sleepers-- }

func (l *Loop) run() {
	defer close(l.done)
	var lastWork clock.Time
	l.Lock()
	for spins := 1; !l.stopped; spins++ {
		now := clock.Now()
		worked := l.engine.Progress(now)
		if worked {
			lastWork = now
		}
		polled := now.Sub(l.lastPoll) < pollerGone
		if !polled && (worked || !l.virtual && now.Sub(lastWork) < spinTime) {
			due := worked && l.sleepers > 0 || spins%spinsPerYield == 0
			l.mu.Unlock()
			if l.yield(due); !worked && l.courtesy.isShared() {
				l.courtesy.yield()
			}
			l.mu.Lock()
			continue
		}
		l.rest(now, polled)
	}
	l.mu.Unlock()
}

// rest sleeps with the lock released.
func (l *Loop) rest(now clock.Time, polled bool) {
	// Input that wakes a listening thread costs its sender more than the send
	// itself, so the background does not listen beside a poller unless it must.
	listen := !polled || l.sleepers > 0 || l.virtual
	if listen && !l.engine.Arm() {
		return
	}
	l.engine.Flush(now)
	until := l.engine.Deadline()
	if polled && !l.virtual {
		until, l.watching = l.nextLook(now), true
	} else {
		l.restsUntil = until
	}
	l.mu.Unlock()
	l.engine.Sleep(until, listen)
	l.Lock()
	l.watching, l.restsUntil = false, 0
}
