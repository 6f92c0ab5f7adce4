package clock_test

import (
	"crypto/sha256"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weft-rdma/weft/internal/base/clock"
)

func TestNowIsPositiveAndVirtualInABubble(t *testing.T) {
	if now := clock.Now(); now <= 0 {
		t.Errorf("outside a bubble, Now() = %d", now)
	}
	if apart := time.Since(clock.Wall()).Abs(); apart > time.Hour {
		t.Errorf("Wall() is %v from the time", apart)
	}
	synctest.Test(t, func(t *testing.T) {
		if !clock.Wall().Equal(time.Now()) {
			t.Errorf("Wall() = %v at %v", clock.Wall(), time.Now())
		}
		start := clock.Now()
		time.Sleep(time.Hour)
		if passed := clock.Now().Sub(start); start <= 0 || passed != time.Hour {
			t.Errorf("started at %d, and an hour took %v", start, passed)
		}
	})
}

// A spin lasts 50 µs, so the clock must show shorter spells than that.
func TestNowHasFineStepsAndAllocatesNothing(t *testing.T) {
	work := make([]byte, 16<<10)
	for i := range 1000 {
		start := clock.Now()
		if sha256.Sum256(work); clock.Now() <= start {
			t.Fatalf("the clock stood still during hash %d", i)
		}
	}
	if n := testing.AllocsPerRun(10, func() { clock.Now() }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestAddStopsAtNever(t *testing.T) {
	for _, c := range []struct {
		from clock.Time
		add  time.Duration
		want clock.Time
	}{{5, 0, 5}, {5, 7, 12}, {5, math.MaxInt64, clock.Never}, {clock.Never, 1, clock.Never}} {
		if got := c.from.Add(c.add); got != c.want {
			t.Errorf("%d + %d = %d, want %d", c.from, c.add, got, c.want)
		}
	}
}

func TestAlarmSleepsUntilTheFirstReasonToWake(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		alarm, signal := clock.NewAlarm(), make(chan struct{}, 1)
		expect := func(reason string, until clock.Time, want time.Duration) {
			t.Helper()
			start := clock.Now()
			alarm.Sleep(until, signal)
			if slept := clock.Now().Sub(start); slept != want {
				t.Errorf("%s: slept %v, want %v", reason, slept, want)
			}
		}
		expect("a time ahead", clock.Now().Add(time.Second), time.Second)
		expect("a time past", 0, 0)

		time.AfterFunc(time.Second, alarm.Wake)
		expect("Wake", clock.Now().Add(time.Minute), time.Second)
		time.AfterFunc(time.Hour, func() { clock.Notify(signal) })
		expect("a signal, after the last Sleep's time", clock.Never, time.Hour)

		alarm.Wake()
		alarm.Wake()
		expect("Wake beforehand", clock.Never, 0)
		expect("two Wakes count as one", clock.Now().Add(time.Second), time.Second)
	})
}
