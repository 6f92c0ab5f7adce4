package address

import (
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var errBrackets = errors.New("an IPv6 address with a port needs brackets, as in [::1]:7471")

// afterScheme finds a word and what may have been meant for ://.
var afterScheme = regexp.MustCompile(`^([a-zA-Z]+)[:;/\\]+(.+)$`)

// IsDevice reports whether name, in any letter case, is the scheme of one of weft's devices.
func IsDevice(name string) bool {
	return slices.Contains([]string{"roce", "iwarp", "shm", "ibv", "netdir"}, strings.ToLower(name))
}

// advise returns the mistake in text, which parse has refused, if it is a common one.
func advise(text string) error {
	if parts := afterScheme.FindStringSubmatch(text); parts != nil && (IsDevice(parts[1]) || strings.EqualFold(parts[1], "tcp")) {
		if u, err := parse(parts[2]); err == nil && u.Scheme != "" {
			return fmt.Errorf("it has two schemes: write only %s", u.example())
		} else if err == nil {
			return fmt.Errorf("a scheme is followed by ://, as in %s://%s", parts[1], parts[2])
		}
	}
	scheme, rest := "", text
	if i := strings.Index(text, "://"); i >= 0 {
		scheme, rest = text[:i+3], text[i+3:]
	}
	if lacksBrackets(rest) {
		return errBrackets
	}
	// The forms of scp and rsync: user@host:path.
	host, extra := rest, "path"
	if i := strings.IndexAny(host, `/\~`); i >= 0 {
		host = strings.TrimRight(host[:i], ":.")
	}
	if _, after, found := strings.Cut(host, "@"); found {
		host, extra = after, "user or path"
	}
	if u, err := parse(scheme + host); err == nil && host != "" {
		return fmt.Errorf("it takes no %s: write only %s", extra, u.example())
	}
	return nil
}

// lacksBrackets reports whether text could be an IPv6 address and a port.
func lacksBrackets(text string) bool {
	i := max(strings.LastIndex(text, ":"), 0)
	_, err := netip.ParseAddrPort("[" + text[:i] + "]" + text[i:])
	return err == nil
}

// example returns u as it is typed, with the usual port if it has none.
func (u URL) example() string {
	if !u.HasPort {
		u.Port = 7471
	}
	if u.Scheme == "" {
		return strings.TrimPrefix(u.String(), DefaultScheme+"://")
	}
	return u.String()
}

// NeedPort returns an error if u has no port.
func (u URL) NeedPort() error {
	if u.HasPort {
		return nil
	}
	typed, last := u.Host, u.Host[strings.LastIndex(u.Host, ".")+1:]
	switch port, err := strconv.ParseUint(last, 10, 16); {
	case lacksBrackets(typed):
		return fmt.Errorf("address %q has no port: %w", typed, errBrackets)
	case typed == "":
		u.Host = "127.0.0.1"
		return fmt.Errorf("the address has no port: write host:port, as in %s", u.example())
	case strings.Trim(typed, "0123456789") == "":
		u.Host, u.Port, u.HasPort = "", uint16(port), err == nil
		return fmt.Errorf("address %q is only a number: write host:port, or for loopback just a colon and the port, as in %s", typed, u.example())
	case err == nil && strings.Count(typed, ".") == 4: // as tcpdump and netstat print it
		u.Host, u.Port, u.HasPort = strings.TrimSuffix(typed, "."+last), uint16(port), true
	}
	return fmt.Errorf("address %q has no port: write host:port, as in %s", typed, u.example())
}
