//go:build dropin && linux

package main

import (
	"time"

	"github.com/weft-rdma/weft/internal/base/clock"
)

const (
	// A program that stays away for absence after a write is taken to do so after the next absentWrites too.
	absence      = 200 * time.Microsecond
	absentWrites = 1000
)

// A lookout notices a program that polls for its write, and then spins on memory
// for the answer. Left alone, the device would take most of a millisecond to see
// that nobody polls.
type lookout struct {
	wroteAt clock.Time // when the latest poll ended with a write, or 0
	credit  int
}

func (l *lookout) polling() {
	if l.wroteAt != 0 && clock.Now().Sub(l.wroteAt) > absence {
		l.credit = absentWrites
	}
	l.wroteAt = 0
}

func (l *lookout) wrote(number uint32) {
	if l.wroteAt = clock.Now(); l.credit == 0 {
		return
	}
	l.credit--
	if q := lookup[queuePair](queuePairNumber(number)); q != nil {
		q.foreign().StepAway()
	}
}
