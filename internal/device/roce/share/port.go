// Package share lets any number of one user's processes use RoCE on one address.
//
// Queue-pair numbers come in blocks, and each block has a UDP port of its own.
// Binding the port claims the block, so the system takes it back from a process
// that dies. A process sends from its blocks' ports, and weft peers may send
// straight to them.
//
// Standard peers send only to port 4791. One process, the holder, binds that and
// relays what is not its own. The others, the members, tell it their blocks and
// listening ports over a TCP connection, whose end tells either side that the
// other is gone. The members of a dead holder race to replace it.
package share

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"

	"github.com/weft-rdma/weft/internal/base/clock"
	"github.com/weft-rdma/weft/internal/driver"
	"github.com/weft-rdma/weft/internal/link"
	"github.com/weft-rdma/weft/internal/link/udp"
	"github.com/weft-rdma/weft/internal/wire/ib"
)

// A Block is the top 12 bits of the queue-pair numbers, and of the communication
// IDs, that one process has. The first and the last are nobody's.
type Block uint16

const (
	// BlockSize is the number of queue pairs in a block.
	BlockSize = 1 << 12
	blocks    = 1 << 12
)

// BlockOfQP returns the block of a queue-pair number.
func BlockOfQP(number uint32) Block { return Block(number / BlockSize) }

// BlockOfID returns the block of a communication ID.
func BlockOfID(id uint32) Block { return Block(id >> 20) }

// RandomID returns a communication ID in b.
func (b Block) RandomID() uint32 { return uint32(b)<<20 | rand.Uint32N(1<<20) }

// Port returns the block's UDP port, or 0 for a block that is nobody's.
func (b Block) Port() uint16 {
	if b == 0 || b >= blocks-1 {
		return 0
	}
	return ib.FirstDirectPort + uint16(b) - 1
}

// RandomBlock returns a block that can be claimed, unless it is taken.
func RandomBlock() Block { return 1 + rand.N[Block](blocks-2) }

// A Port is one process's share of RoCE on some addresses. As a link, it makes
// every packet seem to have come to port 4791, which is also what the invariant
// CRC of a packet to a block's port covers.
type Port struct {
	udp.Link
	seats    []*seat
	home     Block // relays come to its port
	relayed  *uint64
	paths    map[netip.AddrPort]*path
	received []link.Datagram
	outgoing []link.Datagram
	probe    [1]link.Datagram
	scratch  []byte
}

// Open takes over sockets, joins or starts the sharing of each address, and
// claims a first block. Receive counts in *relayed the packets that it passes on.
func Open(sockets udp.Link, addrs []netip.Addr, relayed *uint64) (*Port, Block, error) {
	p := &Port{Link: sockets, relayed: relayed, paths: map[netip.AddrPort]*path{}}
	for _, addr := range addrs {
		s, err := takeSeat(sockets, addr)
		if err != nil {
			p.Close()
			return nil, 0, err
		}
		p.seats = append(p.seats, s)
	}
	var err error
	if p.home, err = p.ClaimBlock(); err != nil {
		p.Close()
		return nil, 0, err
	}
	return p, p.home, nil
}

// ClaimBlock claims one more block, on every address.
func (p *Port) ClaimBlock() (Block, error) {
	first := RandomBlock()
	for i := range Block(blocks) {
		block := (first + i) % blocks
		if block.Port() == 0 {
			continue
		}
		addrs := make([]netip.AddrPort, len(p.seats))
		for i, s := range p.seats {
			addrs[i] = netip.AddrPortFrom(s.addr, block.Port())
		}
		err := p.Bind(addrs...)
		if inUse(err) {
			continue
		}
		for _, s := range p.seats {
			if err == nil {
				err = s.claim(blockKey(block), block.Port(), nil)
			}
		}
		return block, err
	}
	return 0, fmt.Errorf("%w: all UDP ports from %d to %d are taken", driver.ErrLimit, ib.FirstDirectPort, ib.LastDirectPort)
}

// ClaimService asks for the connection requests to a service ID, on each address
// that matches. If another process gets it while the holder is being replaced,
// lost is called on a goroutine of its own.
func (p *Port) ClaimService(id uint64, matches func(netip.Addr) bool, lost func()) (release func(), err error) {
	var claimed []*seat
	release = func() {
		for _, s := range claimed {
			s.release(id)
		}
	}
	for _, s := range p.seats {
		if !matches(s.addr) {
			continue
		}
		if err := s.claim(id, p.home.Port(), lost); err != nil {
			release()
			return nil, err
		}
		claimed = append(claimed, s)
	}
	return release, nil
}

func (p *Port) seat(addr netip.Addr) *seat {
	for _, s := range p.seats {
		if s.addr == addr {
			return s
		}
	}
	return nil
}

func (p *Port) Send(batch []link.Datagram, now clock.Time) error {
	p.outgoing = append(p.outgoing[:0], batch...)
	for i := range batch {
		if d := &p.outgoing[i]; d.Shortcut != 0 {
			direct := netip.AddrPortFrom(d.Dst.Addr(), d.Shortcut)
			if d.Src.Addr() == d.Dst.Addr() || p.reaches(d.Src, direct, now) {
				d.Dst = direct
			}
		}
	}
	return p.Link.Send(p.outgoing, now)
}

func (p *Port) Receive(now clock.Time) []link.Datagram {
	arrived := p.Link.Receive(now)
	if len(arrived) == 0 {
		return nil
	}
	p.received = p.received[:0]
	for i := range arrived {
		d := &arrived[i]
		switch {
		case d.Dst.Addr().IsMulticast(): // each process has its own copy
			p.received = append(p.received, *d)
		case d.Dst.Port() == ib.Port:
			p.sort(d, now)
		case d.Src.Port() == ib.Port && d.Src.Addr() == d.Dst.Addr():
			p.unwrap(d)
		case !p.answerProbe(d, now):
			d.Dst = netip.AddrPortFrom(d.Dst.Addr(), ib.Port)
			p.received = append(p.received, *d)
		}
	}
	return p.received
}

// Close gives up everything. A holder waits briefly for a member to take over.
func (p *Port) Close() error {
	for _, s := range p.seats {
		s.leave()
	}
	err := p.Link.Close()
	for _, s := range p.seats {
		s.handOver()
	}
	return err
}

// ErrTaken is the error of a claim to a service that has a listener.
var ErrTaken = driver.Errorf(driver.ErrAddrInUse, "another listener has that port")

func inUse(err error) bool { return errors.Is(err, errAddrInUse) }
