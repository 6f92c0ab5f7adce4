package fabric

import "github.com/weft-rdma/weft/internal/base/ring"

const maxSpare = 1024

// spares keeps objects for their next use, as their last one left them.
type spares[T any] []*T

// take returns the one that is warmest in the cache.
func (s *spares[T]) take() *T {
	last := len(*s) - 1
	if last < 0 {
		return new(T)
	}
	item := (*s)[last]
	*s = (*s)[:last]
	return item
}

func (s *spares[T]) put(item *T) {
	if len(*s) < maxSpare {
		*s = append(*s, item)
	}
}

// remove takes item out of q, and reports whether it was there.
func remove[T comparable](q *ring.Queue[T], item T) bool {
	for i := range q.Len() {
		if *q.At(i) == item {
			q.Remove(i)
			return true
		}
	}
	return false
}
