package link_test

import (
	"slices"
	"testing"

	"github.com/weft-rdma/weft/internal/link"
)

func TestPacketsCutsDataIntoSegments(t *testing.T) {
	for _, c := range []struct {
		data    string
		segment int
		want    []string
	}{
		{"", 0, nil},
		{"ab", 5, []string{"ab"}},
		{"abcd", 2, []string{"ab", "cd"}},
		{"abcde", 2, []string{"ab", "cd", "e"}},
	} {
		d := link.Datagram{Data: []byte(c.data), Segment: c.segment}
		var got []string
		for i, packet := range d.Packets() {
			if i != len(got) || cap(packet) != len(packet) {
				t.Errorf("packet %d of %q has position %d and capacity %d", len(got), c.data, i, cap(packet))
			}
			got = append(got, string(packet))
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%q by %d gives %q, want %q", c.data, c.segment, got, c.want)
		}
	}
}

func TestPacketsStopsWhenAsked(t *testing.T) {
	d, calls := link.Datagram{Data: []byte("abc"), Segment: 1}, 0
	d.Packets()(func(int, []byte) bool { calls++; return false })
	if calls != 1 {
		t.Errorf("yielded %d times, want 1", calls)
	}
}
