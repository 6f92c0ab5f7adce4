package interval_test

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/weft-rdma/weft/internal/base/interval"
)

// memory is global, as an Index keeps addresses and a stack may move.
var memory [64]byte

type extent struct {
	start, end int
	rights     uint8
}

func drawExtent(t *rapid.T) extent {
	start := rapid.IntRange(0, len(memory)-1).Draw(t, "start")
	return extent{start, rapid.IntRange(start+1, len(memory)).Draw(t, "end"), rapid.Uint8Max(3).Draw(t, "rights")}
}

func (e extent) holds(part extent) bool {
	return e.start <= part.start && part.end <= e.end && part.rights&^e.rights == 0
}

func TestIndexFindsWhatASearchOfAllRangesFinds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var index interval.Index[extent]
		var present, removed []*interval.Entry[extent]
		t.Repeat(map[string]func(*rapid.T){
			"insert": func(t *rapid.T) {
				for _, e := range rapid.SliceOfN(rapid.Custom(drawExtent), 1, 4).Draw(t, "extents") {
					entry := new(interval.Entry[extent])
					if len(removed) > 0 {
						entry, removed = removed[0], removed[1:]
					}
					entry.Value = e
					index.Insert(entry, memory[e.start:e.end], e.rights)
					present = append(present, entry)
				}
			},
			"remove": func(t *rapid.T) {
				if len(present) == 0 {
					t.Skip("the index is empty")
				}
				i := rapid.IntRange(0, len(present)-1).Draw(t, "entry")
				index.Remove(present[i])
				removed = append(removed, present[i])
				present = slices.Delete(present, i, i+1)
			},
			"": func(t *rapid.T) {
				wanted := []extent{drawExtent(t)}
				for _, entry := range slices.Concat(removed, present) {
					wanted = append(wanted, entry.Value)
				}
				for _, want := range wanted {
					found := index.Find(memory[want.start:want.end], want.rights)
					exists := slices.ContainsFunc(present, func(e *interval.Entry[extent]) bool { return e.Value.holds(want) })
					if exists != (found != nil) || exists && (!found.Value.holds(want) || !slices.Contains(present, found)) {
						t.Fatalf("for %+v Find gives %+v; a holder exists: %v", want, found, exists)
					}
				}
			},
		})
	})
}

func TestIndexAllocatesNothing(t *testing.T) {
	var index interval.Index[int]
	entries := make([]interval.Entry[int], len(memory))
	allocations := testing.AllocsPerRun(10, func() {
		for i := range entries {
			index.Insert(&entries[i], memory[i:], 0)
		}
		for i := range entries {
			index.Find(memory[i:], 0)
			index.Remove(&entries[i])
		}
	})
	if allocations != 0 {
		t.Errorf("got %v allocations, want none", allocations)
	}
}
