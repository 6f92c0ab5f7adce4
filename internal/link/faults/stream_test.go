package faults_test

import (
	"testing"

	"github.com/weft-rdma/weft/internal/link/faults"
)

func TestAStreamHasItsFaultsAtTheirRates(t *testing.T) {
	s, err := faults.ForStreams("split=0.5,cut=0.1,seed=1")
	if err != nil {
		t.Fatal(err)
	}
	const size = 1 << 20
	var splits, tiny, cuts int
	for range 10_000 {
		switch n := s.Shorten(size); {
		case n < 1 || n > size:
			t.Fatalf("%d bytes were shortened to %d", size, n)
		case n < 18:
			tiny++
			fallthrough
		case n < size:
			splits++
		}
		if s.Cuts() {
			cuts++
		}
	}
	if splits < 4700 || splits > 5300 || tiny < 500 || cuts < 850 || cuts > 1150 {
		t.Errorf("%d splits, %d within a header, and %d cuts", splits, tiny, cuts)
	}
}

func TestAStreamWithoutFaultsChangesNothing(t *testing.T) {
	if s, err := faults.ForStreams(""); err != nil || s.Shorten(100) != 100 || s.Cuts() || s.Delay() != 0 {
		t.Errorf("got %+v, %v", s, err)
	}
}
