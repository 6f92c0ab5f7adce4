package worker

import (
	"sync/atomic"
	"time"

	"github.com/weft-rdma/weft/internal/base/clock"
)

const (
	// A yield of the CPU that returns within promptYield has run no other thread.
	// One that takes longYield has run a thread that is not taking turns.
	promptYield = 1500 * time.Nanosecond
	longYield   = 300 * time.Microsecond
	// vainYields in a row end the belief that the CPU is shared. A scheduler may ignore some.
	vainYields = 3
	// After a long yield, a wait that can sleep does not try another for shyTime.
	shyTime = 100 * time.Millisecond
)

// A yieldPolicy finds out whether the peer needs this very CPU to answer. Spinning
// then only delays it, so each empty poll gives the CPU away.
type yieldPolicy struct {
	trust    atomic.Int32 // how many more vain yields it makes
	shyUntil atomic.Int64
}

func (c *yieldPolicy) isShared() bool { return c.trust.Load() > 0 }

// yield lets other threads run, and learns from how long that takes.
func (c *yieldPolicy) yield() {
	start := clock.Now()
	yieldCPU()
	switch took := clock.Now().Sub(start); {
	case took >= longYield:
		c.trust.Store(0)
		c.shyUntil.Store(int64(start.Add(took + shyTime)))
	case took >= promptYield:
		c.trust.Store(vainYields)
	case c.isShared():
		c.trust.Add(-1)
	}
}

func (c *yieldPolicy) isShy(now clock.Time) bool { return int64(now) < c.shyUntil.Load() }
