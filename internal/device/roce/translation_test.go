package roce_test

import (
	"errors"
	"net/netip"
	"strings"
	"testing"

	"github.com/weft-rdma/weft/internal/link/sim"
	"github.com/weft-rdma/weft/internal/test/testnet"
	"github.com/weft-rdma/weft/verbs"
)

func TestADialAcrossAddressTranslationSaysWhyItFails(t *testing.T) {
	testnet.Simulated.Run(t, func(t *testing.T, n *testnet.Net) {
		a, b := newNode(t, n.Open(), 8), newNode(t, n.Open(), 8)
		inside, outside := testnet.Addr(a.Device), netip.MustParseAddr("10.200.0.1")
		n.Wire.SetFilter(func(p *sim.Packet) bool {
			if p.Src.Addr() == inside {
				p.Src = netip.AddrPortFrom(outside, p.Src.Port())
			} else if p.Dst.Addr() == outside {
				p.Dst = netip.AddrPortFrom(inside, p.Dst.Port())
			}
			return true
		})
		conn, err := a.newQP(verbs.RC).Connect(t.Context(), b.listen(verbs.ListenConfig{}).URL(), verbs.ConnConfig{})
		must(t, err)
		if err := conn.Wait(t.Context()); !errors.Is(err, verbs.ErrUnreachable) || !strings.Contains(err.Error(), "address translation") {
			t.Errorf("the dial ended with %v", err)
		}
		if b.Counters().DropBadCRC == 0 {
			t.Errorf("the listener counted no bad CRC: %+v", b.Counters())
		}
	})
}
