package capture

import (
	"cmp"
	"encoding/binary"
	"net/netip"

	"github.com/weft-rdma/weft/internal/link"
	"github.com/weft-rdma/weft/internal/wire/ib"
)

const (
	etherTypeIPv4  = 0x0800
	etherTypeIPv6  = 0x86DD
	ipv4HeaderSize = 20
	udpHeaderSize  = 8
	protocolUDP    = 17
)

var be = binary.BigEndian

// onWire returns r with addresses as an IP header has them: of one family and
// without zones.
func onWire(r link.Route) link.Route {
	src, dst := netip.AddrFrom16(r.Src.Addr().As16()), netip.AddrFrom16(r.Dst.Addr().As16())
	if src.Is4In6() && dst.Is4In6() {
		src, dst = src.Unmap(), dst.Unmap()
	}
	r.Src, r.Dst = netip.AddrPortFrom(src, r.Src.Port()), netip.AddrPortFrom(dst, r.Dst.Port())
	return r
}

// A framer rebuilds the headers that a socket hides.
type framer struct {
	icrc   ib.ICRC
	buffer []byte
}

// frame returns an Ethernet frame that is valid until the next call. The route
// is one that onWire returned.
func (f *framer) frame(r link.Route, packet []byte) []byte {
	ip, addresses := f.start(r, protocolUDP, udpHeaderSize+len(packet))
	if r.Src.Addr().Is4() {
		f.identify(ip, r, packet)
	}
	f.buffer = appendUDP(f.buffer, r, addresses, packet)
	return f.buffer
}

// start begins a frame whose IP packet carries size bytes, and returns its IP header and the addresses in that.
func (f *framer) start(r link.Route, protocol byte, size int) (ip, addresses []byte) {
	src, dst := r.Src.Addr(), r.Dst.Addr()
	var header [ib.GRHSize]byte
	ib.GRH{Src: src, Dst: dst, TrafficClass: r.TrafficClass}.Put(&header, size-udpHeaderSize)
	b := appendMAC(appendMAC(f.buffer[:0], dst), src)
	if src.Is4() {
		f.buffer = append(be.AppendUint16(b, etherTypeIPv4), header[ib.GRHSize-ipv4HeaderSize:]...)
		ip = f.buffer[len(b)+2:]
		ip[9] = protocol
		sealIPv4(ip)
	} else {
		f.buffer = append(be.AppendUint16(b, etherTypeIPv6), header[:]...)
		ip = f.buffer[len(b)+2:]
		ip[6] = protocol
	}
	return ip, ip[len(ip)-2*src.BitLen()/8:]
}

// identify gives an IPv4 header the identification and flag that packet's ICRC covers.
func (f *framer) identify(ip []byte, r link.Route, packet []byte) {
	if len(packet) < ib.BTHSize+ib.ICRCSize {
		return
	}
	f.icrc.Reset(r.Src, r.Dst, len(packet))
	id, dontFragment, ok := f.icrc.Solve(packet)
	if !ok {
		return
	}
	be.PutUint16(ip[4:], id)
	if !dontFragment {
		ip[6] = 0
	}
	sealIPv4(ip)
}

func sealIPv4(ip []byte) {
	be.PutUint16(ip[10:], 0)
	be.PutUint16(ip[10:], checksum(sum(ip)))
}

// appendMAC appends a locally administered address made from the end of addr.
func appendMAC(b []byte, addr netip.Addr) []byte {
	ip := addr.As16()
	return append(append(b, 0x02, 0), ip[12:]...)
}

func appendUDP(b []byte, r link.Route, addresses, payload []byte) []byte {
	start, size := len(b), uint64(udpHeaderSize+len(payload))
	b = be.AppendUint64(b, uint64(r.Src.Port())<<48|uint64(r.Dst.Port())<<32|size<<16)
	b = append(b, payload...)
	total := sum(addresses) + protocolUDP + size + sum(b[start:])
	be.PutUint16(b[start+6:], cmp.Or(checksum(total), 0xFFFF)) // 0 would mean none (RFC 768)
	return b
}

// sum adds b up for checksum, 32 bits at a time (RFC 1071).
func sum(b []byte) (total uint64) {
	for ; len(b) >= 4; b = b[4:] {
		total += uint64(be.Uint32(b))
	}
	var tail [4]byte
	copy(tail[:], b)
	return total + uint64(be.Uint32(tail[:]))
}

func checksum(total uint64) uint16 {
	for total > 0xFFFF {
		total = total&0xFFFF + total>>16
	}
	return ^uint16(total)
}
