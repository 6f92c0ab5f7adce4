package share_test

import (
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weft-rdma/weft/fabric"
	"github.com/weft-rdma/weft/internal/device/roce/share"
	"github.com/weft-rdma/weft/internal/wire/ib"
	"github.com/weft-rdma/weft/verbs"
)

func TestAStandardPeerReachesEveryListener(t *testing.T) {
	eachStarter(t, func(t *testing.T, addr netip.Addr, start starter) {
		servers, peer := start.startAll(t, addr, 3), standardPeer(t)
		for _, s := range servers {
			reach(t, peer, s)
		}
		if _, err := peer.Dial(t.Context(), urlOf(addr, 99), fabric.Config{}); !errors.Is(err, fabric.ErrNoListener) {
			t.Errorf("a dial to nobody's port gave %v", err)
		}
		if holder := servers[0].device; holder != nil && holder.Counters().Relayed == 0 {
			t.Error("the holder relayed nothing")
		}
	})
}

func TestAPortHasOneListenerUntilThatEnds(t *testing.T) {
	eachStarter(t, func(t *testing.T, addr netip.Addr, start starter) {
		servers := start.startAll(t, addr, 3)
		for _, s := range servers {
			if _, err := start(t, s.url); err == nil || !strings.Contains(err.Error(), "another listener has that port") {
				t.Fatalf("a second listener at %s gave %v", s.url, err)
			}
		}
		peer := standardPeer(t)
		for _, i := range []int{1, 0} { // a member, then the holder
			servers[i].stop()
			eventually(t, "the port is free", func() bool { _, err := start(t, servers[i].url); return err == nil })
			reach(t, peer, servers[i])
		}
	})
}

func TestTheOthersGoOnWhenTheHolderEnds(t *testing.T) {
	eachStarter(t, func(t *testing.T, addr netip.Addr, start starter) {
		servers, peer := start.startAll(t, addr, 4), standardPeer(t)
		var connections []*fabric.Endpoint
		for _, s := range servers {
			connections = append(connections, reach(t, peer, s))
		}
		for ended := range len(servers) - 1 {
			must(t, connections[ended].Close())
			servers[ended].stop()
			for i := ended + 1; i < len(servers); i++ {
				wantEcho(t, connections[i])
				must(t, reach(t, peer, servers[i]).Close())
			}
		}
	})
}

func TestDevicesComeAndGoAroundOneThatStays(t *testing.T) {
	addr := ownAddr(t)
	servers, peer := starter(inProcess).startAll(t, addr, 2), standardPeer(t)
	var visitors sync.WaitGroup
	defer visitors.Wait()
	for i := range uint16(4) {
		visitors.Go(func() {
			for visit := range uint16(15) {
				s, err := serve(urlOf(addr, 100*(i+1)+visit))
				if err != nil {
					t.Error(err)
					return
				}
				s.stop()
			}
		})
	}
	servers[0].stop()
	for range 10 {
		reach(t, peer, servers[1])
	}
}

func TestAStrangerOnThePortIsExplained(t *testing.T) {
	for name, c := range map[string]struct {
		udp, tcp bool
		words    []string
	}{
		"UDP":  {true, false, []string{"UDP port 4791", "other than weft", "rdma link delete", "another address"}},
		"both": {true, true, []string{"UDP port 4791", "other than weft"}},
		"TCP":  {false, true, []string{"TCP", "4791", "share RoCE"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			addr := ownAddr(t)
			if c.udp {
				listenUDP(t, addr, ib.Port)
			}
			if c.tcp {
				serveBanner(t, netip.AddrPortFrom(addr, ib.Port), "220 another program is here\r\n")
			}
			_, err := inProcess(t, urlOf(addr, 1))
			for _, word := range c.words {
				if err == nil || !strings.Contains(err.Error(), word) {
					t.Fatalf("the error %q does not say %q", err, word)
				}
			}
			if checked := share.Check(addr); c.udp && (!errors.Is(err, verbs.ErrAddrInUse) || !errors.Is(checked, verbs.ErrAddrInUse)) {
				t.Errorf("Open gave %v, and Check %v", err, checked)
			}
		})
	}
}

func TestAHolderOfAnotherVersionIsExplained(t *testing.T) {
	for _, version := range []string{"1", "3"} {
		addr := ownAddr(t)
		listenUDP(t, addr, ib.Port)
		serveBanner(t, netip.AddrPortFrom(addr, ib.Port), "weft share "+version+"\n\x04")
		_, err := inProcess(t, urlOf(addr, 1))
		if !errors.Is(err, verbs.ErrAddrInUse) || !strings.Contains(err.Error(), "version "+version) || !strings.Contains(err.Error(), "version 2") {
			t.Errorf("the error is %v", err)
		}
	}
}

func serveBanner(t *testing.T, addr netip.AddrPort, banner string) {
	l, err := net.Listen("tcp", addr.String())
	must(t, err)
	t.Cleanup(func() { l.Close() })
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			_, _ = io.ReadFull(conn, make([]byte, len("weft share 1\n"))) // unread, it would make Close a reset
			_, _ = io.WriteString(conn, banner)
			conn.Close()
		}
	}()
}

func TestJunkOnTCPIsCutOff(t *testing.T) {
	addr := ownAddr(t)
	servers := starter(inProcess).startAll(t, addr, 2)
	const greeting = "weft share 2\n"
	for _, c := range []struct {
		from         netip.Addr
		junk, answer string
	}{
		{addr, "GET / HTTP/1.1\r\n\r\n", ""},
		{addr, "we", ""},
		{addr, "weft share 1\n", greeting + "\x04"},
		{ownAddr(t), greeting, ""},
	} {
		conn, err := new(net.Dialer).DialTCP(t.Context(), "tcp", netip.AddrPortFrom(c.from, 0), netip.AddrPortFrom(addr, ib.Port))
		must(t, err)
		must(t, conn.SetDeadline(time.Now().Add(patience)))
		_, _ = io.WriteString(conn, c.junk) // the holder may have hung up already
		_ = conn.CloseWrite()
		if answer, err := io.ReadAll(conn); string(answer) != c.answer || errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("%q was answered with %q and %v", c.junk, answer, err)
		}
		conn.Close()
	}
	reach(t, standardPeer(t), servers[1])
}

func TestJunkOnUDPIsCountedAndNotRelayed(t *testing.T) {
	addr := ownAddr(t)
	servers, sender := starter(inProcess).startAll(t, addr, 2), listenUDP(t, ownAddr(t), 0)
	holder, random := servers[0].device, rand.NewChaCha8([32]byte{})
	for size := range 100 {
		junk := make([]byte, size)
		_, _ = random.Read(junk)
		_, err := sender.WriteToUDPAddrPort(junk, netip.AddrPortFrom(addr, ib.Port))
		must(t, err)
	}
	reach(t, standardPeer(t), servers[0])
	if got, member := holder.Counters(), servers[1].device.Counters(); got.DropMalformed != 100 || got.Relayed+member.PacketsReceived > 0 {
		t.Errorf("of 100 packets, %d were dropped and %d relayed", got.DropMalformed, got.Relayed)
	}
}

func TestCheckTakesNoOtherWeftForAStranger(t *testing.T) {
	addr := ownAddr(t)
	var visitors sync.WaitGroup
	defer visitors.Wait()
	visitors.Go(func() {
		for range 30 {
			s, err := serve(urlOf(addr, 1))
			if err != nil {
				t.Error(err)
				return
			}
			s.stop()
		}
	})
	for range 3 {
		visitors.Go(func() {
			for range 200 {
				if err := share.Check(addr); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
}
