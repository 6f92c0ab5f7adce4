package share

import (
	"encoding/binary"
	"net/netip"

	"github.com/weft-rdma/weft/internal/base/clock"
	"github.com/weft-rdma/weft/internal/link"
	"github.com/weft-rdma/weft/internal/wire/ib"
	"github.com/weft-rdma/weft/internal/wire/mad"
)

// A relayed packet comes from port 4791 of the member's own address, after a
// header: the version (1), the traffic class, and the sender's port and address,
// which is 16 bytes with IPv4 mapped.
const (
	relayVersion    = 1
	relayHeaderSize = 20
)

// A claim's key is a service ID, or a block with these bits, which no port space has.
func blockKey(b Block) uint64 { return 0xFFFF<<48 | uint64(b) }

func isBlockKey(key uint64) bool { return key&^0xFFFF == blockKey(0) }

var madPacketSize = ib.SendOnly.In(ib.UD).PacketSize(mad.Size)

// everyone is the key of a packet that names no process.
const everyone = 0

// keyOf returns the claim that decides who gets packet.
func keyOf(packet []byte) (key uint64, ok bool) {
	var h ib.Header
	payload, err := h.Parse(packet)
	if err != nil {
		return 0, false
	}
	if h.DestQP != mad.QP {
		return blockKey(BlockOfQP(h.DestQP)), true
	}
	switch m, err := mad.Parse(payload); {
	case err != nil:
		return 0, false
	case m.Kind == mad.Request || m.Kind == mad.ResolveRequest:
		return m.Service, m.Service != everyone
	case m.Kind == mad.Reject && m.RemoteID == 0: // from a dialer that gave up before any answer
		return everyone, true
	default:
		return blockKey(BlockOfID(m.RemoteID)), true
	}
}

// sort passes on those packets at port 4791 that a member has claimed, and
// receives the rest, so that this process counts or rejects what is nobody's.
func (p *Port) sort(d *link.Datagram, now clock.Time) {
	h := p.seat(d.Dst.Addr()).holder.Load()
	if h == nil { // the port is bound, and the holder about to start
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	// With no members, only a management datagram can be one to hold back.
	if len(h.members) == 0 && d.Segment != madPacketSize || len(d.Data) == 0 {
		p.received = append(p.received, *d)
		return
	}
	p.outgoing, p.scratch = p.outgoing[:0], p.scratch[:0]
	for _, packet := range d.Packets() {
		key, ok := keyOf(packet)
		claim, claimed := h.claims[key]
		switch {
		case ok && key == everyone:
			for m := range h.members {
				p.wrap(d, packet, m.home)
			}
		case ok && claim.by != nil:
			p.wrap(d, packet, claim.port)
			continue
		case ok && !claimed && ib.DestQP(packet) == mad.QP && (beaconIsLit(d.Dst.Addr(), key) || !seesEveryBeacon && now < h.settledAt):
			// Its owner is about to join, or may be, so do not reject it.
			continue
		}
		p.received = append(p.received, link.Datagram{Route: d.Route, Data: packet, Segment: len(packet)})
	}
	*p.relayed += uint64(len(p.outgoing))
	_ = p.Link.Send(p.outgoing, now) // what fails is lost, like any packet
}

func (p *Port) wrap(d *link.Datagram, packet []byte, port uint16) {
	if port == 0 {
		return
	}
	start, from := len(p.scratch), d.Src.Addr().As16()
	p.scratch = binary.BigEndian.AppendUint16(append(p.scratch, relayVersion, d.TrafficClass), d.Src.Port())
	p.scratch = append(append(p.scratch, from[:]...), packet...)
	route := link.Route{Src: d.Dst, Dst: netip.AddrPortFrom(d.Dst.Addr(), port), TrafficClass: link.ECNCapable}
	p.outgoing = append(p.outgoing, link.Datagram{Route: route, Data: p.scratch[start:], Segment: len(p.scratch) - start})
}

func (p *Port) unwrap(d *link.Datagram) {
	for _, packet := range d.Packets() {
		route := link.Route{Src: d.Src, Dst: d.Src}
		if len(packet) > relayHeaderSize && packet[0] == relayVersion {
			from := netip.AddrFrom16([16]byte(packet[4:])).Unmap().WithZone(d.Dst.Addr().Zone())
			if from.Is4() == d.Dst.Addr().Is4() {
				route.Src, route.TrafficClass = netip.AddrPortFrom(from, binary.BigEndian.Uint16(packet[2:])), packet[1]
				packet = packet[relayHeaderSize:]
			}
		}
		p.received = append(p.received, link.Datagram{Route: route, Data: packet, Segment: len(packet)})
	}
}
