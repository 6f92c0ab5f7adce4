package reliable

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/weft-rdma/weft/internal/device/soft"
	"github.com/weft-rdma/weft/internal/driver"
	"github.com/weft-rdma/weft/internal/host/address"
)

const redialPause = 10 * time.Millisecond

// Terms are the outcome of a handshake.
type Terms struct {
	Local, Remote netip.AddrPort
	// Config has the peer's Data, and the rest as it is in force.
	Config driver.ConnConfig
	// Start makes the channel, under the lock. Discard releases all without one.
	// One of the two is called.
	Start   func(*QueuePair) (Channel, error)
	Discard func()
}

// Agree returns ours with the peer's data, and with the reads that both ends allow.
func Agree(ours, theirs driver.ConnConfig) driver.ConnConfig {
	lesser := func(a, b int) int { return driver.CountOrNone(driver.Count(min(a, b))) }
	ours.MaxReads, ours.MaxInboundReads = lesser(ours.MaxReads, theirs.MaxInboundReads), lesser(ours.MaxInboundReads, theirs.MaxReads)
	ours.Data = theirs.Data
	return ours
}

type conn struct {
	soft.Conn
	qp *QueuePair
}

func (q *QueuePair) newConn(remote netip.AddrPort) *conn {
	q.conn = &conn{Conn: soft.Conn{Remote: remote}, qp: q}
	q.conn.Init(&q.Core)
	return q.conn
}

func (c *conn) Close() error {
	c.qp.Lock()
	defer c.qp.Unlock()
	if c.qp.conn == c {
		c.qp.Stop(soft.ErrConnClosed)
	}
	return nil
}

func (q *QueuePair) Connect(addr netip.AddrPort, config driver.ConnConfig) (driver.Conn, error) {
	q.Lock()
	defer q.Unlock()
	graceUntil := time.Now().Add(q.TakePlan().Grace)
	if err := q.CheckFree(q.conn != nil); err != nil {
		return nil, err
	}
	c := q.newConn(address.Dialable(addr))
	config.Data = bytes.Clone(config.Data)
	q.Go(func(context.Context) {
		ctx, cancel := context.WithTimeout(c.Context(), config.ConnectTimeout)
		defer cancel()
		terms, err := q.dial(ctx, address.Dialable(addr), config)
		for errors.Is(err, driver.ErrNoListener) && time.Now().Before(graceUntil) && ctx.Err() == nil {
			time.Sleep(redialPause)
			terms, err = q.dial(ctx, address.Dialable(addr), config)
		}
		q.Lock()
		defer q.Unlock()
		switch {
		case q.conn == c && err == nil:
			_ = q.join(terms) // the conn has the error
		case q.conn == c:
			q.Stop(err)
		case err == nil:
			terms.Discard()
		}
	})
	return c, nil
}

// join brings the queue pair into service.
func (q *QueuePair) join(terms Terms) error {
	c, config, a := q.conn, &terms.Config, q.Attributes
	c.Local, c.Remote, c.Data = terms.Local, terms.Remote, config.Data
	a.Local, a.Remote, a.TrafficClass = c.Local.Addr(), c.Remote.Addr(), config.TrafficClass
	a.MaxReads, a.MaxInboundReads, a.Timeout, a.Retries = config.MaxReads, config.MaxInboundReads, config.Timeout, config.Retries
	a.RNRRetries, a.RNRDelay = config.RNRRetries, config.RNRDelay
	q.Step(driver.StateReadyToReceive, &a)
	q.Step(driver.StateReadyToSend, &a)
	channel, err := terms.Start(q)
	if err != nil {
		q.Stop(err)
		return err
	}
	if q.Channel = channel; q.Faults == nil {
		q.Ring, _ = channel.(Ring)
	}
	q.Schedule()
	c.Establish()
	return nil
}

// Converse runs an exchange on a socket, which the end of ctx interrupts.
func Converse(ctx context.Context, socket net.Conn, exchange func() error) error {
	stop := context.AfterFunc(ctx, func() { _ = socket.SetDeadline(time.Unix(1, 0)) })
	err := exchange()
	if !stop() {
		return ctx.Err()
	}
	return err
}

// Gone is the error of an answer to a dialer that has left.
func Gone(err error) error {
	return fmt.Errorf("%w: it gave up while connecting (%w)", driver.ErrDisconnected, address.Cause(err))
}
