package udp

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"

	"github.com/weft-rdma/weft/internal/base/clock"
	"github.com/weft-rdma/weft/internal/host/address"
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

// An inbox reads sockets of package net, each on a goroutine, and queues their packets.
type inbox struct {
	notify   func() // called after each arrival
	arrivals chan link.Datagram
	spare    chan []byte
	closing  chan struct{}
	readers  sync.WaitGroup
	lent     []link.Datagram // what the last Receive took
	returned []link.Datagram // a copy of that, which the caller may change
}

func newInbox(notify func()) *inbox {
	return &inbox{
		notify:   notify,
		arrivals: make(chan link.Datagram, backlog),
		spare:    make(chan []byte, backlog+receiveBatch),
		closing:  make(chan struct{}),
	}
}

// watch reads conn, which is bound to addr, until that is closed.
func (b *inbox) watch(conn *net.UDPConn, addr netip.AddrPort) {
	b.readers.Go(func() { b.read(conn, addr) })
}

func (b *inbox) read(conn *net.UDPConn, addr netip.AddrPort) {
	for {
		var buffer []byte
		select {
		case buffer = <-b.spare:
		default:
			buffer = make([]byte, maxPacket)
		}
		n, from, err := conn.ReadFromUDPAddrPort(buffer)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // it concerns one packet, such as one too long
			continue
		}
		from = netip.AddrPortFrom(from.Addr().Unmap().WithZone(addr.Addr().Zone()), from.Port())
		select {
		case b.arrivals <- link.Datagram{Route: link.Route{Src: from, Dst: addr}, Data: buffer[:n], Segment: n}:
			b.notify()
		case <-b.closing:
			return
		}
	}
}

func (b *inbox) Receive(clock.Time) []link.Datagram {
	for _, d := range b.lent {
		select {
		case b.spare <- d.Data[:maxPacket]:
		default:
		}
	}
	b.lent, b.returned = b.lent[:0], b.returned[:0]
	for range min(len(b.arrivals), receiveBatch) {
		b.lent = append(b.lent, <-b.arrivals)
	}
	b.returned = append(b.returned, b.lent...)
	return b.returned
}

// Join gives the group a socket on each interface. Its address keeps it apart
// from the holder of the same port, and the system copies to all that share it.
func (b *inbox) Join(group netip.AddrPort, locals []netip.Addr) (leave func(), err error) {
	conns := map[int]*net.UDPConn{}
	leave = func() {
		for _, conn := range conns {
			conn.Close()
		}
	}
	for _, local := range locals {
		ifc, err := interfaceOf(local)
		if err == nil && conns[ifc.Index] == nil {
			var conn *net.UDPConn
			if conn, err = openGroup(group, ifc); err == nil {
				conns[ifc.Index] = conn
				b.watch(conn, group)
			}
		}
		if err != nil {
			leave()
			return nil, fmt.Errorf("UDP %v on the interface of %v: %w", group, local, err)
		}
	}
	return leave, nil
}

func interfaceOf(local netip.Addr) (*net.Interface, error) {
	found, err := address.Select(local)
	if err != nil {
		return nil, err
	}
	return net.InterfaceByName(found[0].Interface)
}

// stop waits for the readers, whose sockets are closed.
func (b *inbox) stop() {
	close(b.closing)
	b.readers.Wait()
}
