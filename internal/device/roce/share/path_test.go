package share_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/weft-rdma/weft/internal/base/clock"
	"github.com/weft-rdma/weft/internal/device/roce"
	"github.com/weft-rdma/weft/internal/device/roce/share"
	"github.com/weft-rdma/weft/internal/driver"
	"github.com/weft-rdma/weft/internal/link"
	"github.com/weft-rdma/weft/internal/link/udp"
	"github.com/weft-rdma/weft/internal/wire/ib"
	"github.com/weft-rdma/weft/verbs"
)

func TestAPeerOnAnotherAddressOfTheMachineNeedsNoRelay(t *testing.T) {
	servers := starter(inProcess).startAll(t, ownAddr(t), 2)
	device, err := verbs.Open(ownAddr(t).String(), verbs.Config{})
	must(t, err)
	reach(t, domainOn(t, device), servers[1])
	if relayed := servers[0].device.Counters().Relayed; relayed != 0 {
		t.Errorf("the holder relayed %d packets", relayed)
	}
}

func TestAWeftPeerOnAnotherMachineLearnsToPassTheHolderBy(t *testing.T) {
	servers, addr := starter(inProcess).startAll(t, ownAddr(t), 2), ownAddr(t)
	sockets, err := udp.New()
	must(t, err)
	port, _, err := share.Open(sockets, []netip.Addr{addr}, only(addr), new(uint64))
	must(t, err)
	device, err := roce.OpenOn(&standardLink{port, map[netip.AddrPort]bool{}}, []netip.Addr{addr}, 4200, driver.Config{})
	must(t, err)
	e := reach(t, domainOn(t, driver.Wrap(device).(*verbs.Device)), servers[1])
	eventually(t, "ten echoes need no relay", func() bool {
		before := servers[0].device.Counters().Relayed
		for range 10 {
			wantEcho(t, e)
		}
		return before > 0 && servers[0].device.Counters().Relayed == before
	})
}

// only makes addr the one address of a port's machine.
func only(addr netip.Addr) func(netip.Addr) bool {
	return func(a netip.Addr) bool { return a == addr }
}

func TestAShortcutIsTakenOnlyWhileProbesAreAnswered(t *testing.T) {
	near, far, shortcut := ownAddr(t), ownAddr(t), share.Block(7).Port()
	standard, direct := listenUDP(t, far, ib.Port), listenUDP(t, far, shortcut)
	sockets, err := udp.New()
	must(t, err)
	port, home, err := share.Open(sockets, []netip.Addr{near}, only(near), new(uint64))
	must(t, err)
	defer port.Close()
	route := link.Route{Src: netip.AddrPortFrom(near, home.Port()), Dst: netip.AddrPortFrom(far, ib.Port), Shortcut: shortcut}
	now := clock.Now()

	read := func(conn *net.UDPConn) string {
		t.Helper()
		buffer := make([]byte, 64)
		n, err := conn.Read(buffer)
		must(t, err)
		return string(buffer[:n])
	}
	wantPath := func(conn *net.UDPConn, text string) {
		t.Helper()
		must(t, port.Send([]link.Datagram{{Route: route, Data: []byte(text), Segment: len(text)}}, now))
		if got := read(conn); got != text {
			t.Fatalf("%v got %q, want %q", conn.LocalAddr(), got, text)
		}
	}
	answer := func(nonce string) {
		for _, packet := range []string{"\xFEwf!" + nonce, "the packet after the answer"} {
			_, err := direct.WriteToUDPAddrPort([]byte(packet), route.Src)
			must(t, err)
		}
		eventually(t, "the answer is in", func() bool { return len(port.Receive(now)) > 0 })
	}

	wantPath(standard, "before any answer")
	nonce := read(direct)[4:]
	answer("12345678")
	wantPath(standard, "after a forged answer")
	answer(nonce)
	wantPath(direct, "after the answer")
	now = now.Add(4 * time.Second)
	wantPath(standard, "after silence")
	answer(read(direct)[4:])
	wantPath(direct, "after a new answer")
}

func TestAPublishedNumberIsFoundUntilItIsWithdrawn(t *testing.T) {
	name := fmt.Sprintf("weft/test/fe80::1%%7/%x", rand.Uint64())
	for _, number := range []uint32{0, 1, 63, 64, 0xABC, 0xFFF} {
		var withdraw func()
		eventually(t, "the name is free", func() bool { // a fork may have it for a moment
			var err error
			withdraw, err = share.Publish(name, 2, number)
			return err == nil
		})
		for _, guess := range []uint32{0, number, 0xFFF, 0x7C1} {
			if got, found := share.LookUp(name, 2, guess); got != number || !found {
				t.Errorf("from the guess %#x, %#x was read as %#x, %v", guess, number, got, found)
			}
		}
		if _, err := share.Publish(name, 2, number^0x41); !errors.Is(err, share.ErrLit) {
			t.Errorf("a second claim gave %v", err)
		}
		withdraw()
		eventually(t, "the number is gone", func() bool { _, found := share.LookUp(name, 2, number); return !found })
	}
}
