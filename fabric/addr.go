package fabric

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"unique"

	"github.com/weft-rdma/weft/internal/host/address"
	"github.com/weft-rdma/weft/verbs"
)

// An Addr names an RDM or DGRAM endpoint, or a multicast group. It has the size
// of a pointer, and can be compared and be a map key. The zero Addr names nothing.
//
// Its text is a URL. An endpoint that is reached by connections has a port, as in
// "roce://192.0.2.1:7471". One on UD has a queue pair, as in "roce://192.0.2.1?qp=17",
// or on InfiniBand "ibv://[fe80::2:c903:0:1]?qp=17&lid=3&pkey=65535&sl=1", where the
// host is a GID. A group is its IP address, as in "roce://239.1.2.3".
type Addr struct{ handle unique.Handle[location] }

type location struct {
	kind          string
	ip            netip.Addr // or GID; it has no zone, which means nothing to a peer
	qp            uint32
	port          uint16
	lid, pkey, sl uint16
}

// AddrSize is the length of an encoded [Addr].
const AddrSize = 40

const (
	addrVersion = 1
	maxKind     = 8
	maxLevel    = 15
)

func (l location) addr() Addr {
	l.ip = l.ip.Unmap().WithZone("")
	return Addr{unique.Make(l)}
}

func (a Addr) location() location {
	if a == (Addr{}) {
		return location{}
	}
	return a.handle.Value()
}

// IsValid reports whether a is not the zero Addr.
func (a Addr) IsValid() bool { return a != Addr{} }

// IP returns the IP address, or on InfiniBand the GID.
func (a Addr) IP() netip.Addr { return a.location().ip }

// ParseAddr reads the text of an Addr. As in every URL the scheme is roce by
// default, and the host loopback. For a host name, see [Endpoint.Resolve].
func ParseAddr(text string) (Addr, error) {
	base, query, _ := strings.Cut(text, "?")
	u, err := parseURL(base)
	if err != nil {
		return Addr{}, err
	}
	l := location{kind: u.Kind(), port: u.Port}
	if l.ip, err = u.IP(); err != nil {
		return Addr{}, invalid("the host of address %q is a name: look it up with Endpoint.Resolve", text)
	}
	return l.withQuery(query, text)
}

// withQuery returns the Addr of l and of the query, which is a part of text.
func (l location) withQuery(query, text string) (Addr, error) {
	err := l.parseQuery(query)
	if err == nil {
		err = l.check()
	}
	if err != nil {
		return Addr{}, invalid("address %.200q: %v", text, err)
	}
	return l.addr(), nil
}

func (l *location) parseQuery(query string) error {
	if query = strings.ToLower(strings.TrimSpace(query)); query == "" {
		return nil
	}
	seen := map[string]bool{}
	for field := range strings.SplitSeq(query, "&") {
		name, text, _ := strings.Cut(field, "=")
		name, text = strings.TrimSpace(name), strings.TrimSpace(text)
		short, bits, base := map[string]*uint16{"lid": &l.lid, "pkey": &l.pkey, "sl": &l.sl}[name], 16, 10
		if name == "qp" {
			bits = 24
		} else if short == nil {
			return fmt.Errorf("it has %.20q, and may have qp, lid, pkey and sl", name)
		}
		if seen[name] {
			return fmt.Errorf("it has %s twice", name)
		}
		seen[name] = true
		digits, isHex := strings.CutPrefix(text, "0x")
		if isHex {
			base = 16
		}
		switch value, err := strconv.ParseUint(digits, base, bits); {
		case err != nil:
			return fmt.Errorf("its %s is %.20q, and must be a number of %d bits", name, text, bits)
		case short == nil:
			l.qp = uint32(value)
		default:
			*short = uint16(value)
		}
	}
	return nil
}

func (l *location) check() error {
	switch group := l.ip.IsMulticast(); {
	case len(l.kind) > maxKind:
		return fmt.Errorf("no device has a name of over %d letters", maxKind)
	case l.sl > maxLevel || l.qp >= verbs.MulticastQP:
		return fmt.Errorf("its sl must be at most %d, and its qp below %#x", maxLevel, verbs.MulticastQP)
	case group && (l.port != 0 || l.qp != 0):
		return errors.New("a multicast group has no port or qp")
	case !group && (l.port == 0) == (l.qp == 0):
		return errors.New("it needs either a port, as in 127.0.0.1:7471, or a queue pair, as in 127.0.0.1?qp=17")
	}
	return nil
}

// String returns the text of a, or "no address" for the zero Addr.
func (a Addr) String() string {
	l := a.location()
	if !a.IsValid() {
		return "no address"
	}
	text := address.FormatHost(l.kind, l.ip)
	if l.port != 0 {
		text = address.Format(l.kind, netip.AddrPortFrom(l.ip, l.port))
	}
	separator := "?"
	for i, value := range [...]uint32{l.qp, uint32(l.lid), uint32(l.pkey), uint32(l.sl)} {
		if value != 0 {
			text += fmt.Sprintf("%s%s=%d", separator, [...]string{"qp", "lid", "pkey", "sl"}[i], value)
			separator = "&"
		}
	}
	return text
}

// MarshalText returns the text of a, which is empty for the zero Addr.
func (a Addr) MarshalText() ([]byte, error) {
	if !a.IsValid() {
		return nil, nil
	}
	return []byte(a.String()), nil
}

// UnmarshalText reads that text.
func (a *Addr) UnmarshalText(text []byte) (err error) {
	if *a = (Addr{}); len(bytes.TrimSpace(text)) > 0 {
		*a, err = ParseAddr(string(text))
	}
	return err
}

// AppendBinary appends the portable encoding of a, of [AddrSize] bytes, and never fails.
func (a Addr) AppendBinary(b []byte) ([]byte, error) {
	l, be := a.location(), binary.BigEndian
	var kind [maxKind]byte
	copy(kind[:], l.kind)
	ip := l.ip.As16()
	b = be.AppendUint32(be.AppendUint16(append(b, addrVersion, byte(l.sl)), l.port), l.qp)
	b = append(append(b, kind[:]...), ip[:]...)
	return append(be.AppendUint16(be.AppendUint16(b, l.lid), l.pkey), 0, 0, 0, 0), nil
}

// MarshalBinary returns the encoding of [Addr.AppendBinary].
func (a Addr) MarshalBinary() ([]byte, error) { return a.AppendBinary(make([]byte, 0, AddrSize)) }

// UnmarshalBinary reads that encoding.
func (a *Addr) UnmarshalBinary(b []byte) error {
	if len(b) > 0 && b[0] != addrVersion {
		return invalid("the encoded address has version %d, and this weft reads %d", b[0], addrVersion)
	}
	if len(b) != AddrSize {
		return invalid("an encoded address has %d bytes, not %d", AddrSize, len(b))
	}
	be := binary.BigEndian
	l := location{
		sl: uint16(b[1]), port: be.Uint16(b[2:]), qp: be.Uint32(b[4:]), kind: string(bytes.TrimRight(b[8:16], "\x00")),
		ip: netip.AddrFrom16([16]byte(b[16:])).Unmap(), lid: be.Uint16(b[32:]), pkey: be.Uint16(b[34:]),
	}
	if l == (location{ip: netip.IPv6Unspecified()}) {
		*a = Addr{}
		return nil
	}
	if !address.IsScheme(l.kind) {
		return invalid("the encoded address names no device")
	}
	if err := l.check(); err != nil {
		return invalid("the encoded address: %v", err)
	}
	*a = l.addr()
	return nil
}
