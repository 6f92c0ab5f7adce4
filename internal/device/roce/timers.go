package roce

import (
	"container/heap"

	"github.com/weft-rdma/weft/internal/clock"
)

// A timer calls fire no later than it was asked to. It may be early, and fire
// then sets it again. That way, putting a deadline off costs nothing.
type timer struct {
	fire     func()
	at       clock.Time
	position int // in the heap, plus one; 0 while it is not set
}

// timers is a heap of the timers that are set.
type timers []*timer

func (h *timers) next() clock.Time {
	if len(*h) == 0 {
		return clock.Never
	}
	return (*h)[0].at
}

// set makes t fire by the given time.
func (h *timers) set(t *timer, at clock.Time) {
	switch {
	case at == clock.Never:
	case t.position == 0:
		t.at = at
		heap.Push(h, t)
	case at < t.at:
		t.at = at
		heap.Fix(h, t.position-1)
	}
}

func (h *timers) cancel(t *timer) {
	if t.position != 0 {
		heap.Remove(h, t.position-1)
	}
}

func (h *timers) expire(now clock.Time) {
	for h.next() <= now {
		heap.Pop(h).(*timer).fire()
	}
}

func (h *timers) Len() int           { return len(*h) }
func (h *timers) Less(i, j int) bool { return (*h)[i].at < (*h)[j].at }

func (h *timers) Swap(i, j int) {
	s := *h
	s[i], s[j] = s[j], s[i]
	s[i].position, s[j].position = i+1, j+1
}

func (h *timers) Push(t any) {
	*h = append(*h, t.(*timer))
	t.(*timer).position = len(*h)
}

func (h *timers) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	(*h)[last], *h, t.position = nil, (*h)[:last], 0
	return t
}
