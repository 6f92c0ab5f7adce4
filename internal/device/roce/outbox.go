package roce

import (
	"github.com/weft-rdma/weft/internal/driver"
	"github.com/weft-rdma/weft/internal/link"
	"github.com/weft-rdma/weft/internal/wire/ib"
)

const (
	// flushBytes sends a full datagram while it is still in the cache, but lets
	// a short one wait for the next.
	flushBytes     = 32 << 10
	maxDatagrams   = 64
	firstOutboxLen = 8 << 10
)

// An outbox builds packets in place, in runs that the link can send at once.
type outbox struct {
	emit            func([]link.Datagram)
	count           *driver.Counters
	numbersSegments bool

	buffer []byte
	used   int
	batch  []link.Datagram

	// The last datagram of batch.
	flow     flow
	segments int
	room     int // the largest packet that it can still take

	packet []byte // between begin and end
	icrc   ib.ICRC
	sealed flow // what icrc is set for
}

// continues reports whether a packet would join the last datagram.
func (o *outbox) continues(f *flow, size int) bool { return size <= o.room && *f == o.flow }

// begin starts a packet, and returns the place for its n bytes of payload.
func (o *outbox) begin(f *flow, h *ib.Header, n int) []byte {
	size := h.Opcode.PacketSize(n)
	if !o.continues(f, size) || o.used+size > len(o.buffer) {
		o.open(f, size)
	}
	d := &o.batch[len(o.batch)-1]
	o.packet = o.buffer[o.used : o.used+size]
	o.used += size
	o.segments++
	d.Data = d.Data[:len(d.Data)+size]
	if size < d.Segment || o.segments == link.MaxSegments {
		o.room = 0
	}
	o.room = min(o.room, link.MaxBytes-len(d.Data))
	return h.Put(o.packet, n)
}

// open starts a datagram whose packets have size bytes.
func (o *outbox) open(f *flow, size int) {
	if cramped := o.used+size > len(o.buffer); cramped || o.used >= flushBytes || len(o.batch) == maxDatagrams {
		o.flush()
		if cramped { // a device that never sends much stays small
			o.buffer = make([]byte, min(max(firstOutboxLen, 4*len(o.buffer)), flushBytes+link.MaxBytes))
		}
	}
	o.batch = append(o.batch, link.Datagram{Route: f.Route, Data: o.buffer[o.used:o.used], Segment: size})
	o.flow, o.segments, o.room = *f, 0, 0
	if f.peer == weftPeer || f.Dst.Addr().Is6() || f.peer == foreignPeer && o.numbersSegments {
		o.room = size
	}
	if f.Src != o.sealed.Src || f.Dst != o.sealed.Dst {
		o.sealed = *f
		o.icrc.Reset(f.Src, f.Dst, size)
	}
}

// end finishes the packet, once its payload is in place.
func (o *outbox) end() {
	if o.icrc.Size() != len(o.packet) {
		o.icrc.Reset(o.flow.Src, o.flow.Dst, len(o.packet))
	}
	id := uint16(o.segments - 1)
	o.icrc.Seal(o.packet, id)
	if o.flow.peer == weftPeer && o.flow.Dst.Addr().Is4() {
		ib.SetMark(o.packet, id)
	}
	o.count.PacketsSent++
	o.count.BytesSent += uint64(len(o.packet))
}

// send adds a whole packet.
func (o *outbox) send(f *flow, h *ib.Header, payload []byte) {
	copy(o.begin(f, h, len(payload)), payload)
	o.end()
}

func (o *outbox) flush() {
	if len(o.batch) > 0 {
		o.emit(o.batch)
	}
	o.batch, o.used, o.room = o.batch[:0], 0, 0
}
