package sim_test

import (
	"net/netip"
	"testing"
	"time"

	"github.com/weft-rdma/weft/internal/base/clock"
	"github.com/weft-rdma/weft/internal/link"
	"github.com/weft-rdma/weft/internal/link/sim"
)

var hostC = netip.MustParseAddr("192.0.2.3")

// Each letter is an IP packet of 29 bytes, which takes a millisecond at this rate.
const letterRate = 29 * 8 * 1000

func (p pair) portC(c sim.Config) *sim.Port {
	port, err := p.network.NewPort(hostC)
	if err != nil {
		p.Fatal(err)
	}
	port.Configure(c)
	return port
}

func TestAQueueMarksAndThenDropsAsItFills(t *testing.T) {
	withPair(t, sim.Config{}, func(p pair) {
		port := p.portC(sim.Config{Bandwidth: letterRate, Queue: 4 * 29, MarkAbove: 29})
		c := port.PowerOn()
		p.send(hostC, "abcdxx")
		for i, d := range p.expect(c, "abcd") {
			if marked := d.TrafficClass == link.ECNCongested; marked != (i >= 2) {
				p.Errorf("packet %d is marked: %v", i, marked)
			}
		}
		if got := port.Counters(); got != (sim.Counters{Marked: 2, DropQueueFull: 2}) {
			p.Errorf("the port counts %+v", got)
		}
	})
}

func TestPacketsQueueInTheOrderThatTheyReachTheSwitch(t *testing.T) {
	withPair(t, sim.Config{}, func(p pair) {
		near := p.a
		p.a = p.portC(sim.Config{Delay: time.Millisecond}).PowerOn()
		p.send(hostB, "b")
		p.a = near
		p.send(hostB, "a")
		p.expect(p.b, "ab")
	})
}

func TestAHostThatDiesSendsOnlyWhatHasLeft(t *testing.T) {
	withPair(t, sim.Config{}, func(p pair) {
		port := p.portC(sim.Config{Bandwidth: letterRate, Delay: 100 * time.Millisecond})
		p.a = port.PowerOn()
		p.send(hostB, "abxx")
		time.Sleep(2500 * time.Microsecond)
		port.PowerOff()
		p.send(hostB, "x")
		p.expect(p.b, "ab")
	})
}

func TestARestartedHostGetsOnlyWhatIsStillOnItsWay(t *testing.T) {
	withPair(t, sim.Config{}, func(p pair) {
		port := p.portC(sim.Config{Bandwidth: letterRate})
		old := port.PowerOn()
		p.send(hostC, "xab")
		time.Sleep(1500 * time.Microsecond)
		next := port.PowerOn()
		p.expect(old, "")
		if err := old.Close(); err != nil || !old.Traits().Dead {
			p.Errorf("the old link has %+v, and closes with %v", old.Traits(), err)
		}
		p.expect(next, "ab")
		start := clock.Now()
		p.send(hostC, "c")
		if next.Sleep(clock.Never, true); clock.Now().Sub(start) != 1005*time.Microsecond {
			p.Errorf("a packet took %v", clock.Now().Sub(start))
		}
	})
}
