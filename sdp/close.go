package sdp

import (
	"net"
	"time"

	"github.com/weft-rdma/weft/internal/base/clock"
	"github.com/weft-rdma/weft/internal/base/ring"
	wire "github.com/weft-rdma/weft/internal/wire/sdp"
	"github.com/weft-rdma/weft/verbs"
)

const (
	// closeTime is how long Close waits by default, and how long a reset waits for data before it.
	closeTime = time.Second
	// orphanTime is how long a closed connection lives on while the peer takes nothing.
	orphanTime = time.Minute
)

// closing is how far this end has come on its way out:
//
//	shut → told → confirming → delivered → the end, once the peer has told us too
//
// If data is refused, a reset follows delivery, and takes the place of a DisConn not yet sent.
type closing struct {
	closed     bool // by Close
	refused    bool // data was unread then, or has come since
	shut       bool // no more is written
	told       bool // DisConn is sent
	confirming bool
	delivered  bool // the peer's device has all that was written

	linger   time.Duration
	closer   wait
	giveUpAt clock.Time
}

// CloseWrite ends the stream to the peer, after what has been written. Reading goes on.
func (c *Conn) CloseWrite() error {
	return c.control("close", func() error {
		if c.closing.shut {
			return nil
		}
		err := c.err
		c.shut()
		return err
	})
}

func (c *Conn) shut() {
	c.closing.shut = true
	c.wakeAll()
	c.advance()
}

// SetLinger says what Close does with data that the peer does not have yet.
//
// If seconds is negative, which is the default, Close waits for up to a second.
// If it is positive, Close waits for up to that long. In both cases sending then
// goes on for as long as the process lives and the peer takes something each
// minute. If it is 0, Close discards the data and resets the connection.
func (c *Conn) SetLinger(seconds int) error {
	return c.control("set", func() error {
		if c.closing.linger = time.Duration(min(seconds, 1<<31-1)) * time.Second; seconds < 0 {
			c.closing.linger = closeTime
		}
		return nil
	})
}

// Close ends the connection, and the calls that wait on it. It waits as
// [Conn.SetLinger] says. As with TCP, the peer sees a reset if it has sent data
// that was not read, or sends any more.
func (c *Conn) Close() error {
	return c.control("close", func() error {
		z := &c.closing
		z.closed = true
		if z.linger == 0 || c.sink.lease.held {
			c.abort(net.ErrClosed)
		}
		c.putOffGivingUp()
		if c.in.unread.Len() > 0 || c.sink.left > 0 {
			c.refuseData()
		}
		for c.in.unread.Len() > 0 {
			c.recycle(c.in.unread.Pop())
		}
		c.shut()
		until := c.stack.now.Add(z.linger)
		c.stack.await(&z.closer, &until, func() bool { return z.delivered || c.err != nil })
		return nil
	})
}

// reset closes a connection that no program has seen.
func (c *Conn) reset() {
	_ = c.SetLinger(0) // it is open
	c.Close()
}

func (c *Conn) putOffGivingUp() {
	if z := &c.closing; z.closed && !z.refused {
		c.schedule(&z.giveUpAt, max(orphanTime, z.linger))
	}
}

func (c *Conn) refuseData() {
	if c.decline(); !c.closing.refused {
		c.closing.refused = true
		c.schedule(&c.closing.giveUpAt, closeTime)
	}
}

func (c *Conn) giveUp() { c.abort(net.ErrClosed) }

// drained reports whether all that will ever be written is posted.
func (c *Conn) drained() bool { return c.closing.shut && c.out.backlog == 0 && c.source.state == idle }

func (c *Conn) sendDisConn() {
	c.closing.told = true
	c.send(wire.Message{MID: wire.DisConn})
}

// confirmDelivery puts an empty read behind the stream. On some devices a send
// completes before the peer has it, and on none does a read.
func (c *Conn) confirmDelivery() {
	if z := &c.closing; !z.confirming && (z.told || z.refused && c.drained()) {
		z.confirming = true
		c.post(verbs.SendRequest{Op: verbs.OpRead}, flight{then: func(c *Conn) {
			c.closing.delivered = true
			c.closing.closer.Raise()
		}})
	}
}

// settle ends a connection that has nothing left to do.
func (c *Conn) settle() {
	switch z := &c.closing; {
	case !z.delivered:
	case z.refused:
		c.giveUp()
	case c.in.ended:
		c.end(errShut)
	}
}

// abort is end with a word to the peer. Without a credit for that, the disconnection says as much.
func (c *Conn) abort(cause error) {
	if c.err == nil && c.established && c.credits.ours() >= controlCredits {
		c.send(wire.Message{MID: wire.AbortConn})
		_ = c.qp.PostSend() // with no request it cannot fail
	}
	c.end(cause)
}

// end disconnects, and releases all but the data that is unread.
func (c *Conn) end(cause error) {
	if c.err != nil {
		return
	}
	if c.err = cause; c.qp != nil {
		c.qp.Close()
	}
	c.endOffer()
	c.sink.lease.end(c)
	c.memory.close()
	c.sink.left, c.flying, c.in.posted = 0, ring.Queue[flight]{}, ring.Queue[*buffer]{}
	c.out.blocks, c.out.spare = ring.Queue[*buffer]{}, nil
	c.stack.timers.Cancel(&c.timer)
	for _, w := range c.waits() {
		c.stack.timers.Cancel(&w.timer)
		w.Raise()
	}
}
