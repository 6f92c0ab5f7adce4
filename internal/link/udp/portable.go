package udp

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"

	"github.com/weft-rdma/weft/internal/address"
	"github.com/weft-rdma/weft/internal/clock"
	"github.com/weft-rdma/weft/internal/link"
)

const (
	// maxPacket holds the largest RoCE packet with a relay's header. A longer
	// one is cut short, and so found malformed.
	maxPacket = 4352
	// backlog is how many packets the readers take from the system ahead of Receive.
	backlog      = 256
	receiveBatch = 32
)

// portable needs only package net, whose reads block. So each socket has a
// goroutine, which queues what it reads.
type portable struct {
	sockets  socketSet[*portableSocket]
	arrivals chan link.Datagram
	spare    chan []byte
	arrived  chan struct{}
	closing  chan struct{}
	readers  sync.WaitGroup
	alarm    *clock.Alarm
	lent     []link.Datagram // what the last Receive took
	returned []link.Datagram // a copy of that, which the caller may change
}

type portableSocket struct {
	*net.UDPConn
	addr netip.AddrPort
}

// NewPortable returns a link with no sockets yet, which uses nothing particular to this system.
func NewPortable() Link {
	return &portable{
		arrivals: make(chan link.Datagram, backlog),
		spare:    make(chan []byte, backlog+receiveBatch),
		arrived:  make(chan struct{}, 1),
		closing:  make(chan struct{}),
		alarm:    clock.NewAlarm(),
	}
}

func (l *portable) Bind(addrs ...netip.AddrPort) error {
	opened, err := l.sockets.add(addrs, openPortable, func(s *portableSocket) { s.Close() })
	for _, s := range opened {
		l.readers.Go(func() { l.read(s) })
	}
	return err
}

func openPortable(addr netip.AddrPort) (*portableSocket, error) {
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		var failure error
		err := raw.Control(func(fd uintptr) { failure = prepare(fd, addr.Addr().Is4()) })
		return errors.Join(err, failure)
	}}
	conn, err := config.ListenPacket(context.Background(), "udp", addr.String())
	if err != nil {
		return nil, fmt.Errorf("UDP %v: %w", addr, address.Cause(err))
	}
	s := &portableSocket{conn.(*net.UDPConn), addr}
	// Where the system refuses the size, its default only costs speed.
	_, _ = s.SetReadBuffer(socketBuffer), s.SetWriteBuffer(socketBuffer)
	return s, nil
}

func (l *portable) read(s *portableSocket) {
	for {
		var buffer []byte
		select {
		case buffer = <-l.spare:
		default:
			buffer = make([]byte, maxPacket)
		}
		n, from, err := s.ReadFromUDPAddrPort(buffer)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // it concerns one packet, such as one too long
			continue
		}
		from = netip.AddrPortFrom(from.Addr().Unmap().WithZone(s.addr.Addr().Zone()), from.Port())
		select {
		case l.arrivals <- link.Datagram{Route: link.Route{Src: from, Dst: s.addr}, Data: buffer[:n], Segment: n}:
			clock.Notify(l.arrived)
		case <-l.closing:
			return
		}
	}
}

func (l *portable) Receive(clock.Time) []link.Datagram {
	for _, d := range l.lent {
		select {
		case l.spare <- d.Data[:maxPacket]:
		default:
		}
	}
	l.lent, l.returned = l.lent[:0], l.returned[:0]
	for range min(len(l.arrivals), receiveBatch) {
		l.lent = append(l.lent, <-l.arrivals)
	}
	l.returned = append(l.returned, l.lent...)
	return l.returned
}

func (l *portable) Send(batch []link.Datagram, _ clock.Time) (failure error) {
	for i := range batch {
		d, sockets := &batch[i], l.sockets.all()
		at := slices.IndexFunc(sockets, func(s *portableSocket) bool { return s.addr == d.Src })
		if at < 0 {
			failure = syscall.EADDRNOTAVAIL
			continue
		}
		for _, packet := range d.Packets() {
			if _, err := sockets[at].WriteToUDPAddrPort(packet, d.Dst); err != nil {
				failure = address.Cause(err)
			}
		}
	}
	return failure
}

func (l *portable) Sleep(until clock.Time, listen bool) {
	switch {
	case !listen:
		l.alarm.Sleep(until, nil)
	case len(l.arrivals) == 0:
		l.alarm.Sleep(until, l.arrived)
	}
}

func (l *portable) Wake()                { l.alarm.Wake() }
func (l *portable) Deadline() clock.Time { return clock.Never }
func (l *portable) FastPaths() []string  { return nil }

func (l *portable) Traits() (traits link.Traits) {
	if sockets := l.sockets.all(); len(sockets) > 0 {
		if raw, err := sockets[0].SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { traits.Room = roomOf(fd) }) // if it is closed, nothing is known
		}
	}
	return traits
}

func (l *portable) Close() error {
	close(l.closing)
	for _, s := range l.sockets.all() {
		s.Close()
	}
	l.readers.Wait()
	return nil
}
