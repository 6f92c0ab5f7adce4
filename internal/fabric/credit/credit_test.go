package credit_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/weft-rdma/weft/internal/fabric/credit"
	"github.com/weft-rdma/weft/internal/wire/extended"
)

// A send has a header and at most one message.
type send struct {
	header [extended.HeaderSize]byte
	size   int
	body   int // of its message, or -1
}

// An end uses a Flow as a connection does, and keeps its own account of slots and bytes.
type end struct {
	credit.Flow
	*testing.T
	random *rand.Rand
	peer   *end

	unsent   []int // the bodies of its messages
	arrived  []send
	slots    []int // the sizes of those that are posted, on an adapter
	slotSize int
	count    int   // of slots, posted or filled
	held     []int // the costs of the messages that it has not given back
	holding  int
	taken    int
}

func (e *end) put(body int) {
	s := send{size: extended.HeaderSize, body: body}
	if body >= 0 {
		e.Spend(body)
		if s.size += body; e.IsNarrow() {
			s.size = min(s.size, extended.NarrowSlot)
		}
	}
	e.PutHeader(s.header[:], body < 0)
	if p := e.peer; p.count > 0 {
		if len(p.slots) == 0 || p.slots[0] < s.size {
			e.Fatalf("a send of %d bytes met the slots %v", s.size, p.slots)
		}
		p.slots = p.slots[1:]
	}
	e.peer.arrived = append(e.peer.arrived, s)
}

func (e *end) transmit() bool {
	switch {
	case len(e.unsent) > 0 && e.CanSend() && e.HasRoom(e.unsent[0]):
		e.put(e.unsent[0])
		e.unsent = e.unsent[1:]
	case e.OwesReport() && e.CanReport():
		e.put(-1)
	default:
		return false
	}
	return true
}

func (e *end) receive() bool {
	if len(e.arrived) == 0 {
		return false
	}
	s := e.arrived[0]
	e.arrived = e.arrived[1:]
	starved, err := e.TakeHeader(s.header[:])
	if cost := s.body + extended.Overhead; err == nil && s.body >= 0 {
		err, e.held, e.holding = e.Admit(cost), append(e.held, cost), e.holding+cost
	}
	if err != nil || e.holding > extended.FirstRoom+e.Lent() || extended.FirstRoom+e.Lent() > credit.MaxWindow {
		e.Fatalf("it holds %d bytes and has lent %d: %v", e.holding, e.Lent(), err)
	}
	if starved && e.random.IntN(4) == 0 {
		e.Lend(e.random.IntN(2 << 20))
	}
	if e.FreeSlot(s.size); e.count > 0 {
		e.slots = append(e.slots, e.slotSize)
	}
	if count, size, changed := e.Grow(); changed {
		for e.slotSize = size; e.count < count; e.count++ {
			e.slots = append(e.slots, size)
		}
	}
	return true
}

func (e *end) consume() bool {
	if len(e.held) == 0 {
		return false
	}
	e.Return(e.held[0])
	e.held, e.holding, e.taken = e.held[1:], e.holding-e.held[0], e.taken+1
	return true
}

// In any order of events, no send lacks its slot or its room, all messages arrive, and the headers stop.
func TestTwoEndsNeverOverrunOrDeadlock(t *testing.T) {
	for seed := range uint64(200) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			ends, slotted := [2]*end{{}, {}}, seed%4 != 0
			var steps []func() bool
			var counts [2]int
			for i, e := range ends {
				e.T, e.random, e.peer = t, random, ends[1-i]
				onAdapter, longest := seed>>i&1 != 0, extended.AlwaysEager
				if e.Start(i == 0, slotted, onAdapter); slotted {
					longest = extended.MaxShort
				}
				for e.slotSize = extended.NarrowSlot; onAdapter && e.count < extended.FirstCredits; e.count++ {
					e.slots = append(e.slots, e.slotSize)
				}
				counts[i] = []int{0, 3, 500, 500}[random.IntN(4)]
				for range counts[i] {
					e.unsent = append(e.unsent, []int{0, longest, random.IntN(longest)}[random.IntN(3)])
				}
				for _, step := range []func() bool{e.transmit, e.receive, e.consume} {
					for range []int{1, 5, 40}[random.IntN(3)] { // some parties are much slower than others
						steps = append(steps, step)
					}
				}
			}
			for turns, moved := 0, true; moved; turns++ {
				first := random.IntN(len(steps))
				moved = false
				for i := 0; i < len(steps) && !moved; i++ {
					moved = steps[(first+i)%len(steps)]()
				}
				if turns > 20_000 {
					t.Fatal("the ends answer each other's headers for ever")
				}
			}
			if ends[0].taken != counts[1] || ends[1].taken != counts[0] {
				t.Fatalf("of %v messages, %d and %d arrived", counts, ends[1].taken, ends[0].taken)
			}
		})
	}
}
