package netdir

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/windows"

	"github.com/weft-rdma/weft/internal/base/clock"
	"github.com/weft-rdma/weft/internal/base/ring"
	"github.com/weft-rdma/weft/internal/device/netdir/spi"
	"github.com/weft-rdma/weft/internal/device/soft"
	"github.com/weft-rdma/weft/internal/driver"
	"github.com/weft-rdma/weft/internal/host/address"
	"github.com/weft-rdma/weft/internal/wire/mad"
	"github.com/weft-rdma/weft/internal/worker"
)

const (
	// providerBacklog is how many dialers beyond a listener's backlog wait in the provider, which refuses the rest.
	providerBacklog = 1024
	// answerTime is how long a request may go unanswered.
	answerTime = 70 * time.Second
	// retryTime is the pause after the provider has failed to give a request.
	retryTime = 10 * time.Millisecond
)

type listener struct {
	*handle
	object  *spi.Listener
	addr    netip.AddrPort
	backlog int
	sdp     bool

	waiting ring.Queue[*request]
	asking  bool // for the provider's next request
	retry   clock.Timer
	ended   error
	changed worker.Signal
}

func (d *device) Listen(addr netip.AddrPort, config driver.ListenConfig) (driver.Listener, error) {
	bound, err := addressToBind(addr.Addr(), d.attributes.Addrs)
	if err != nil {
		return nil, err
	}
	d.Lock()
	defer d.Unlock()
	if err := d.usable(); err != nil {
		return nil, err
	}
	object, s := d.adapter.NewListener(d.port)
	if s != spi.Success {
		return nil, d.failure("make a listener", s)
	}
	if s := object.Listen(netip.AddrPortFrom(bound, addr.Port()), providerBacklog); s != spi.Success {
		object.Release()
		return nil, d.failure("the adapter refused", s)
	}
	l := &listener{handle: d.hold(&object.Overlapped), object: object, backlog: config.Backlog, sdp: config.SDP}
	l.addr, l.retry.Fire, d.listeners[l] = netip.AddrPortFrom(addr.Addr(), object.Addr().Port()), l.ask, struct{}{}
	l.ask()
	return l, nil
}

// addressToBind returns the narrowest that covers those of addrs which pattern
// matches. NetworkDirect does not say that the wildcard of IPv6 takes IPv4.
func addressToBind(pattern netip.Addr, addrs []netip.Addr) (netip.Addr, error) {
	matched := slices.DeleteFunc(slices.Clone(addrs), func(own netip.Addr) bool { return !address.Matches(pattern, own) })
	switch {
	case len(matched) == 0:
		return netip.Addr{}, fmt.Errorf("%w: the device's addresses are %v", driver.ErrInvalid, addrs)
	case len(matched) == 1:
		return matched[0], nil
	case !slices.ContainsFunc(matched, netip.Addr.Is6):
		return netip.IPv4Unspecified(), nil
	}
	return pattern, nil
}

func (l *listener) Addr() netip.AddrPort { return l.addr }

// ask asks the provider for a request, if there is room for one.
func (l *listener) ask() {
	if l.asking || l.ended != nil || l.waiting.Len() >= l.backlog {
		return
	}
	c, err := l.device.newConnector()
	if err != nil {
		l.askLater()
		return
	}
	l.asking = true
	l.start(func(o *windows.Overlapped) spi.Status { return l.object.Next(c.Connector, o) }, func(s spi.Status) {
		if l.asking = false; s != spi.Success {
			c.retire()
			l.askLater()
			return
		}
		l.admit(c)
		l.ask()
	})
}

func (l *listener) askLater() {
	if l.ended == nil {
		l.device.timers.Set(&l.retry, clock.Now().Add(retryTime))
	}
}

