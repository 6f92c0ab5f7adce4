// Package clock is monotonic time as one integer, which is cheap to read, store
// and compare on the data path. Inside a testing/synctest bubble it is virtual.
package clock

import (
	"math"
	"time"
)

// Time is an instant, in nanoseconds from an arbitrary origin. Every reading is
// positive, so the zero Time is always in the past.
type Time int64

// Never is later than any reading.
const Never Time = math.MaxInt64

// A bubble's clock starts in the year 2000, decades before origin.
const bias = 100 * 365 * 24 * time.Hour

var origin = time.Now()

// Now reads the clock.
func Now() Time { return Time(elapsed() + bias) }

// Wall is time.Now, in steps as fine as those of Now.
func Wall() time.Time { return wall() }

// Add returns t+d for d >= 0, or Never if that does not fit.
func (t Time) Add(d time.Duration) Time {
	if sum := t + Time(d); sum >= t {
		return sum
	}
	return Never
}

// Sub returns t-u.
func (t Time) Sub(u Time) time.Duration { return time.Duration(t - u) }
