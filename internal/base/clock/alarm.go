package clock

import "time"

// An Alarm lets one goroutine sleep until a time, a signal or a call of Wake.
// It blocks only on channels, so virtual time passes while it sleeps.
type Alarm struct {
	timer *time.Timer
	woken chan struct{}
}

// NewAlarm returns an Alarm that has not been woken.
func NewAlarm() *Alarm {
	timer := time.NewTimer(time.Hour)
	timer.Stop()
	return &Alarm{timer: timer, woken: make(chan struct{}, 1)}
}

// Sleep returns at until, on a receive from signal, which may be nil, or once
// Wake has been called.
func (a *Alarm) Sleep(until Time, signal <-chan struct{}) { a.SleepOnEither(until, signal, nil) }

// SleepOnEither is Sleep with two signals.
func (a *Alarm) SleepOnEither(until Time, signal, other <-chan struct{}) {
	if until != Never {
		a.timer.Reset(until.Sub(Now()))
		defer a.timer.Stop()
	}
	select {
	case <-a.timer.C:
	case <-a.woken:
	case <-signal:
	case <-other:
	}
}

// Wake ends the current Sleep or, if there is none, the next.
func (a *Alarm) Wake() { Notify(a.woken) }

// Notify leaves a token in signal, a channel of capacity 1, unless one is there.
func Notify(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}
