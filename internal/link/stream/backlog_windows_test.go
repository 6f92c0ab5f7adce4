package stream

import "testing"

func TestBytesInFlightAreNeverUnknown(t *testing.T) {
	const segment, wide = 1460, 64 << 10
	for _, c := range []struct {
		inFlight, window, congestion uint32
		finished                     bool
		want                         int64
	}{
		{0, wide, wide, true, 0},
		{20, wide, wide, false, 20},
		{21, wide, wide, true, 20},
		{20, wide, segment, false, Uncounted},
		{20, 20, wide, false, Uncounted},
		{0, 0, wide, false, Uncounted},
		{10 * segment, wide, wide, true, Uncounted},
	} {
		info := tcpInfo{segment: segment, inFlight: c.inFlight, window: c.window, congestion: c.congestion}
		if got := info.backlog(c.finished).Bytes; got != c.want {
			t.Errorf("%+v: the backlog is %d", c, got)
		}
	}
}
