package fabric

import (
	"errors"
	"slices"

	"github.com/weft-rdma/weft/internal/wire/extended"
	"github.com/weft-rdma/weft/verbs"
)

const (
	// maxWindow is the most slots of a conn.
	maxWindow    = 64
	maxAllowance = maxWindow * extended.MaxCost
	// A conn keeps its few narrow slots until they have been in the way this often.
	pressureToWiden = 16
)

// A flow is the flow control of an extended connection. Each send takes a credit,
// which stands for a slot at the peer and comes back whatever the peer's program
// does. Each message also takes room, which comes back as the matcher allows.
//
// Every header carries this end's totals, and one is sent bare when no other will
// carry them. Only that may take the last credit, and it then gives the peer some,
// so that the two ends can never both be without.
type flow struct {
	local, told extended.Header // our totals, and what the peer was last sent
	peer        extended.Header // the peer's, as last received

	sent, spent    uint32 // credits and room
	received, used uint32

	window   int // how many slots there are
	pressure int
	freed    [][]byte // slots that are yet to be posted again
	wide     [][]byte // slots that are yet to replace narrow ones
	slabs    []*verbs.Region
	pieces   []byte // the start of a frame
}

func (f *flow) credits() uint32 { return f.peer.Credits - f.sent }

func (f *flow) room() uint32 { return extended.FirstRoom + f.peer.Room - f.spent }

func (f *flow) close() {
	for _, slab := range f.slabs {
		slab.Close()
	}
	f.slabs, f.freed, f.wide, f.pieces = nil, nil, nil, nil
}

// extend starts the extended protocol. A dialer has credits unasked, since its
// listener posts slots before it accepts, and gives credits with its first header.
func (c *conn) extend(dialed bool) {
	f := &c.flow
	if c.protocol = Extended; dialed {
		f.peer.Credits = extended.FirstCredits
	} else {
		f.told.Credits = extended.FirstCredits
	}
	if err := c.addSlots(extended.FirstCredits, extended.NarrowSlot); err != nil {
		c.abort(err)
	}
	c.goExpress()
}

func (c *conn) addSlots(count, size int) error {
	slab, slots, err := allocSlots(c.device.pd, count, size)
	if err != nil {
		return err
	}
	f := &c.flow
	f.slabs, f.window = append(f.slabs, slab), f.window+count
	for _, slot := range slots {
		c.postSlot(slot)
	}
	return nil
}

func (c *conn) postSlot(slot []byte) {
	if c.err == nil && c.postRecv(postedRecv{buffer: slot}, nil) {
		c.flow.local.Credits++
	}
}

// free gives a slot back. While the peer has others, that waits for the next
// poll, so that it does not delay a reply.
func (c *conn) free(slot []byte) {
	f := &c.flow
	if f.freed = append(f.freed, slot); len(f.freed) > 1 {
		c.repost()
	} else {
		c.hold()
	}
}

func (c *conn) repost() {
	for f := &c.flow; len(f.freed) > 0; {
		slot := takeLast(&f.freed)
		if len(f.wide) > 0 && len(slot) == extended.NarrowSlot {
			if slot = takeLast(&f.wide); len(f.wide) == 0 {
				f.slabs[0].Close()
				f.slabs, f.local.Wide = slices.Delete(f.slabs, 0, 1), true
			}
		}
		c.postSlot(slot)
	}
}

// relieve notes that the slots were too narrow or too few for the peer.
// Without more memory it is only slower.
func (c *conn) relieve(tooFew bool) {
	f := &c.flow
	if f.pressure++; f.pressure < pressureToWiden || c.err != nil || c.withheld > 0 {
		return
	}
	if !f.local.Wide && len(f.wide) == 0 {
		if slab, slots, err := allocSlots(c.device.pd, f.window, slotSize); err == nil {
			f.slabs, f.wide = append(f.slabs, slab), slots
		}
	} else if more := min(f.window, maxWindow-f.window); tooFew && f.local.Wide && more > 0 && c.addSlots(more, slotSize) == nil {
		f.local.Room += uint32(more * extended.MaxCost)
	}
}

// postWithHeader posts a send that starts with room for the header, or ends the connection.
func (c *conn) postWithHeader(r request, buffer []byte, more bool) bool {
	f := &c.flow
	h := f.local
	h.More, h.Starved = more, len(buffer) > extended.HeaderSize && f.starves(0)
	h.Put(buffer)
	r.replies = r.replies || f.owesGoodbye()
	send, slot := verbs.SendRequest{Buffer: buffer}, r.slot
	if len(buffer) <= c.device.maxInline {
		send.Flags, r.slot = verbs.Inline, nil
	} else {
		slot, r.quiet = nil, false // or an idle conn would keep the slot
	}
	err := c.post(r, &send)
	if c.device.pool.putSlot(slot); err != nil {
		c.abort(err)
		return false
	}
	f.sent, f.told = f.sent+1, h
	return true
}

// owesReport reports whether the peer needs a header.
func (f *flow) owesReport() bool {
	credits, room := int(f.local.Credits-f.told.Credits), int(f.local.Room-f.told.Room)
	// A peer whose debts take most of its room needs whatever there is.
	needsRoom := 2*room >= f.window*extended.MaxCost || room > 0 && !f.admits(extended.MaxCost)
	return 2*credits >= f.window || needsRoom || f.owesGoodbye()
}

// report sends a bare header, if the peer needs one.
func (c *conn) report() {
	f := &c.flow
	if c.protocol == Extended && f.owesReport() && c.hasRoom(1) && (f.credits() > 1 || f.credits() == 1 && f.local.Credits != f.told.Credits) {
		c.sendCopy(nil)
	}
}

// takeHeader acts on what a header says of the peer's side.
func (c *conn) takeHeader(h *extended.Header) error {
	f := &c.flow
	switch {
	case int32(h.Credits-f.peer.Credits) < 0 || int32(h.Room-f.peer.Room) < 0 || f.peer.Wide && !h.Wide:
		return errors.New("it took credits back")
	case f.received == f.told.Credits:
		return errors.New("it sent a message for which it had no credit")
	}
	if f.peer, f.received = *h, f.received+1; h.Starved {
		c.relieve(true)
	}
	return nil
}

func (f *flow) admits(cost int) bool { return extended.FirstRoom+f.told.Room-f.used >= uint32(cost) }

// admit checks that the peer had room for a message.
func (f *flow) admit(cost int) error {
	if !f.admits(cost) {
		return errors.New("it sent a message for which it had no room")
	}
	f.used += uint32(cost)
	return nil
}

// starves reports whether the next message may have to wait, after a send that takes cost more of the room.
func (f *flow) starves(cost uint32) bool { return f.credits() == 2 || f.room()-cost < extended.MaxCost }
