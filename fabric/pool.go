package fabric

import (
	"slices"

	"github.com/weft-rdma/weft/internal/driver"
	"github.com/weft-rdma/weft/internal/wire/extended"
	"github.com/weft-rdma/weft/verbs"
)

const (
	// A slot holds one frame of the extended protocol, or one datagram with its header.
	slotSize     = extended.WideSlot
	slotsPerSlab = 16
	maxSpare     = 1024
)

// takeLast removes the item that is warmest in the cache.
func takeLast[T any](stack *[]T) (item T) {
	last := len(*stack) - 1
	item, (*stack)[last] = (*stack)[last], item
	*stack = (*stack)[:last]
	return item
}

// spares keeps objects for their next use, as their last one left them.
type spares[T any] []*T

func (s *spares[T]) take() *T {
	if len(*s) == 0 {
		return new(T)
	}
	return takeLast((*[]*T)(s))
}

func (s *spares[T]) put(item *T) {
	if len(*s) < maxSpare {
		*s = append(*s, item)
	}
}

// A pool keeps the registered memory that operations need for a moment.
type pool struct {
	pd           *verbs.Domain
	hider        driver.HidingDomain // pd, from the first lease on, if it is an adapter's
	narrow, wide freeList            // for what is sent
	tempRegions  []*verbs.Region     // empty regions, to register a buffer for one operation
}

// A freeList has slots of one size.
type freeList struct {
	slabs []*verbs.Region
	slots [][]byte
}

// allocSlots returns a region and the count slots of the given size that it holds.
func allocSlots(pd *verbs.Domain, count, size int) (*verbs.Region, [][]byte, error) {
	memory := make([]byte, count*size)
	slab, err := pd.Register(memory, verbs.LocalWrite)
	if err != nil {
		return nil, nil, err
	}
	return slab, slices.AppendSeq(make([][]byte, 0, count), slices.Chunk(memory, size)), nil
}

func (p *pool) shelfFor(size int) (*freeList, int) {
	if size <= extended.NarrowSlot {
		return &p.narrow, extended.NarrowSlot
	}
	return &p.wide, slotSize
}

// takeSlot returns an empty slot with room for size bytes, at most slotSize.
func (p *pool) takeSlot(size int) ([]byte, error) {
	s, size := p.shelfFor(size)
	if len(s.slots) == 0 {
		slab, slots, err := allocSlots(p.pd, slotsPerSlab, size)
		if err != nil {
			return nil, err
		}
		s.slabs, s.slots = append(s.slabs, slab), append(s.slots, slots...)
	}
	return takeLast(&s.slots)[:0], nil
}

func (p *pool) putSlot(slot []byte) {
	if slot == nil {
		return
	}
	s, _ := p.shelfFor(cap(slot))
	if s.slots = append(s.slots, slot); len(s.slots) > maxSpare && len(s.slots) == len(s.slabs)*slotsPerSlab {
		s.close() // a burst is over
	}
}

func (s *freeList) close() {
	for _, slab := range s.slabs {
		slab.Close()
	}
	*s = freeList{}
}

func (p *pool) tempRegion(buffer []byte, access Access) (*verbs.Region, error) {
	if len(p.tempRegions) == 0 {
		p.hider, _ = driver.Unwrap(p.pd).(driver.HidingDomain)
		return p.pd.Register(buffer, access)
	}
	tempRegion := takeLast(&p.tempRegions)
	if err := tempRegion.Reset(buffer, access); err != nil {
		tempRegion.Close()
		return nil, err
	}
	return tempRegion, nil
}

// hide keeps an adapter from tying later requests to lease, which may be nil: it may end before they do.
func (p *pool) hide(tempRegion *verbs.Region) {
	if p.hider != nil && tempRegion != nil {
		p.hider.Hide(driver.Unwrap(tempRegion).(driver.Region))
	}
}

func (p *pool) endLease(tempRegion *verbs.Region) {
	if len(p.tempRegions) < maxSpare && tempRegion.Reset(nil, 0) == nil {
		p.tempRegions = append(p.tempRegions, tempRegion)
	} else {
		tempRegion.Close()
	}
}

func (p *pool) close() {
	p.narrow.close()
	p.wide.close()
	for _, tempRegion := range p.tempRegions {
		tempRegion.Close()
	}
	p.tempRegions = nil
}
