package bench

import (
	"math"
	"testing"
	"time"
)

func TestQuantilesAreWithinHalfAPercentAtEveryScale(t *testing.T) {
	for _, unit := range []time.Duration{time.Nanosecond, time.Microsecond, time.Second, time.Hour} {
		h := new(histogram)
		for i := range time.Duration(1000) {
			h.add((1 + i*7%1000) * unit)
		}
		for q, rank := range map[float64]float64{0.001: 1, 0.5: 500, 0.99: 990, 1: 1000} {
			if got, want := h.quantile(q), rank*float64(unit); math.Abs(got/want-1) > 0.005 {
				t.Errorf("quantile %v is %v, want %v", q, got, want)
			}
		}
		if got, want := h.mean(), 500.5*float64(unit); math.Abs(got/want-1) > 1e-12 {
			t.Errorf("the mean is %v, want %v", got, want)
		}
	}
}

func TestAnOutlierAndTimesTooShortToMeasureKeepTheirPlaces(t *testing.T) {
	h := new(histogram)
	for _, d := range []time.Duration{0, -1, 0, time.Minute} {
		h.add(d)
	}
	if median, top := h.quantile(0.5), h.quantile(0.99); median < 0 || median >= 1 || top < 59e9 || top > 61e9 {
		t.Errorf("the median is %v, and the 99th percentile %v", median, top)
	}
}
