package sdp

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/weft-rdma/weft/internal/base/clock"
	wire "github.com/weft-rdma/weft/internal/wire/sdp"
	"github.com/weft-rdma/weft/verbs"
)

// Dial connects to the listener at url, such as "iwarp://192.0.2.1:7471", with
// default options. Once it has returned, ctx no longer matters.
func Dial(ctx context.Context, url string) (*Conn, error) { return new(Dialer).connect(ctx, url) }

// A Dialer dials with options. Each of its connections is a [*Conn]. The zero
// Dialer is ready for use.
type Dialer struct {
	Config
	// Scheme is the kind of device for an address that names none. The default
	// is that of Device, or else roce.
	Scheme string
}

// Dial connects to a URL or to host:port. It fits grpc.WithContextDialer.
func (d *Dialer) Dial(ctx context.Context, address string) (net.Conn, error) {
	c, err := d.connect(ctx, address)
	if err != nil {
		return nil, err
	}
	return c, nil
}

// DialContext is Dial in place of the network "tcp", and takes no other. It fits
// [net/http.Transport].
func (d *Dialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	if network != "tcp" {
		return nil, setupError("dial", net.UnknownNetworkError(network))
	}
	return d.Dial(ctx, address)
}

func (d *Dialer) connect(ctx context.Context, url string) (_ *Conn, err error) {
	defer func() {
		if err != nil {
			err = setupError("dial", err)
		}
	}()
	config, invalid := d.complete()
	u, err := d.parse(url, d.Scheme)
	if err = errors.Join(invalid, err, ctx.Err()); err != nil {
		return nil, err
	}
	s, err := borrowStack(d.Device, func() (string, error) { return verbs.Route(ctx, u.String()) })
	if err != nil {
		return nil, err
	}
	defer s.giveBack()
	return s.connect(config, wire.Hello, func(qp *verbs.QueuePair, options verbs.ConnConfig) (*verbs.Conn, wire.Greeting, error) {
		link, err := qp.Dial(ctx, u.String(), options)
		if err != nil {
			return nil, wire.Greeting{}, err
		}
		theirs, err := wire.ParseGreeting(wire.HelloAck, link.PeerData())
		if err != nil {
			err = fmt.Errorf("connect to %s: %w", link.RemoteURL(), violation("%w", err))
		}
		return link, theirs, err
	})
}

// A handshake connects a queue pair, and returns the peer's greeting.
type handshake func(*verbs.QueuePair, verbs.ConnConfig) (*verbs.Conn, wire.Greeting, error)

// connect makes a connection, at the end that greets with mid.
func (s *stack) connect(config Config, mid wire.MID, shake handshake) (*Conn, error) {
	c, err := s.newConn(config)
	if err != nil {
		return nil, err
	}
	ours := wire.Greeting{MID: mid, Bufs: firstBuffers, Size: uint32(config.BufferSize)}
	data := ours.Encode()
	if mid == wire.HelloAck { // most of which is padding, and an adapter may have less room
		data = data[:min(len(data), s.device.Attributes().MaxAcceptData)]
	}
	link, theirs, err := shake(c.qp, verbs.ConnConfig{SDP: true, Data: data, KeepAlive: verbs.Forever})
	s.lock()
	defer s.unlock()
	if err != nil {
		c.end(err)
	} else {
		c.establish(link, theirs)
	}
	for i := range c.early {
		c.complete(&c.early[i])
	}
	c.early = nil
	if c.advance(); err != nil {
		return nil, err
	}
	return c, nil
}

// newConn returns a connection that has its first receives posted.
func (s *stack) newConn(config Config) (*Conn, error) {
	domain, err := s.device.NewDomain()
	if err != nil {
		return nil, err
	}
	c := &Conn{
		stack: s, config: config, memory: memory{domain, map[*verbs.Region]struct{}{}},
		in:           inbound{size: config.BufferSize, count: firstBuffers},
		closing:      closing{linger: closeTime},
		readDeadline: clock.Never, writeDeadline: clock.Never,
	}
	c.timer.Fire = c.tend
	s.lock()
	defer s.unlock()
	if err := c.prepare(); err != nil {
		c.end(err)
		c.advance()
		return nil, err
	}
	return c, nil
}

func (c *Conn) prepare() (err error) {
	if err := c.stack.add(c); err != nil {
		return err
	}
	c.qp, err = c.memory.domain.NewQueuePair(verbs.QueuePairConfig{
		SendQueue: c.stack.cq.CompletionQueue, SendDepth: sendDepth, RecvDepth: maxBuffers, MaxBuffers: 2, MaxInline: maxControl,
	})
	if err != nil {
		return err
	}
	if c.headers, err = c.memory.alloc(sendDepth * wire.HeaderSize); err != nil {
		return err
	}
	c.replenish()
	return c.err
}

func (c *Conn) establish(link *verbs.Conn, theirs wire.Greeting) {
	c.established, c.local, c.remote = true, addrOf(link.LocalURL()), addrOf(link.RemoteURL())
	c.credits = credits{limit: uint32(theirs.Bufs), granted: firstBuffers, peerBuffers: int(theirs.Bufs), dialed: theirs.MID == wire.HelloAck}
	c.out.size = int(min(theirs.Size, maxBufferSize))
	c.sizing = sizing{firstSize: c.out.size, firstBuffers: int(theirs.Bufs), askAfter: fullBeforeAsking}
	c.putOffProbe()
}
