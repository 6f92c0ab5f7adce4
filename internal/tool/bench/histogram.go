package bench

import (
	"math"
	"time"
)

// A bucket is a float32 without the low bits of its mantissa, so it is at most 0.4% wide.
const droppedBits = 15

// A histogram gives quantiles of any number of durations, in fixed memory.
type histogram struct {
	counts [1 << (31 - droppedBits)]uint32
	total  time.Duration
	n      int
}

func (h *histogram) add(d time.Duration) {
	h.counts[math.Float32bits(float32(max(d, 0)))>>droppedBits]++
	h.total += d
	h.n++
}

// mean, like quantile, is in nanoseconds.
func (h *histogram) mean() float64 { return float64(h.total) / float64(h.n) }

func (h *histogram) quantile(q float64) float64 {
	bucket := 0
	for seen := int(h.counts[0]); seen < int(math.Ceil(q*float64(h.n))); seen += int(h.counts[bucket]) {
		bucket++
	}
	return float64(math.Float32frombits(uint32(bucket)<<droppedBits | 1<<(droppedBits-1)))
}
