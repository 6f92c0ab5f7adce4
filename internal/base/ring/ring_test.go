package ring_test

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/weft-rdma/weft/internal/base/ring"
)

func TestQueueBehavesAsASlice(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var queue ring.Queue[int]
		var model []int
		serial := 0
		place := func(t *rapid.T) int {
			if len(model) == 0 {
				t.Skip("the queue is empty")
			}
			return rapid.IntRange(0, len(model)-1).Draw(t, "place")
		}
		t.Repeat(map[string]func(*rapid.T){
			"push": func(t *rapid.T) {
				for range rapid.IntRange(1, 9).Draw(t, "count") {
					serial++
					queue.Push(serial)
					model = append(model, serial)
				}
			},
			"pop": func(t *rapid.T) {
				for range place(t) + 1 {
					if got := queue.Pop(); got != model[0] {
						t.Fatalf("popped %d, want %d", got, model[0])
					}
					model = model[1:]
				}
			},
			"advance": func(t *rapid.T) {
				place(t)
				queue.Advance()
				model = model[1:]
			},
			"truncate": func(t *rapid.T) {
				model = model[:place(t)]
				queue.Truncate(len(model))
			},
			"remove": func(t *rapid.T) {
				i := place(t)
				queue.Remove(i)
				model = slices.Delete(model, i, i+1)
			},
			"": func(t *rapid.T) {
				items := make([]int, queue.Len())
				for i := range items {
					items[i] = *queue.At(i)
				}
				if !slices.Equal(items, model) {
					t.Fatalf("the queue holds %v, want %v", items, model)
				}
			},
		})
	})
}

func TestAdvanceLeavesASlotAndPopClearsIt(t *testing.T) {
	var queue ring.Queue[int]
	queue.Push(1)
	queue.Push(2)
	queue.Advance()
	queue.Pop()
	if first, second := *queue.Next(), *queue.Next(); first != 1 || second != 0 {
		t.Errorf("the slots come back as %d and %d, want 1 and 0", first, second)
	}
}

func TestQueueThatHasGrownAllocatesNothing(t *testing.T) {
	var queue ring.Queue[int]
	allocations := testing.AllocsPerRun(10, func() {
		for i := range 100 {
			queue.Push(i)
		}
		for range 100 {
			queue.Pop()
		}
	})
	if allocations != 0 {
		t.Errorf("got %v allocations, want none", allocations)
	}
}
