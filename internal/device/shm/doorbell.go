package shm

import (
	"fmt"
	"math/bits"
	"sync/atomic"
	"unsafe"

	"github.com/weft-rdma/weft/internal/driver"
)

const (
	// maxSlots is more than a device's queue pairs and its pipes for datagrams.
	maxSlots     = 1 << 19
	doorbellSize = int(unsafe.Sizeof(doorbell{}))

	// A device polls up to maxPolled pipes itself, which spares their messages the
	// doorbell's cache lines. A pipe joins those when it rings twice among that many.
	maxPolled = 4
)

// A bitset is in shared memory.
type bitset []atomic.Uint64

func (s bitset) has(i int) bool { return s[i/64].Load()&(1<<(i%64)) != 0 }
func (s bitset) add(i int)      { s[i/64].Or(1 << (i % 64)) }
func (s bitset) remove(i int)   { s[i/64].And(^(1 << (i % 64))) }

// next returns the first member from i on, or -1.
func (s bitset) next(i int) int {
	for ; i/64 < len(s); i = i&^63 + 64 {
		if word := s[i/64].Load() >> (i % 64); word != 0 {
			return i + bits.TrailingZeros64(word)
		}
	}
	return -1
}

// A doorbell tells a device which of its pipes have news. All its peers map it.
// None relies on a step of another's, which may be stopped before its next.
type doorbell struct {
	sleep   atomic.Uint32 // the number of the device's sleep, or 0 while it is awake
	_       [124]byte
	summary [maxSlots / 64 / 64]atomic.Uint64 // a bit for each word of ready that may have any
	ready   [maxSlots / 64]atomic.Uint64      // a bit for each slot
}

func doorbellOf(memory []byte) *doorbell { return (*doorbell)(unsafe.Pointer(&memory[0])) }

func (b *doorbell) mark(slot int) {
	bitset(b.ready[:]).add(slot)
	if summary := bitset(b.summary[:]); !summary.has(slot / 64) {
		summary.add(slot / 64)
	}
}

// A pipeTable is a device's pipes, and its side of its doorbell.
type pipeTable struct {
	doorbell *doorbell
	slots    []*pipe // but for slot 0, which is none
	free     []int
	cursor   int // the word of ready that has the next turn

	polled     [maxPolled]*pipe
	rings      int // how many the doorbell has told of
	promotions int

	sleeps  uint32
	unarmed bool // peers would not wake the device
}

// insert gives p a slot, and a turn for what its peer has done so far.
func (t *pipeTable) insert(p *pipe) error {
	switch last := len(t.free) - 1; {
	case last >= 0:
		p.slot, t.free = t.free[last], t.free[:last]
	case len(t.slots) == maxSlots:
		return fmt.Errorf("%w: the device has %d connections", driver.ErrLimit, maxSlots-1)
	default:
		p.slot, t.slots = len(t.slots), append(t.slots, nil)
	}
	t.slots[p.slot] = p
	t.leaveToDoorbell(p)
	return nil
}

func (t *pipeTable) remove(p *pipe) {
	if p.slot != 0 {
		t.slots[p.slot], t.free = nil, append(t.free, p.slot)
	}
	for i := range t.polled {
		if t.polled[i] == p {
			t.polled[i] = nil
		}
	}
}

func (t *pipeTable) leaveToDoorbell(p *pipe) {
	p.polled = false
	p.own.slot.Store(uint32(p.slot))
	t.wake(p.slot) // the peer may not have seen that in time
}

// wake gives a slot a turn that no peer has rung for.
func (t *pipeTable) wake(slot int) {
	t.doorbell.mark(slot)
	t.disarm()
}

func (t *pipeTable) disarm() {
	if !t.unarmed {
		t.unarmed = true
		t.doorbell.sleep.Store(0)
	}
}

// Arm asks peers to wake the device, unless there turns out to be work.
func (t *pipeTable) Arm() bool {
	t.sleeps, t.unarmed = max(t.sleeps+1, 1), false
	if t.doorbell.sleep.Store(t.sleeps); t.serve(true) {
		t.disarm()
	}
	return !t.unarmed
}

// serve gives a turn to the polled pipes and to up to 64 that are ready, and
// reports whether any had work. Only with tidy does it clear the summary, which
// peers thus seldom have to write.
func (t *pipeTable) serve(tidy bool) (worked bool) {
	for _, p := range &t.polled {
		worked = p != nil && p.serve() || worked
	}
	summary := bitset(t.doorbell.summary[:(len(t.slots)-1)/64/64+1])
	for {
		for word := summary.next(t.cursor); word >= 0; word = summary.next(word + 1) {
			if tidy {
				summary.remove(word)
			}
			if t.doorbell.ready[word].Load() != 0 && t.serveWord(word) {
				t.cursor = word + 1
				return true
			}
		}
		if t.cursor == 0 {
			return worked
		}
		t.cursor = 0
	}
}

func (t *pipeTable) serveWord(word int) (worked bool) {
	batch := make([]*pipe, 0, 64)
	for ready := t.doorbell.ready[word].Swap(0); ready != 0; ready &= ready - 1 {
		if slot := word*64 + bits.TrailingZeros64(ready); slot < len(t.slots) && t.slots[slot] != nil {
			batch = append(batch, t.slots[slot])
		}
	}
	for _, p := range batch {
		p.prefetch()
	}
	for _, p := range batch {
		if p.closed || !p.serve() {
			continue
		}
		switch worked = true; {
		case p.closed || p.polled:
		case t.rings-p.rangAt < maxPolled:
			t.poll(p)
		default:
			t.rings++
			if p.rangAt = t.rings; p.serve() { // a turn is bounded, so there may be more
				t.wake(p.slot)
			}
		}
	}
	return worked
}

// poll gives p the place of the pipe that has been polled longest.
func (t *pipeTable) poll(p *pipe) {
	place := &t.polled[t.promotions%maxPolled]
	if t.promotions++; *place != nil {
		t.leaveToDoorbell(*place)
	}
	*place, p.polled = p, true
	t.rings++
	p.own.slot.Store(0)
}
