package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"

	"github.com/weft-rdma/weft/internal/base/clock"
	"github.com/weft-rdma/weft/internal/host/address"
	"github.com/weft-rdma/weft/sdp"
	"github.com/weft-rdma/weft/verbs"
)

// A stream has a connection of package sdp beside that of its notes, on a port
// that the server picks, and a device of its own, as a program would have.
// A message is one Write, and one io.ReadFull.

// withPort returns url, which a device wrote, with another port.
func withPort(url string, port uint16) string {
	u, _ := address.Parse(url)
	addr, _ := netip.ParseAddr(u.Host)
	return address.Format(u.Scheme, netip.AddrPortFrom(addr, port))
}

func (s *side) openStream(config verbs.Config) (*verbs.Device, error) {
	s.Memory = Heap
	if _, err := s.prepare(); err != nil {
		return nil, err
	}
	return verbs.Open(s.endpoint.LocalURL(), config)
}

func (c *client) measureStream() (Result, error) {
	device, err := c.openStream(c.Device)
	if err != nil {
		return Result{}, err
	}
	defer device.Close()
	conn, err := c.dialStream(device)
	if err != nil {
		return Result{}, err
	}
	defer conn.Close()
	defer context.AfterFunc(c.ctx, func() { conn.Close() })()
	run := func(until clock.Time) error { return c.writeStream(conn, until) }
	return c.time(run, func() error { return c.endStream(conn) })
}

func (c *client) dialStream(device *verbs.Device) (*sdp.Conn, error) {
	if err := c.tell(note{Case: c.Case}); err != nil {
		return nil, err
	}
	answer, err := c.hear()
	if err != nil {
		return nil, err
	}
	dialer := sdp.Dialer{Config: sdp.Config{Device: device}}
	conn, err := dialer.Dial(c.ctx, withPort(c.endpoint.RemoteURL(), answer.Port))
	if err != nil {
		return nil, err
	}
	return conn.(*sdp.Conn), nil
}

// writeStream writes messages until the time is up, at least one. For latency it awaits the answer to each.
func (c *client) writeStream(conn net.Conn, until clock.Time) error {
	for last := clock.Now(); ; {
		if _, err := conn.Write(c.payload(c.posted)); err != nil {
			return err
		}
		if c.Mode == Latency {
			if err := c.readMessage(conn, c.posted); err != nil {
				return err
			}
		}
		c.posted++
		now := clock.Now()
		c.times.add(now.Sub(last))
		if last = now; now >= until {
			return nil
		}
	}
}

func (s *side) readMessage(conn net.Conn, n int) error {
	got := s.inbox[:s.Size]
	if _, err := io.ReadFull(conn, got); err != nil {
		return err
	}
	return s.verify(n, got)
}

// endStream has the server confirm what it has read.
func (c *client) endStream(conn *sdp.Conn) error {
	if err := conn.CloseWrite(); err != nil {
		return err
	}
	verdict, err := c.hear()
	if err == nil && verdict.Received != c.posted {
		err = fmt.Errorf("%d messages were written, and the listener has %d", c.posted, verdict.Received)
	}
	return err
}

func (s *server) serveStream(config verbs.Config) error {
	device, err := s.openStream(config)
	if err != nil {
		return errors.Join(err, s.tell(note{Error: err.Error()}))
	}
	defer device.Close()
	conn, err := s.acceptStream(device)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(s.ctx, func() { conn.Close() })()
	for ; ; s.received++ {
		err := s.readMessage(conn, s.received)
		if errors.Is(err, io.EOF) {
			return s.tell(note{Received: s.received})
		}
		if err == nil && s.Mode == Latency {
			_, err = conn.Write(s.payload(s.received))
		}
		if err != nil {
			return err
		}
	}
}

func (s *server) acceptStream(device *verbs.Device) (net.Conn, error) {
	config := sdp.ListenConfig{Config: sdp.Config{Device: device}}
	listener, err := config.Listen(withPort(s.endpoint.LocalURL(), 0))
	if err != nil {
		return nil, errors.Join(err, s.tell(note{Error: err.Error()}))
	}
	defer listener.Close()
	ctx, cancel := context.WithTimeout(s.ctx, noteTime)
	defer cancel()
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	if err := s.tell(note{Port: listener.Addr().(sdp.Addr).AddrPort.Port()}); err != nil {
		return nil, err
	}
	conn, err := listener.Accept()
	if err != nil {
		return nil, fmt.Errorf("its stream did not come: %w", err)
	}
	return conn, nil
}
