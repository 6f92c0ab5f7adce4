package mad

import "net/netip"

// A Space is a set of ports.
type Space uint16

// The port spaces of connections and of datagram services.
const (
	SpaceTCP Space = 0x0106
	SpaceUDP Space = 0x0111
)

// Service returns the service ID of a port in s.
func (s Space) Service(port uint16) uint64 { return uint64(s)<<16 | uint64(port) }

// IPHeaderSize is how much of a request's private data the IP header takes.
const IPHeaderSize = 36

// WithIPHeader returns the private data of a request from src to dst.
func WithIPHeader(src netip.AddrPort, dst netip.Addr, data []byte) []byte {
	b := make([]byte, IPHeaderSize, IPHeaderSize+len(data))
	be.PutUint16(b[2:], src.Port())
	b[1] = 6 << 4
	if dst.Is4() {
		b[1] = 4 << 4
	}
	// Unlike a GID, an IPv4 address here has only zeros before it.
	copy(b[20-src.Addr().BitLen()/8:], src.Addr().AsSlice())
	copy(b[36-dst.BitLen()/8:], dst.AsSlice())
	return append(b, data...)
}

// CutIPHeader is the inverse of WithIPHeader.
func CutIPHeader(b []byte) (src netip.AddrPort, dst netip.Addr, data []byte, ok bool) {
	if len(b) < IPHeaderSize || b[0] != 0 {
		return src, dst, nil, false
	}
	var from netip.Addr
	switch b[1] >> 4 {
	case 4:
		from, dst = netip.AddrFrom4([4]byte(b[16:])), netip.AddrFrom4([4]byte(b[32:]))
	case 6:
		from, dst = netip.AddrFrom16([16]byte(b[4:])), netip.AddrFrom16([16]byte(b[20:]))
	default:
		return src, dst, nil, false
	}
	return netip.AddrPortFrom(from, be.Uint16(b[2:])), dst, b[IPHeaderSize:], true
}
