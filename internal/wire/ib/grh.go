package ib

import "net/netip"

// GRHSize is the size of the network header that starts each UD receive buffer.
const GRHSize = 40

const protocolUDP = 17

// A GRH is that header: the IPv6 header, or 20 zero bytes and the IPv4 header.
type GRH struct {
	Src, Dst     netip.Addr
	TrafficClass uint8
}

// Put writes the header of a packet of size bytes, from BTH to ICRC. A socket
// does not tell the hop limit, so it is the usual 64.
func (g GRH) Put(b *[GRHSize]byte, size int) {
	const hopLimit = 64
	class, udpSize := uint64(g.TrafficClass), uint64(8+size)
	if !g.Src.Is4() {
		be.PutUint64(b[:], 6<<60|class<<52|udpSize<<16|protocolUDP<<8|hopLimit)
		*(*[16]byte)(b[8:]), *(*[16]byte)(b[24:]) = g.Src.As16(), g.Dst.As16()
		return
	}
	clear(b[:])
	ip := b[20:]
	be.PutUint64(ip, 0x45<<56|class<<48|(20+udpSize)<<32|0x4000)
	ip[8], ip[9] = hopLimit, protocolUDP
	*(*[4]byte)(ip[12:]), *(*[4]byte)(ip[16:]) = g.Src.As4(), g.Dst.As4()
	be.PutUint16(ip[10:], ^onesSum(ip))
}

// ParseGRH reads the header at the start of b. Adapters leave the 20 bytes
// before an IPv4 header undefined, so a valid checksum decides the version.
func ParseGRH(b []byte) (g GRH, ok bool) {
	if len(b) < GRHSize {
		return g, false
	}
	if ip := b[20:GRHSize]; ip[0] == 0x45 && (b[0]>>4 != 6 || onesSum(ip) == 0xFFFF) {
		return GRH{netip.AddrFrom4([4]byte(ip[12:])), netip.AddrFrom4([4]byte(ip[16:])), ip[1]}, true
	}
	g = GRH{netip.AddrFrom16([16]byte(b[8:])), netip.AddrFrom16([16]byte(b[24:])), uint8(be.Uint16(b) >> 4)}
	return g, b[0]>>4 == 6
}

func onesSum(header []byte) uint16 {
	var sum uint32
	for i := 0; i < len(header); i += 2 {
		sum += uint32(be.Uint16(header[i:]))
	}
	sum = sum&0xFFFF + sum>>16
	return uint16(sum + sum>>16)
}
