package sdp

import (
	"cmp"
	"fmt"
	"net/netip"
	"strings"

	"github.com/weft-rdma/weft/internal/host/address"
	"github.com/weft-rdma/weft/verbs"
)

// An Addr is the address of one end of a connection. It can be compared.
type Addr struct {
	Scheme   string // the kind of device
	AddrPort netip.AddrPort
}

// Network returns the scheme.
func (a Addr) Network() string { return a.Scheme }

// String returns host:port, as programs that were written for TCP expect.
func (a Addr) String() string { return a.AddrPort.String() }

// URL returns the address as [Dial] takes it.
func (a Addr) URL() string { return address.Format(a.Scheme, a.AddrPort) }

// addrOf reads a URL that package verbs wrote.
func addrOf(url string) Addr {
	scheme, rest, _ := strings.Cut(url, "://")
	addrPort, _ := netip.ParseAddrPort(rest)
	return Addr{scheme, addrPort}
}

// parse reads a URL that a user wrote. If it has no scheme it gets the given one, or else that of the device.
func (c *Config) parse(url, scheme string) (address.URL, error) {
	u, err := address.Parse(url)
	if err == nil {
		err = u.NeedPort()
	}
	if err != nil {
		return u, fmt.Errorf("%w: %w", verbs.ErrInvalid, err)
	}
	u.Scheme = cmp.Or(u.Scheme, strings.ToLower(strings.TrimSpace(scheme)))
	if u.Scheme == "" && c.Device != nil {
		u.Scheme = c.Device.Attributes().Kind
	}
	return u, nil
}
