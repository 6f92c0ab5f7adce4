package clock_test

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/weft-rdma/weft/internal/base/clock"
)

func TestTimersFireOnceInOrderAtTheEarliestTimeAsked(t *testing.T) {
	var timers clock.Timers
	all, due, random := make([]clock.Timer, 20), map[int]clock.Time{}, rand.New(rand.NewPCG(1, 1))
	now := clock.Time(1)
	earliest := func() clock.Time { return slices.Min(append(slices.Collect(maps.Values(due)), clock.Never)) }
	for i := range all {
		all[i].Fire = func() {
			if at, set := due[i]; !set || at > now || at != earliest() {
				t.Fatalf("timer %d fired at %d, of %v", i, now, due)
			}
			delete(due, i)
		}
	}
	for range 5000 {
		switch i, at := random.IntN(len(all)), now+clock.Time(random.IntN(100)); random.IntN(6) {
		case 0:
			timers.Cancel(&all[i])
			delete(due, i)
		case 1:
			timers.Set(&all[i], clock.Never)
		case 2:
			now += clock.Time(random.IntN(20))
			if timers.Expire(now); earliest() <= now {
				t.Fatalf("at %d these are left: %v", now, due)
			}
		default:
			if timers.Set(&all[i], at); due[i] == 0 || at < due[i] {
				due[i] = at
			}
		}
		if timers.Next() != earliest() {
			t.Fatalf("Next is %d, of %v", timers.Next(), due)
		}
	}
}

func TestATimerMaySetItselfAndCancelAnotherAsItFires(t *testing.T) {
	var timers clock.Timers
	var first, second clock.Timer
	first.Fire = func() {
		timers.Cancel(&second)
		timers.Set(&first, 30)
	}
	second.Fire = func() { t.Error("a cancelled timer fired") }
	timers.Set(&first, 10)
	timers.Set(&second, 11)
	if timers.Expire(20); timers.Next() != 30 {
		t.Errorf("Next is %d, want 30", timers.Next())
	}
}
