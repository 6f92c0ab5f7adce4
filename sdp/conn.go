package sdp

import (
	"net"
	"time"

	"github.com/weft-rdma/weft/internal/base/clock"
	"github.com/weft-rdma/weft/internal/base/ring"
	"github.com/weft-rdma/weft/verbs"
)

// A Conn is a stream of bytes in each direction. Its methods are safe for
// concurrent use, and the bytes of one Write stay together.
type Conn struct {
	stack         *stack
	config        Config
	local, remote Addr

	// The stack's lock guards the rest.
	serial      uint64
	touched     bool
	qp          *verbs.QueuePair
	memory      memory
	outstanding int // requests whose completions are still to come
	established bool
	early       []verbs.Completion // that came before that
	err         error              // why the connection is over, or nil

	credits credits
	headers *buffer // a slot for each send
	flying  ring.Queue[flight]
	pushDue bool
	in      inbound
	out     outbound
	sizing  sizing
	source  source
	sink    sink
	closing closing

	readDeadline, writeDeadline clock.Time
	timer                       clock.Timer
	probeAt                     clock.Time
}

var _ net.Conn = (*Conn)(nil)

// LocalAddr returns the [Addr] of this end.
func (c *Conn) LocalAddr() net.Addr { return c.local }

// RemoteAddr returns the [Addr] of the peer.
func (c *Conn) RemoteAddr() net.Addr { return c.remote }

// SetDeadline sets the deadlines of both reads and writes.
//
// A call that times out leaves the connection usable, and says how many bytes it
// moved. One that is in the middle of a zero-copy transfer first lets that end;
// if the peer does not do its part within a second, the connection is aborted.
func (c *Conn) SetDeadline(t time.Time) error {
	return c.setDeadlines(t, &c.readDeadline, &c.writeDeadline)
}

// SetReadDeadline sets the deadline of reads, those that are waiting too.
func (c *Conn) SetReadDeadline(t time.Time) error { return c.setDeadlines(t, &c.readDeadline) }

// SetWriteDeadline sets the deadline of writes, those that are waiting too.
func (c *Conn) SetWriteDeadline(t time.Time) error { return c.setDeadlines(t, &c.writeDeadline) }

func (c *Conn) setDeadlines(t time.Time, deadlines ...*clock.Time) error {
	return c.control("set", func() error {
		at, sooner := clock.Never, false
		if left := time.Until(t); !t.IsZero() && left > 0 {
			at = clock.Now().Add(left)
		} else if !t.IsZero() {
			at = 0
		}
		for _, deadline := range deadlines {
			sooner, *deadline = sooner || at < *deadline, at
		}
		if sooner {
			c.wakeAll()
		}
		return nil
	})
}

// control calls change under the lock, unless c is closed.
func (c *Conn) control(op string, change func() error) error {
	c.stack.lock()
	defer c.stack.unlock()
	if c.closing.closed {
		return c.wrap(op, net.ErrClosed)
	}
	return c.wrap(op, change())
}

func (c *Conn) waits() [5]*wait {
	return [...]*wait{&c.in.readers, &c.sink.fetcher, &c.out.writer, &c.out.queued, &c.closing.closer}
}

func (c *Conn) wakeAll() {
	for _, w := range c.waits() {
		w.Raise()
	}
}

// complete handles a completion.
func (c *Conn) complete(done *verbs.Completion) {
	if !c.established && c.err == nil {
		c.early = append(c.early, *done)
		return
	}
	c.outstanding--
	switch {
	case c.err != nil:
	case done.Err != nil:
		c.end(lost(done.Err))
	case done.ID&isRecv == 0:
		c.landed()
	default:
		if err := c.received(done.Len); err != nil {
			c.abort(err)
		}
	}
}

// advance does whatever a change of state has made possible.
func (c *Conn) advance() {
	if c.established && c.err == nil {
		c.replenish()
		c.transmit()
		c.settle()
	}
	if c.err != nil && c.outstanding == 0 {
		c.stack.remove(c)
	}
	if c.readable() {
		c.in.readers.Raise()
	}
}

// schedule sets one of the times that tend looks at.
func (c *Conn) schedule(at *clock.Time, after time.Duration) {
	if *at = c.stack.now.Add(after); c.err == nil {
		c.stack.timers.Set(&c.timer, *at)
	}
}

// tend does what has fallen due.
func (c *Conn) tend() {
	chores := [...]struct {
		at *clock.Time
		do func(*Conn)
	}{
		{&c.sink.declineAt, (*Conn).decline},
		{&c.sizing.restAt, (*Conn).rest},
		{&c.probeAt, (*Conn).probe},
		{&c.closing.giveUpAt, (*Conn).giveUp},
	}
	for _, chore := range chores {
		if *chore.at != 0 && *chore.at <= c.stack.now && c.err == nil {
			*chore.at = 0
			chore.do(c)
		}
	}
	c.advance()
	for _, chore := range chores {
		if *chore.at != 0 && c.err == nil {
			c.stack.timers.Set(&c.timer, *chore.at)
		}
	}
}

// putOffProbe starts the time of silence anew. Its end is rounded up, so that
// many idle connections share a wake-up.
func (c *Conn) putOffProbe() {
	if period := c.config.KeepAlive; period > 0 {
		grain := period/16 + 1
		c.schedule(&c.probeAt, max(period, period+grain-time.Duration(c.stack.now)%grain))
	}
}

// probe sends SDP's keep-alive, an empty write, which fails if the peer is gone.
func (c *Conn) probe() {
	if c.flying.Len() == 0 {
		c.post(verbs.SendRequest{Op: verbs.OpWrite}, flight{})
	}
	c.putOffProbe()
}
