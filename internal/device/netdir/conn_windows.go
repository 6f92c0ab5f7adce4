package netdir

import (
	"cmp"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/windows"

	"github.com/weft-rdma/weft/internal/base/clock"
	"github.com/weft-rdma/weft/internal/device/netdir/spi"
	"github.com/weft-rdma/weft/internal/device/soft"
	"github.com/weft-rdma/weft/internal/driver"
	"github.com/weft-rdma/weft/internal/host/address"
	"github.com/weft-rdma/weft/internal/wire/mad"
)

// A connector is the provider's end of one connection.
type connector struct {
	*handle
	*spi.Connector
}

func (d *device) newConnector() (connector, error) {
	object, s := d.adapter.NewConnector(d.port)
	if s != spi.Success {
		return connector{}, d.failure("make a connector", s)
	}
	return connector{d.hold(&object.Overlapped), object}, nil
}

type conn struct {
	soft.Conn
	qp        *queuePair
	connector connector
	config    driver.ConnConfig
	timer     clock.Timer // for the making of the connection, and then for probes
}

func (q *queuePair) newConn(connector connector, config driver.ConnConfig) *conn {
	c := &conn{qp: q, connector: connector, config: config}
	c.Init(&q.device.Core)
	c.timer.Fire, q.conn = c.tick, c
	c.wakeAfter(config.ConnectTimeout)
	return c
}

func (c *conn) wakeAfter(delay time.Duration) {
	if timers := &c.qp.device.timers; delay == driver.Forever {
		timers.Cancel(&c.timer)
	} else {
		timers.Set(&c.timer, clock.Now().Add(delay))
	}
}

func (c *conn) tick() {
	if !c.Made {
		c.qp.stop(driver.Errorf(os.ErrDeadlineExceeded, "the peer did not accept, or complete, the connection within %v", c.config.ConnectTimeout))
		return
	}
	c.qp.engine.probe()
	c.wakeAfter(c.config.KeepAlive)
}

// step starts a request, and goes on to next if that succeeds while the connection lasts.
func (c *conn) step(what string, begin func(*windows.Overlapped) spi.Status, next func()) {
	c.connector.start(begin, func(s spi.Status) {
		switch {
		case c.qp.conn != c:
		case s == spi.Success:
			next()
		case s == spi.ConnectionRefused:
			data, _ := c.connector.PeerData() // there may be none
			c.qp.stop(refusal(data, c.Remote.Port()))
		default:
			c.qp.stop(c.qp.device.failure(what, s))
		}
	})
}

// source returns the device's address from which to reach remote.
func (d *device) source(remote netip.Addr) (netip.Addr, error) {
	addrs := d.attributes.Addrs
	if len(addrs) > 1 {
		if routed, err := address.SourceFor(remote); err == nil && slices.Contains(addrs, routed) {
			return routed, nil
		}
	}
	i := slices.IndexFunc(addrs, func(local netip.Addr) bool { return local.Is4() == remote.Is4() })
	if i < 0 {
		return netip.Addr{}, fmt.Errorf("%w: the device's addresses, %v, are of another IP version", driver.ErrInvalid, addrs)
	}
	return addrs[i], nil
}

func (q *queuePair) Connect(addr netip.AddrPort, config driver.ConnConfig) (driver.Conn, error) {
	d := q.device
	local, err := d.source(addr.Addr())
	if addr.Addr().IsUnspecified() { // which stands for this machine, and an adapter has no loopback address
		addr = netip.AddrPortFrom(local, addr.Port())
	}
	d.Lock()
	defer d.Unlock()
	if err := cmp.Or(q.CheckFree(q.conn != nil), d.usable(), err); err != nil {
		return nil, err
	}
	connector, err := d.newConnector()
	if err != nil {
		return nil, err
	}
	if s := connector.Bind(netip.AddrPortFrom(local, 0)); s != spi.Success {
		connector.retire()
		return nil, d.failure("bind to "+local.String(), s)
	}
	if config.SDP && d.packsHello() {
		config.Data = mad.PackHello(config.Data)
	}
	c := q.newConn(connector, config)
	c.Remote = addr
	c.step("connect", func(o *windows.Overlapped) spi.Status {
		return connector.Connect(q.engine.object, addr, termsOf(config), o)
	}, c.answered)
	return c, nil
}

// packsHello reports whether the connection manager is InfiniBand's, whose own header leaves no room for a whole Hello of SDP.
func (d *device) packsHello() bool { return d.attributes.MaxConnectData < mad.Request.DataSize() }

func termsOf(config driver.ConnConfig) spi.Terms {
	return spi.Terms{InboundReads: driver.Count(config.MaxInboundReads), OutboundReads: driver.Count(config.MaxReads), Data: config.Data}
}

// answered goes on with a dial that the peer has accepted.
func (c *conn) answered() {
	theirs, s := c.connector.PeerTerms()
	if s != spi.Success {
		c.qp.stop(c.qp.device.failure("read the peer's answer", s))
		return
	}
	c.Local = c.connector.LocalAddr()
	c.step("complete the connection", c.connector.CompleteConnect, func() {
		c.agree(theirs)
		c.establish()
	})
}

// agree puts the terms in force, after which the program may post.
func (c *conn) agree(theirs spi.Terms) {
	q, config := c.qp, &c.config
	a, ours := q.Attributes, termsOf(*config)
	a.Local, a.Remote, a.MTU = c.Local.Addr(), c.Remote.Addr(), q.device.attributes.MTU
	a.MaxReads = driver.CountOrNone(min(ours.OutboundReads, theirs.OutboundReads))
	a.MaxInboundReads = driver.CountOrNone(min(ours.InboundReads, theirs.InboundReads))
	c.Data, config.Data = theirs.Data, nil
	q.Step(driver.StateReadyToReceive, &a)
	q.Step(driver.StateReadyToSend, &a)
}

func (c *conn) establish() {
	c.Establish()
	c.wakeAfter(c.config.KeepAlive)
	c.qp.engine.connected = true
	c.qp.engine.pump()
	c.connector.start(c.connector.NotifyDisconnect, c.disconnected)
}

// disconnected looks at the results first. An orderly end flushes nothing, so they tell a failure from one.
func (c *conn) disconnected(s spi.Status) {
	if c.qp.conn == c {
		c.qp.device.settle()
	}
	switch {
	case c.qp.conn != c:
	case s == spi.Success || s == spi.Disconnected: // Microsoft's ndconn.cpp takes the second too, as STATUS_CONNECTION_DISCONNECTED
		c.qp.stop(driver.ErrDisconnected)
	default:
		c.qp.stop(c.qp.device.failure("the connection failed", s))
	}
}

func (c *conn) Close() error {
	c.qp.device.Lock()
	defer c.qp.device.Unlock()
	if c.qp.conn == c {
		c.qp.stop(soft.ErrConnClosed)
	}
	return nil
}

// hangUp tells the program and the peer of the end, and calls then when the provider is done with the queue pair.
func (c *conn) hangUp(cause error, then func()) {
	c.End(cause)
	c.qp.device.timers.Cancel(&c.timer)
	c.connector.then = then
	if c.Made && !c.connector.retired {
		c.connector.start(c.connector.Disconnect, func(spi.Status) { c.connector.retire() })
	} else {
		c.connector.retire()
	}
}
