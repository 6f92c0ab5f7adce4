package udp

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"syscall"

	"github.com/weft-rdma/weft/internal/base/clock"
	"github.com/weft-rdma/weft/internal/host/address"
	"github.com/weft-rdma/weft/internal/link"
)

// portable needs only package net, whose reads block. So each socket has a
// goroutine, which queues what it reads.
type portable struct {
	*inbox
	sockets socketSet[*portableSocket]
	arrived chan struct{}
	alarm   *clock.Alarm
}

type portableSocket struct {
	*net.UDPConn
	addr  netip.AddrPort
	aimed bool // its multicast leaves by the interface of addr
}

// NewPortable returns a link with no sockets yet, which uses nothing particular to this system.
func NewPortable() Link {
	l := &portable{arrived: make(chan struct{}, 1), alarm: clock.NewAlarm()}
	l.inbox = newInbox(func() { clock.Notify(l.arrived) })
	return l
}

func (l *portable) Bind(addrs ...netip.AddrPort) error {
	opened, err := l.sockets.add(addrs, openPortable, func(s *portableSocket) { s.Close() })
	for _, s := range opened {
		l.watch(s.UDPConn, s.addr)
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
	s := &portableSocket{UDPConn: conn.(*net.UDPConn), addr: addr}
	// Where the system refuses the size, its default only costs speed.
	_, _ = s.SetReadBuffer(socketBuffer), s.SetWriteBuffer(socketBuffer)
	return s, nil
}

func (l *portable) Send(batch []link.Datagram, _ clock.Time) (failure error) {
	for i := range batch {
		d, sockets := &batch[i], l.sockets.all()
		at := slices.IndexFunc(sockets, func(s *portableSocket) bool { return s.addr == d.Src })
		if at < 0 {
			failure = syscall.EADDRNOTAVAIL
			continue
		}
		if d.Dst.Addr().IsMulticast() {
			if err := sockets[at].aim(); err != nil {
				failure = err
				continue
			}
		}
		for _, packet := range d.Packets() {
			if _, err := sockets[at].WriteToUDPAddrPort(packet, d.Dst); err != nil {
				failure = address.Cause(err)
			}
		}
	}
	return failure
}

func (s *portableSocket) aim() error {
	if s.aimed {
		return nil
	}
	raw, err := s.SyscallConn()
	if err != nil {
		return err
	}
	var failure error
	err = raw.Control(func(fd uintptr) { failure = aim(fd, s.addr.Addr()) })
	s.aimed = err == nil && failure == nil
	return errors.Join(err, failure)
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
	for _, s := range l.sockets.all() {
		s.Close()
	}
	l.stop()
	return nil
}
