package list_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/weft-rdma/weft/internal/base/list"
)

func walk(n *list.Node[int], step func(*list.Node[int]) *list.Node[int]) (values []int) {
	for ; n != nil; n = step(n) {
		values = append(values, n.Value)
	}
	return values
}

func TestNodesMoveBetweenListsAsItemsDoBetweenSlices(t *testing.T) {
	var nodes [6]list.Node[int]
	var lists [2]list.List[int]
	var models [2][]int
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		value, to := random.IntN(len(nodes)), random.IntN(len(lists)+1)
		n := &nodes[value]
		if n.Remove(); n.List() != nil || n.Next() != nil || n.Prev() != nil {
			t.Fatal("a node that was removed still has its links")
		}
		for i := range models {
			models[i] = slices.DeleteFunc(models[i], func(other int) bool { return other == value })
		}
		if n.Value = value; to < len(lists) {
			lists[to].Push(n)
			if models[to] = append(models[to], value); n.List() != &lists[to] {
				t.Fatal("a node does not know its list")
			}
		}
		for i, want := range models {
			l := &lists[i]
			forward, backward := walk(l.Front(), (*list.Node[int]).Next), walk(l.Back(), (*list.Node[int]).Prev)
			slices.Reverse(backward)
			if l.Len() != len(want) || !slices.Equal(l.Values(), want) || !slices.Equal(forward, want) || !slices.Equal(backward, want) {
				t.Fatalf("%d values are %v, %v from the front and %v from the back; want %v", l.Len(), l.Values(), forward, backward, want)
			}
		}
	}
}
