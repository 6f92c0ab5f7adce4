package address_test

import (
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/weft-rdma/weft/internal/host/address"
)

func withPort(scheme, host string, port uint16) address.URL {
	return address.URL{Scheme: scheme, Host: host, Port: port, HasPort: true}
}

var typed = map[string]address.URL{
	"":                            {},
	"shm://":                      {Scheme: "shm"},
	"node-1.example":              {Host: "node-1.example"},
	":7471":                       withPort("", "", 7471),
	"192.0.2.1:0":                 withPort("", "192.0.2.1", 0),
	"roce://192.0.2.1:65535":      withPort("roce", "192.0.2.1", 65535),
	"\t RoCE://192.0.2.1:7/ \r\n": withPort("roce", "192.0.2.1", 7),
	"iwarp://my_host:007":         withPort("iwarp", "my_host", 7),
	"::1":                         {Host: "::1"},
	"roce://[::]":                 {Scheme: "roce", Host: "::"},
	"[::1]:7471":                  withPort("", "::1", 7471),
	"fe80::1%eth0":                {Host: "fe80::1%eth0"},
	"[fe80::1%eth0]:1":            withPort("", "fe80::1%eth0", 1),
	"[fe80::1%25eth0]:1":          withPort("", "fe80::1%eth0", 1),
	"[fe80::1%Réseau (2)]:1":      withPort("", "fe80::1%Réseau (2)", 1),
	"[fe80::1%25]:1":              withPort("", "fe80::1%25", 1),
}

var mistyped = map[string]string{
	"://host":                 "scheme",
	"ro ce://host":            "scheme",
	"host:":                   "port",
	"host:http":               "port",
	"host:-1":                 "port",
	"host:65536":              "65535",
	"host:1/path":             "no path: write only host:1",
	"host:7471:/dir":          "no path: write only host:7471",
	"host:~/dir":              "no path: write only host:7471",
	"shm://[::1]:9/dir":       "no path: write only shm://[::1]:9",
	"roce:/127.0.0.1:7471":    "as in roce://127.0.0.1:7471",
	"roce:127.0.0.1:7471":     "as in roce://127.0.0.1:7471",
	"iwarp//host:1":           "as in iwarp://host:1",
	"iwarp:///[::1]:1":        "as in iwarp://[::1]:1",
	`shm:\\127.0.0.1`:         "as in shm://127.0.0.1",
	"host:host:1":             "too many colons",
	"./file":                  "neither",
	"roce://iwarp://host:1":   "two schemes",
	"me@host:/dir":            "write only host:7471",
	"host:1:2":                "too many colons",
	"1:2:3:4:5:6:7:8:7471":    "brackets",
	"[::1:7471":               "brackets",
	"[::1]7471":               "brackets",
	"two words:1":             "host name",
	"user@host:1":             "write only host:1",
	"host\x1b[2J":             `\x1b`,
	"[fe80::1%a\tb]:1":        "host name",
	"fe80::1%eth0:7471":       "brackets",
	strings.Repeat("a", 1025): "1024",
}

func TestParseReadsWhatUsersType(t *testing.T) {
	for text, want := range typed {
		if got, err := address.Parse(text); got != want || err != nil {
			t.Errorf("Parse(%q) = %+v, %v; want %+v", text, got, err, want)
		}
	}
}

func TestParseNamesTheMistake(t *testing.T) {
	for text, want := range mistyped {
		if _, err := address.Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Parse(%.40q) fails with %v, want a mention of %q", text, err, want)
		}
	}
}

func TestMissingPortIsExplained(t *testing.T) {
	for host, want := range map[string]string{
		"": "127.0.0.1:7471", "node": "node:7471", "::1:7471": "brackets", "9000": "as in :9000", "99999": "as in :7471",
		"fe80::1": "as in [fe80::1]:7471", "192.0.2.1": "as in 192.0.2.1:7471", "192.0.2.1.80": "as in 192.0.2.1:80",
	} {
		if err := (address.URL{Host: host}).NeedPort(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("for host %q the error is %v, want a mention of %q", host, err, want)
		}
	}
	if err := withPort("", "", 0).NeedPort(); err != nil {
		t.Errorf("port 0 is refused: %v", err)
	}
}

