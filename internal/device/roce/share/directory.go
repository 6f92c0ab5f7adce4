package share

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/weft-rdma/weft/internal/base/clock"
	"github.com/weft-rdma/weft/internal/link"
	"github.com/weft-rdma/weft/internal/wire/ib"
	"github.com/weft-rdma/weft/internal/wire/mad"
)

const (
	// A service's beacons give the first block of its listener's device.
	blockDigits = 2

	// How long it is believed that this user has a block, and that it does not.
	presentTime, absentTime = time.Second, 10 * time.Millisecond
	// maxKnown bounds each table of a directory.
	maxKnown = 1 << 14
)

// A directory remembers which processes of this machine packets were for.
type directory struct {
	blocks   map[addressed]sighting
	services map[addressed]Block // only a guess for the next look
	requests map[addressed]Block // by the dialer's address and communication ID
}

// An addressed is a number that has its meaning at one address.
type addressed struct {
	addr   netip.Addr
	number uint64
}

type sighting struct {
	present bool
	until   clock.Time
}

func remember[V any](table *map[addressed]V, key addressed, value V) {
	if *table == nil || len(*table) == maxKnown {
		*table = map[addressed]V{}
	}
	(*table)[key] = value
}

func serviceName(addr netip.Addr, id uint64) string { return beaconName(addr, "service", id) }

// ClaimService asks for the connection requests to a service ID, on each address that matches.
func (p *Port) ClaimService(id uint64, matches func(netip.Addr) bool) (release func(), err error) {
	var claims []func()
	release = sync.OnceFunc(func() {
		for _, withdraw := range claims {
			withdraw()
		}
	})
	for _, s := range p.seats {
		if !matches(s.port.Addr()) {
			continue
		}
		withdraw, err := publish(serviceName(s.port.Addr(), id), blockDigits, uint32(p.home))
		if err != nil {
			if release(); errors.Is(err, errLit) {
				return nil, ErrTaken
			}
			return nil, fmt.Errorf("claim the port: %w", err)
		}
		claims = append(claims, withdraw)
	}
	return release, nil
}

// recipient returns the block that a packet to an address of this machine is for,
// or 0 if no process of this user has it. It reports whether that is certain,
// which it is not while a listener starts or ends.
func (p *Port) recipient(route *link.Route, packet []byte, now clock.Time) (block Block, certain bool) {
	var h ib.Header
	to := route.Dst.Addr()
	payload, err := h.Parse(packet)
	if err != nil {
		return 0, true
	}
	if h.DestQP != mad.QP {
		return p.ifPresent(to, BlockOfQP(h.DestQP), now), true
	}
	m, err := mad.Parse(payload)
	request := addressed{route.Src.Addr(), uint64(m.LocalID)}
	switch {
	case err != nil:
		return 0, true
	case m.Kind == mad.Request || m.Kind == mad.ResolveRequest:
		name, service := serviceName(to, m.Service), addressed{to, m.Service}
		if !beaconIsLit(name) {
			return 0, true
		}
		number, _ := lookUp(name, blockDigits, uint32(p.known.services[service]))
		if block = p.ifPresent(to, Block(number), now); block != 0 {
			remember(&p.known.services, service, block)
			remember(&p.known.requests, request, block)
		}
		return block, block != 0
	case m.Kind == mad.Reject && m.RemoteID == 0: // from a dialer that gave up before any answer
		return p.ifPresent(to, p.known.requests[request], now), true
	default:
		return p.ifPresent(to, BlockOfID(m.RemoteID), now), true
	}
}

// ifPresent returns block if a process of this user has it at addr, and otherwise 0.
func (p *Port) ifPresent(addr netip.Addr, block Block, now clock.Time) Block {
	if block.Port() == 0 {
		return 0
	}
	if slices.Contains(p.own, block) && p.seat(addr) != nil {
		return block
	}
	key := addressed{addr, uint64(block)}
	last := p.known.blocks[key]
	if now >= last.until {
		err := checkPresence(presenceName(netip.AddrPortFrom(addr, block.Port())))
		unclear := !errors.Is(err, errAbsent) && !errors.Is(err, errOtherUser)
		last.present, last.until = err == nil || last.present && unclear, now.Add(absentTime)
		if last.present {
			last.until = now.Add(presentTime)
		}
		remember(&p.known.blocks, key, last)
	}
	if !last.present {
		return 0
	}
	return block
}
