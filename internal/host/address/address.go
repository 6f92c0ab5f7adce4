// Package address reads and writes weft's URLs: scheme://host:port.
package address

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"unicode"
)

// DefaultScheme is the scheme of an address that has none.
const DefaultScheme = "roce"

// maxLength is well above the longest host name, 253 bytes.
const maxLength = 1024

const letters = "abcdefghijklmnopqrstuvwxyz"

// A URL is an address taken apart.
type URL struct {
	Scheme  string // in lower case; empty if none was given
	Host    string // a name or an IP address; empty means loopback
	Port    uint16
	HasPort bool
}

// Parse reads text, of which every part is optional.
func Parse(text string) (URL, error) {
	if len(text) > maxLength {
		return URL{}, fmt.Errorf("address of %d bytes is longer than the limit of %d", len(text), maxLength)
	}
	u, err := parse(strings.TrimSpace(text))
	if err != nil {
		return URL{}, fmt.Errorf("address %q: %w", text, cmp.Or(advise(strings.TrimSpace(text)), err))
	}
	return u, nil
}

func parse(rest string) (u URL, err error) {
	if scheme, after, found := strings.Cut(rest, "://"); found {
		u.Scheme, rest = strings.ToLower(scheme), strings.TrimSuffix(after, "/")
		if !IsScheme(u.Scheme) {
			return u, errors.New("the scheme must be a device's name, as in roce://host:port")
		}
	}
	u.Host = rest
	bracketed := strings.HasPrefix(rest, "[")
	switch _, notIP := netip.ParseAddr(rest); {
	case bracketed && strings.HasSuffix(rest, "]"):
		u.Host = rest[1 : len(rest)-1]
	case !bracketed && strings.Count(rest, ":") > 1 && notIP != nil:
		return u, errors.New("it has too many colons for host:port, and is not an IPv6 address")
	case notIP != nil && strings.Contains(rest, ":"):
		if err := u.splitPort(rest); err != nil {
			return u, err
		}
	}
	if host, zone, found := strings.Cut(u.Host, "%25"); found && zone != "" {
		u.Host = host + "%" + zone // RFC 6874 escapes the sign
	}
	return u, checkHost(u.Host)
}

// IsScheme reports whether name could be a device's.
func IsScheme(name string) bool { return name != "" && strings.Trim(name, letters) == "" }

func (u *URL) splitPort(text string) error {
	host, port, err := net.SplitHostPort(text)
	if err != nil {
		return errors.New("want host:port, with an IPv6 address in brackets")
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil {
		return fmt.Errorf("port %q is not a number from 0 to 65535", port)
	}
	u.Host, u.Port, u.HasPort = host, uint16(number), true
	return nil
}

func checkHost(host string) error {
	addr, err := netip.ParseAddr(host)
	if err == nil && !strings.ContainsFunc(addr.Zone(), suitsNoZone) ||
		strings.Trim(host, letters+strings.ToUpper(letters)+"0123456789-._") == "" {
		return nil
	}
	return fmt.Errorf("%q is neither an IP address nor a host name", host)
}

// suitsNoZone leaves room for the names of interfaces on Windows, such as "vEthernet (WSL)".
func suitsNoZone(r rune) bool {
	return !unicode.IsPrint(r) || r == unicode.ReplacementChar || strings.ContainsRune("[]:%/", r)
}

// Kind returns the scheme, or the default one.
func (u URL) Kind() string { return cmp.Or(u.Scheme, DefaultScheme) }

// IP returns the host's address, or an error if the host is a name.
func (u URL) IP() (netip.Addr, error) {
	if u.Host == "" {
		return home(), nil
	}
	addr, err := netip.ParseAddr(u.Host)
	return canonical(addr), err
}

// Lookup returns the addresses of the host, at least one, those of IPv4 first.
func (u URL) Lookup(ctx context.Context) ([]netip.Addr, error) {
	if addr, err := u.IP(); err == nil {
		return []netip.Addr{addr}, nil
	}
	found, err := net.DefaultResolver.LookupNetIP(ctx, "ip", u.Host)
	if err != nil {
		return nil, err
	}
	var v4, v6 []netip.Addr
	for _, addr := range found {
		if addr = canonical(addr); addr.Is4() {
			v4 = append(v4, addr)
		} else {
			v6 = append(v6, addr)
		}
	}
	return append(v4, v6...), nil
}

// canonical gives each address one spelling: IPv4 is unmapped, and only a
// link-local address has a zone, which is its interface's name.
func canonical(addr netip.Addr) netip.Addr {
	addr = addr.Unmap()
	if !addr.IsLinkLocalUnicast() {
		return addr.WithZone("")
	}
	if index, err := strconv.Atoi(addr.Zone()); err == nil {
		if ifc, err := net.InterfaceByIndex(index); err == nil {
			return addr.WithZone(ifc.Name)
		}
	}
	return addr
}

// Format returns the URL of a host and port.
func Format(scheme string, addr netip.AddrPort) string { return scheme + "://" + addr.String() }

// FormatHost returns the URL of a host.
func FormatHost(scheme string, addr netip.Addr) string {
	if addr.Is6() {
		return scheme + "://[" + addr.String() + "]"
	}
	return scheme + "://" + addr.String()
}

// String returns the whole URL, with the default scheme, and port 0 if it has none.
func (u URL) String() string {
	return u.Kind() + "://" + net.JoinHostPort(u.Host, strconv.Itoa(int(u.Port)))
}
