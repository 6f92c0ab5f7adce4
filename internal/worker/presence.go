package worker

import (
	"time"

	"github.com/weft-rdma/weft/internal/base/clock"
)

const (
	// pollerGone is the silence after which the background takes over.
	pollerGone = 100 * time.Microsecond
	// steadyTime is how long a program must poll without such a silence before
	// those who sleep may count on it.
	steadyTime = time.Millisecond
	// A program that has left input waiting is not counted on for minDoubt, and for
	// twice as long each time that it does so again.
	minDoubt, maxDoubt = time.Millisecond, 256 * time.Millisecond
)

// presence decides whether a goroutine that returns to its program wakes the
// background. That costs microseconds; not to do so costs others up to a tick if
// the program computes, or spins on memory, and does not come back.
type presence struct {
	lastPoll   clock.Time
	handedOver bool // since then
	listeners  int  // armed completion queues
	steadyAt   clock.Time
	doubtUntil clock.Time
	doubt      time.Duration
}

func (p *presence) notePresence(now clock.Time) {
	if now.Sub(p.lastPoll) > pollerGone {
		p.steadyAt = now.Add(steadyTime)
	}
	p.lastPoll, p.handedOver = now, false
}

// noteAbsence says that the background's look has found work that nobody polled for.
func (p *presence) noteAbsence(now clock.Time) {
	if now > p.doubtUntil.Add(2*steadyTime+tick) {
		p.doubt = 0
	}
	p.doubt = min(max(2*p.doubt, minDoubt), maxDoubt)
	p.doubtUntil = now.Add(p.doubt)
}

// isBusyElsewhere reports whether the program has only just gone to compute. It may need this CPU.
func (p *presence) isBusyElsewhere(now clock.Time) bool {
	return now < p.doubtUntil && now.Sub(p.lastPoll) < tick
}

func (w *Worker) countsOnPollers() bool {
	return w.lastPoll >= w.doubtUntil && (w.parked == 0 || w.lastPoll >= w.steadyAt)
}

func (w *Worker) isPolled(now clock.Time) bool {
	return w.leading || !w.handedOver && now.Sub(w.lastPoll) < pollerGone
}

// leave precedes a return to the program.
func (w *Worker) leave() {
	if !w.handedOver && !w.countsOnPollers() && !w.leading && w.waking == 0 {
		w.handOver()
	}
}

// handOver makes the background listen.
func (w *Worker) handOver() {
	w.handedOver = true
	for _, l := range w.loops {
		if l.watching || l.restsUntil != 0 && !l.stopped && !l.engine.Arm() {
			l.wake()
		}
	}
}

// AddListener notes that someone waits for input outside the Worker. Until
// RemoveListener the background listens even while others poll.
func (w *Worker) AddListener() {
	w.listeners++
	w.handOver()
}

// RemoveListener undoes AddListener.
func (w *Worker) RemoveListener() { w.listeners-- }
