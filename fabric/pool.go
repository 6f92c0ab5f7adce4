package fabric

import (
	"slices"

	"github.com/weft-rdma/weft/internal/wire/extended"
	"github.com/weft-rdma/weft/verbs"
)

const (
	// A slot holds one message of the extended protocol.
	slotSize = extended.HeaderSize + extended.MaxEager
	// slotStride starts each slot on a cache line.
	slotStride   = (slotSize + 63) &^ 63
	slotsPerSlab = 16
	maxSpare     = 1024
)

// A pool keeps what operations need for a moment, so that they do not allocate.
type pool struct {
	pd         *verbs.Domain
	slabs      []*verbs.Region
	slots      [][]byte        // registered memory for what is sent
	leases     []*verbs.Region // empty regions, to register a buffer for one operation
	operations []*operation
}

// takeLast removes the item that is warmest in the cache.
func takeLast[T any](stack *[]T) (item T) {
	last := len(*stack) - 1
	item, (*stack)[last] = (*stack)[last], item
	*stack = (*stack)[:last]
	return item
}

// allocSlots returns a region and the count slots that it holds.
func allocSlots(pd *verbs.Domain, count int) (*verbs.Region, [][]byte, error) {
	slab, err := pd.Alloc(count*slotStride, verbs.LocalWrite)
	if err != nil {
		return nil, nil, err
	}
	slots := make([][]byte, 0, count)
	for stride := range slices.Chunk(slab.Bytes(), slotStride) {
		slots = append(slots, stride[:slotSize:slotSize])
	}
	return slab, slots, nil
}

func (p *pool) takeSlot() ([]byte, error) {
	if len(p.slots) == 0 {
		slab, slots, err := allocSlots(p.pd, slotsPerSlab)
		if err != nil {
			return nil, err
		}
		p.slabs, p.slots = append(p.slabs, slab), append(p.slots, slots...)
	}
	return takeLast(&p.slots), nil
}

func (p *pool) putSlot(slot []byte) {
	if slot != nil {
		p.slots = append(p.slots, slot)
	}
}

func (p *pool) lease(buffer []byte, access Access) (*verbs.Region, error) {
	if len(p.leases) == 0 {
		return p.pd.Register(buffer, access)
	}
	lease := takeLast(&p.leases)
	if err := lease.Reset(buffer, access); err != nil {
		lease.Close()
		return nil, err
	}
	return lease, nil
}

func (p *pool) endLease(lease *verbs.Region) {
	if len(p.leases) < maxSpare && lease.Reset(nil, 0) == nil {
		p.leases = append(p.leases, lease)
	} else {
		lease.Close()
	}
}

func (p *pool) takeOperation() *operation {
	if len(p.operations) == 0 {
		return new(operation)
	}
	return takeLast(&p.operations)
}

func (p *pool) putOperation(o *operation) {
	if len(p.operations) < maxSpare {
		o.Buffer, o.outcome = nil, outcome{}
		p.operations = append(p.operations, o)
	}
}

func (p *pool) close() {
	for _, region := range slices.Concat(p.slabs, p.leases) {
		region.Close()
	}
	*p = pool{pd: p.pd}
}
