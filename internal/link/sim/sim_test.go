package sim_test

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weft-rdma/weft/internal/base/clock"
	"github.com/weft-rdma/weft/internal/link"
	"github.com/weft-rdma/weft/internal/link/sim"
)

var (
	hostA  = netip.MustParseAddr("192.0.2.1")
	hostB  = netip.MustParseAddr("192.0.2.2")
	hostB6 = netip.MustParseAddr("2001:db8::2")
)

// A pair is a network with hosts A and B.
type pair struct {
	*testing.T
	network *sim.Network
	a, b    *sim.Link
}

func withPair(t *testing.T, c sim.Config, test func(pair)) {
	synctest.Test(t, func(t *testing.T) {
		p := pair{T: t, network: sim.New(c)}
		p.a, p.b = p.attach(hostA), p.attach(hostB, hostB6)
		test(p)
	})
}

func (p pair) attach(addrs ...netip.Addr) *sim.Link {
	p.Helper()
	l, err := p.network.Attach(addrs...)
	if err != nil {
		p.Fatal(err)
	}
	return l
}

func route(to netip.Addr) link.Route {
	return link.Route{Src: netip.AddrPortFrom(hostA, 1), Dst: netip.AddrPortFrom(to, 2), TrafficClass: link.ECNCapable}
}

// send sends each letter from A as a packet, and then reuses the memory.
func (p pair) send(to netip.Addr, letters string) {
	data := []byte(letters)
	if err := p.a.Send([]link.Datagram{{Route: route(to), Data: data, Segment: 1}}, clock.Now()); err != nil {
		p.Error(err)
	}
	clear(data)
}

// expect lets all that is on its way arrive, and checks that l gets one packet for each letter.
func (p pair) expect(l *sim.Link, letters string) []link.Datagram {
	p.Helper()
	time.Sleep(time.Second)
	batch := l.Receive(clock.Now())
	var got []string
	for _, d := range batch {
		got = append(got, string(d.Data[:d.Segment]))
	}
	if !slices.Equal(got, strings.Split(letters, "")) {
		p.Fatalf("received %q, want %q", got, letters)
	}
	return batch
}

func (p pair) expectSleep(limit time.Duration, listen bool, want time.Duration) {
	p.Helper()
	start := clock.Now()
	p.b.Sleep(start.Add(limit), listen)
	if slept := clock.Now().Sub(start); slept != want {
		p.Errorf("slept %v, want %v", slept, want)
	}
}

func TestPacketsGoInOrderToTheirAddress(t *testing.T) {
	withPair(t, sim.Config{}, func(p pair) {
		p.send(hostB, "ab")
		p.send(hostA, "s")
		p.send(netip.MustParseAddr("192.0.2.3"), "x")
		p.send(hostB6.WithZone("eth0"), "c")
		p.expect(p.a, "s")
		if got := p.expect(p.b, "abc")[0].Route; got != route(hostB) {
			p.Errorf("the route became %+v", got)
		}
	})
}

func TestAPacketArrivesAfterTheDelayAndWakesItsListener(t *testing.T) {
	for configured, delay := range map[time.Duration]time.Duration{0: 5 * time.Microsecond, time.Second: time.Second} {
		withPair(t, sim.Config{Delay: configured}, func(p pair) {
			time.AfterFunc(time.Minute, func() { p.send(hostB, "a") })
			p.expectSleep(time.Hour, true, time.Minute+delay)
			if early, due := len(p.b.Receive(clock.Now()-1)), len(p.b.Receive(clock.Now())); early != 0 || due != 1 {
				p.Errorf("%d packets came early and %d on time", early, due)
			}
		})
	}
}

func TestSleepHeedsPacketsOnlyWhenListening(t *testing.T) {
	withPair(t, sim.Config{Delay: time.Minute}, func(p pair) {
		p.send(hostB, "a")
		p.expectSleep(time.Second, true, time.Second)
		p.expectSleep(time.Hour, false, time.Hour)
		p.expectSleep(time.Hour, true, 0)
	})
}