func (l *listener) admit(c connector) {
	d := l.device
	r := &request{device: d, connector: c, local: c.LocalAddr(), remote: c.PeerAddr()}
	d.requests[r] = struct{}{}
	var s spi.Status
	if r.theirs, s = c.PeerTerms(); s != spi.Success || l.ended != nil {
		d.Count.DropHandshake++
		r.refuse(nil, soft.ErrAnswered)
		return
	}
	if l.sdp && d.packsHello() {
		r.theirs.Data = mad.UnpackHello(r.remote, r.local.Addr(), r.theirs.Data)
	}
	r.expiry.Fire = func() { r.refuse(nil, soft.ErrUnanswered) }
	d.timers.Set(&r.expiry, clock.Now().Add(answerTime))
	l.waiting.Push(r)
	l.changed.Raise()
}

func (l *listener) Next(ctx context.Context) (driver.Request, error) {
	l.device.Lock()
	defer l.device.Unlock()
	for {
		if err := l.device.Block(ctx, &l.changed, func() bool { return l.ended != nil || l.waiting.Len() > 0 }); err != nil {
			return nil, err
		}
		if l.ended != nil {
			return nil, l.ended
		}
		r := l.waiting.Pop()
		if l.ask(); r.answered == nil {
			return r, nil
		}
	}
}

// Close returns once the port is free, which is when the provider has given back its request.
func (l *listener) Close() error {
	l.device.Lock()
	defer l.device.Unlock()
	l.end(soft.ErrListenerClosed)
	ctx, cancel := context.WithTimeout(context.Background(), cancelTime)
	defer cancel()
	l.then = l.changed.Raise
	if l.device.Block(ctx, &l.changed, func() bool { return l.handle.object == nil }) != nil {
		return fmt.Errorf("the provider has not freed port %d after %v", l.addr.Port(), cancelTime)
	}
	return nil
}

func (l *listener) end(cause error) {
	if l.ended != nil {
		return
	}
	l.ended = cause
	delete(l.device.listeners, l)
	l.device.timers.Cancel(&l.retry)
	l.retire()
	for l.waiting.Len() > 0 {
		l.waiting.Pop().refuse(nil, cause)
	}
	l.changed.Raise()
}

type request struct {
	device        *device
	connector     connector
	local, remote netip.AddrPort
	theirs        spi.Terms
	expiry        clock.Timer
	answered      error // what a further answer gets
}

func (r *request) Addrs() (local, remote netip.AddrPort) { return r.local, r.remote }

// Offer gives the reads from the dialer's point of view.
func (r *request) Offer() driver.ConnConfig {
	return driver.ConnConfig{
		Data: r.theirs.Data, MaxReads: driver.CountOrNone(r.theirs.InboundReads), MaxInboundReads: driver.CountOrNone(r.theirs.OutboundReads),
	}
}

func (r *request) settle(answered error) {
	r.answered = answered
	r.device.timers.Cancel(&r.expiry)
	delete(r.device.requests, r)
}

func (r *request) Accept(qp driver.QueuePair, config driver.ConnConfig) (driver.Conn, error) {
	q := qp.(*queuePair)
	r.device.Lock()
	defer r.device.Unlock()
	if err := cmp.Or(r.device.usable(), r.answered, q.CheckFree(q.conn != nil)); err != nil {
		return nil, err
	}
	r.settle(soft.ErrAnswered)
	c := q.newConn(r.connector, config)
	c.Local, c.Remote = r.local, r.remote
	c.agree(r.theirs)
	c.step("accept", func(o *windows.Overlapped) spi.Status { return c.connector.Accept(q.engine.object, termsOf(config), o) }, func() {
		c.Remote = cmp.Or(c.Remote, c.connector.PeerAddr())
		c.establish()
	})
	return c, nil
}

func (r *request) Answer(driver.QueuePair, []byte) error { return errNoDatagrams }

func (r *request) Reject(data []byte) error {
	r.device.Lock()
	defer r.device.Unlock()
	if err := cmp.Or(r.device.usable(), r.answered); err != nil {
		return err
	}
	r.refuse(data, soft.ErrAnswered)
	return nil
}

// refuse rejects the request, unless it has had its answer.
func (r *request) refuse(data []byte, answered error) {
	if r.answered != nil {
		return
	}
	r.settle(answered)
	r.device.notice(r.connector.Reject(data)) // any other failure means that the dialer has left
	r.connector.retire()
}
