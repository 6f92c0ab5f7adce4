package fabric

import (
	"container/heap"
	"iter"
	"slices"
	"sync"
)

// An AddressVector numbers addresses, as ranks do. Operations name their peers
// by [Addr], so an endpoint needs none, and any number may share one. The zero
// AddressVector is empty, and safe for concurrent use.
type AddressVector struct {
	mu      sync.RWMutex
	addrs   []Addr // zero where an index is free
	indexes map[Addr]int
	free    indexHeap
}

// Insert gives addr the lowest free index, unless it has one, and returns its index.
func (v *AddressVector) Insert(addr Addr) (int, error) {
	if !addr.IsValid() {
		return 0, invalid("the zero Addr cannot be inserted")
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	index, known := v.indexes[addr]
	switch {
	case known:
		return index, nil
	case len(v.free) > 0:
		index = heap.Pop(&v.free).(int)
		v.addrs[index] = addr
	default:
		index, v.addrs = len(v.addrs), append(v.addrs, addr)
	}
	if v.indexes == nil {
		v.indexes = map[Addr]int{}
	}
	v.indexes[addr] = index
	return index, nil
}

// Remove frees an index. Operations with that peer go on.
func (v *AddressVector) Remove(index int) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	addr, err := v.lookup(index)
	if err == nil {
		delete(v.indexes, addr)
		v.addrs[index] = Addr{}
		heap.Push(&v.free, index)
	}
	return err
}

// Lookup returns the address at an index.
func (v *AddressVector) Lookup(index int) (Addr, error) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.lookup(index)
}

func (v *AddressVector) lookup(index int) (Addr, error) {
	if index < 0 || index >= len(v.addrs) || !v.addrs[index].IsValid() {
		return Addr{}, invalid("the address vector has no address at index %d", index)
	}
	return v.addrs[index], nil
}

// Index returns the index of an address, such as a completion's Peer, if it has one.
func (v *AddressVector) Index(addr Addr) (index int, ok bool) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	index, ok = v.indexes[addr]
	return index, ok
}

// All yields the indexes and addresses that there are now, in order.
func (v *AddressVector) All() iter.Seq2[int, Addr] {
	v.mu.RLock()
	addrs := slices.Clone(v.addrs)
	v.mu.RUnlock()
	return func(yield func(int, Addr) bool) {
		for index, addr := range addrs {
			if addr.IsValid() && !yield(index, addr) {
				return
			}
		}
	}
}

type indexHeap []int

func (h *indexHeap) Len() int           { return len(*h) }
func (h *indexHeap) Less(i, j int) bool { return (*h)[i] < (*h)[j] }
func (h *indexHeap) Swap(i, j int)      { (*h)[i], (*h)[j] = (*h)[j], (*h)[i] }
func (h *indexHeap) Push(index any)     { *h = append(*h, index.(int)) }

func (h *indexHeap) Pop() any {
	index := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return index
}