func TestWakeEndsOneSleep(t *testing.T) {
	withPair(t, sim.Config{}, func(p pair) {
		p.b.Wake()
		p.expectSleep(time.Hour, true, 0)
		time.AfterFunc(time.Second, p.b.Wake)
		p.expectSleep(time.Hour, false, time.Second)
		p.expectSleep(time.Hour, true, time.Hour)
	})
}

func TestIPPacketsAboveTheMTUAreDropped(t *testing.T) {
	for configured, mtu := range map[int]int{0: 4200, 1500: 1500} {
		withPair(t, sim.Config{MTU: configured}, func(p pair) {
			for to, fits := range map[netip.Addr]int{hostB: mtu - 28, hostB6: mtu - 48} {
				err := p.a.Send([]link.Datagram{{Route: route(to), Data: make([]byte, 2*fits+1), Segment: fits + 1}}, clock.Now())
				time.Sleep(time.Second)
				if got := p.b.Receive(clock.Now()); err == nil || len(got) != 1 || len(got[0].Data) != fits || p.a.MTU() != mtu {
					p.Errorf("MTU %d to %v: %d packets arrived, with error %v", p.a.MTU(), to, len(got), err)
				}
			}
		})
	}
}

func TestAFullQueueDropsTheNewest(t *testing.T) {
	withPair(t, sim.Config{}, func(p pair) {
		for range 4096 {
			p.send(hostB, "a")
		}
		p.send(hostB, "x")
		p.expect(p.b, strings.Repeat("a", 4096))
		p.send(hostB, "b")
		p.expect(p.b, "b")
	})
}

func TestAnAddressBelongsToOneLinkAtATime(t *testing.T) {
	withPair(t, sim.Config{}, func(p pair) {
		free := netip.MustParseAddr("192.0.2.3")
		for _, addrs := range [][]netip.Addr{nil, {{}}, {free, hostB}, {netip.AddrFrom16(hostB.As16())}} {
			if _, err := p.network.Attach(addrs...); err == nil {
				p.Errorf("attached %v", addrs)
			}
		}
		p.send(hostB, "x")
		if err := p.b.Close(); err != nil {
			p.Fatal(err)
		}
		next := p.attach(free, hostB)
		if !errors.Is(p.b.Close(), net.ErrClosed) || !errors.Is(p.b.Send(nil, clock.Now()), net.ErrClosed) {
			p.Error("a closed link does not say so")
		}
		p.send(hostB, "a")
		p.expect(next, "a")
		p.expect(p.b, "")
		if !slices.Equal(next.Addrs(), []netip.Addr{free, hostB}) || next.Traits() != (link.Traits{NumbersSegments: true, Virtual: true}) {
			p.Errorf("addresses %v, traits %+v", next.Addrs(), next.Traits())
		}
	})
}

func TestAFilterChangesDropsInjectsAndKeeps(t *testing.T) {
	withPair(t, sim.Config{}, func(p pair) {
		var kept [][]byte
		p.network.SetFilter(func(packet *sim.Packet) bool {
			kept = append(kept, packet.Data)
			switch packet.Data[0] {
			case 'e':
				packet.TrafficClass |= link.ECNCongested
			case 'i':
				p.network.Inject(sim.Packet{Route: packet.Route, Data: []byte("x")})
			}
			return packet.Data[0] != 'x'
		})
		p.send(hostB, "exi")
		first := p.expect(p.b, "exi")[0]
		clear(first.Data)
		if seen := string(slices.Concat(kept...)); first.TrafficClass != link.ECNCongested || seen != "exi" {
			p.Errorf("the traffic class is %#b, and the filter kept %q", first.TrafficClass, seen)
		}
		p.send(hostB, "x")
		p.expect(p.b, "")
		p.network.SetFilter(nil)
		p.send(hostB, "x")
		p.expect(p.b, "x")
	})
}
