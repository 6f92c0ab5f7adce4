package clock

import "container/heap"

// A Timer calls Fire no later than it was asked to. It may be early, and Fire
// then sets it again. That way, putting a deadline off costs nothing.
type Timer struct {
	Fire     func()
	at       Time
	position int // in the heap, plus one; 0 while it is not set
}

// Timers holds the timers that are set. Its owner tells it the time.
type Timers struct{ heap timerHeap }

// Next returns when the first timer is due, or Never.
func (s *Timers) Next() Time {
	if len(s.heap) == 0 {
		return Never
	}
	return s.heap[0].at
}

// Set makes t fire by the given time.
func (s *Timers) Set(t *Timer, at Time) {
	switch {
	case at == Never:
	case t.position == 0:
		t.at = at
		heap.Push(&s.heap, t)
	case at < t.at:
		t.at = at
		heap.Fix(&s.heap, t.position-1)
	}
}

// Cancel keeps t from firing.
func (s *Timers) Cancel(t *Timer) {
	if t.position != 0 {
		heap.Remove(&s.heap, t.position-1)
	}
}

// Expire fires the timers that are due.
func (s *Timers) Expire(now Time) {
	for s.Next() <= now {
		heap.Pop(&s.heap).(*Timer).Fire()
	}
}

type timerHeap []*Timer

func (h *timerHeap) Len() int           { return len(*h) }
func (h *timerHeap) Less(i, j int) bool { return (*h)[i].at < (*h)[j].at }

func (h *timerHeap) Swap(i, j int) {
	s := *h
	s[i], s[j] = s[j], s[i]
	s[i].position, s[j].position = i+1, j+1
}

func (h *timerHeap) Push(t any) {
	*h = append(*h, t.(*Timer))
	t.(*Timer).position = len(*h)
}

func (h *timerHeap) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	(*h)[last], *h, t.position = nil, (*h)[:last], 0
	return t
}