func TestLookupGivesEachAddressOneSpelling(t *testing.T) {
	for host, want := range map[string]string{
		"": "127.0.0.1", "localhost": "127.0.0.1", "::ffff:192.0.2.1": "192.0.2.1",
		"2001:DB8:0::1%eth0": "2001:db8::1", "fe80::1%eth0": "fe80::1%eth0",
	} {
		if got, err := (address.URL{Host: host}).Lookup(t.Context()); err != nil || got[0].String() != want {
			t.Errorf("host %q is %v, %v; want %s first", host, got, err, want)
		}
	}
}

func TestFormatWritesWhatParseReads(t *testing.T) {
	for _, host := range []string{"192.0.2.1", "::1", "fe80::1%eth0"} {
		addr := netip.MustParseAddr(host)
		for text, want := range map[string]address.URL{
			address.Format("roce", netip.AddrPortFrom(addr, 7)): withPort("roce", host, 7),
			address.FormatHost("shm", addr):                     {Scheme: "shm", Host: host},
		} {
			if got, err := address.Parse(text); got != want || err != nil {
				t.Errorf("Parse(%q) = %+v, %v; want %+v", text, got, err, want)
			}
		}
	}
}

func TestWildcardsMatchTheirIPVersions(t *testing.T) {
	for pair, want := range map[[2]string]bool{
		{"0.0.0.0", "192.0.2.1"}: true, {"0.0.0.0", "::1"}: false, {"::", "192.0.2.1"}: true, {"::", "::1"}: true,
		{"192.0.2.1", "192.0.2.1"}: true, {"192.0.2.1", "192.0.2.2"}: false,
	} {
		if got := address.Matches(netip.MustParseAddr(pair[0]), netip.MustParseAddr(pair[1])); got != want {
			t.Errorf("Matches(%s, %s) = %v", pair[0], pair[1], got)
		}
	}
}

func TestSelectFindsOnlyAddressesOfThisMachine(t *testing.T) {
	loopback := netip.MustParseAddr("127.0.0.1")
	if got, err := address.Select(loopback); err != nil || len(got) != 1 || got[0].Addr != loopback || got[0].MTU == 0 {
		t.Errorf("Select(loopback) = %+v, %v", got, err)
	}
	for addr, want := range map[string]string{"203.0.113.254": "no interface", "fe80::dead": "zone"} {
		if _, err := address.Select(netip.MustParseAddr(addr)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Select(%s) fails with %v, want a mention of %q", addr, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for text := range typed {
		f.Add(text)
	}
	for text := range mistyped {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		u, err := address.Parse(text)
		if err != nil {
			if strings.ContainsFunc(err.Error(), func(r rune) bool { return r < ' ' }) {
				t.Fatalf("the error %q has a control character", err)
			}
			return
		}
		want := withPort(u.Kind(), u.Host, u.Port)
		written := want.Scheme + "://" + net.JoinHostPort(strings.Replace(u.Host, "%", "%25", 1), strconv.Itoa(int(u.Port)))
		if again, err := address.Parse(written); len(written) <= 1024 && (again != want || err != nil) {
			t.Fatalf("%q is %+v, but %q is %+v, %v", text, u, written, again, err)
		}
	})
}

func TestAnInterfaceListsIPv4First(t *testing.T) {
	locals, err := address.Locals()
	if err != nil {
		t.Fatal(err)
	}
	for i := 1; i < len(locals); i++ {
		if a, b := locals[i-1], locals[i]; a.Interface == b.Interface && a.Addr.Is6() && b.Addr.Is4() {
			t.Errorf("%s lists %v before %v", a.Interface, a.Addr, b.Addr)
		}
	}
}

func TestNoPortComesAgainBeforeAllHave(t *testing.T) {
	seen := map[uint16]bool{}
	for range 28232 {
		port := address.RandomPort()
		if seen[port] || port < 32768 || port > 60999 {
			t.Fatalf("got %d after %d others", port, len(seen))
		}
		seen[port] = true
	}
}

func TestOnlyPortZeroGetsMoreThanOneTry(t *testing.T) {
	if got := slices.Collect(address.PortsToTry(7471)); !slices.Equal(got, []uint16{7471}) {
		t.Errorf("port 7471 gives %v", got)
	}
	if got := slices.Compact(slices.Sorted(address.PortsToTry(0))); len(got) != 200 || got[0] == 0 {
		t.Errorf("port 0 gives %v, want 200 different ports", got)
	}
}
