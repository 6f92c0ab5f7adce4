package sdp

import (
	"io"
	"net"
	"os"
	"time"

	"github.com/weft-rdma/weft/internal/base/clock"
	wire "github.com/weft-rdma/weft/internal/wire/sdp"
)

const (
	// lendTime is how long a Write waits for the device to be done with its slice. What is left then is copied.
	lendTime = 5 * time.Millisecond
	// gatherTime is the longest that short writes wait for more credits.
	gatherTime = 2 * time.Millisecond
	// maxAdapterMessage is the most that package transport copies to a slot. More it would register.
	maxAdapterMessage = 64 << 10
)

// outbound is the sending half of a connection. A byte is accepted only into a message
// that has its credit, so none ever waits here for the peer's program.
type outbound struct {
	turn
	size int     // of the peer's buffers
	open *buffer // the message that writes still add to, or nil

	wasShort bool       // the last message
	sendAt   clock.Time // the end of gathering, or 0
}

func (c *Conn) payloadSize() int {
	if c.domain.IsAdapter() {
		return min(c.out.size, maxAdapterMessage) - wire.HeaderSize
	}
	return c.out.size - wire.HeaderSize
}

// Write returns once p is on its way. It waits while the peer has no room.
func (c *Conn) Write(p []byte) (int, error) {
	c.worker.Lock()
	defer c.worker.Unlock()
	if !c.out.take(c) {
		return 0, c.wrap("write", c.writeError())
	}
	n, err := c.write(p)
	c.out.end()
	return n, c.wrap("write", err)
}

func (c *Conn) cannotWrite() bool { return c.closing.shut || c.err != nil }

func (c *Conn) writeError() error {
	switch {
	case c.closing.closed:
		return net.ErrClosed
	case hasPassed(c.out.deadline):
		return os.ErrDeadlineExceeded
	case c.closing.shut:
		return errShut
	}
	return c.err
}

func (c *Conn) write(p []byte) (n int, err error) {
	lends := c.config.ZeroCopySize > 0 && len(p) >= c.config.ZeroCopySize
	for err = c.writeError(); err == nil && n < len(p); {
		switch o := &c.out; {
		case o.open == nil && !c.mayOpen():
			c.await(&o.holder, &o.deadline, func() bool { return c.mayOpen() || c.cannotWrite() })
			err = c.writeError()
		case o.open == nil && lends:
			n += c.lend(p[n:])
		case lends && c.credits.ours() >= dataCredits:
			c.sendOpen()
		default:
			n += c.copyIn(p[n:])
		}
	}
	if lends {
		c.reclaim()
	}
	return n, err
}

func (c *Conn) mayOpen() bool { return c.hasRoom() && c.credits.ours() >= dataCredits }

func newMessage(payload int) *buffer {
	b := newBuffer(payload)
	b.bytes = b.bytes[:wire.HeaderSize]
	return b
}

// copyIn adds the start of p to the open message, and returns how much.
func (c *Conn) copyIn(p []byte) int {
	o, most := &c.out, c.payloadSize()
	if o.open == nil {
		o.open = newMessage(min(len(p), most))
	}
	room := wire.HeaderSize + most - len(o.open.bytes)
	if p = p[:min(len(p), room)]; len(p) > len(o.open.room()) {
		small := o.open
		o.open = newBuffer(min(most, max(4*len(small.bytes), len(small.bytes)+len(p))))
		o.open.bytes = append(o.open.bytes, small.bytes...)
		small.free()
	}
	if o.open.bytes = append(o.open.bytes, p...); len(p) == room {
		c.sendOpen()
		c.transmit()
	} else {
		c.worker.Hold(&c.task)
	}
	c.worker.Posted(len(p), false)
	return len(p)
}

func (c *Conn) isShort(b *buffer) bool { return len(b.bytes) < c.out.size/4 }

func (c *Conn) sendOpen() {
	o := &c.out
	b := o.open
	o.open, o.sendAt, o.wasShort = nil, 0, c.isShort(b)
	c.sendData(b, nil)
}

// gathers reports whether the open message should wait for more writes. It does when
// short ones have spent half of the credits, and so an update must be on its way.
func (c *Conn) gathers() bool {
	o := &c.out
	if !o.wasShort || !c.isShort(o.open) || c.closing.shut || 2*c.credits.ours() > c.credits.peerBuffers {
		return false
	}
	if o.sendAt == 0 {
		c.plan(&o.sendAt, gatherTime)
	}
	return true
}

func (c *Conn) stopGathering() { c.out.wasShort = false }

// lend sends the start of p from where it lies, and returns how much.
func (c *Conn) lend(p []byte) int {
	p = p[:min(len(p), c.payloadSize())]
	c.out.wasShort = false
	c.sendData(newMessage(0), p)
	c.transmit()
	c.worker.Push()
	return len(p)
}

// reclaim takes a Write's slice back from the device, which goes on with a copy of what it has not sent.
func (c *Conn) reclaim() {
	o, q := &c.out, &c.sends
	if !c.domain.IsAdapter() { // which has made its copy
		until := clock.Now().Add(lendTime)
		c.await(&o.holder, &o.deadline, func() bool { return q.lent == 0 || c.cannotWrite() || c.isOver(&o.holder, until) })
	}
	for i := 0; q.lent > 0; i++ {
		if r := q.At(i); !r.lent {
			continue
		} else if r.lent, q.lent = false, q.lent-1; !c.qp.Detach(i) {
			c.qp.Release() // which ends all requests
		}
	}
}

// ReadFrom sends what r gives until that ends. [io.Copy] calls it.
func (c *Conn) ReadFrom(r io.Reader) (total int64, err error) {
	// The buffer follows what r gives, so that a quiet stream has a small one.
	const least, most = 4 << 10, 2 * (defaultMaxBufferSize - wire.HeaderSize)
	for n := 0; err == nil; {
		size := min(max(least, 2*n), most)
		b := newBuffer(size)
		var written int
		var failed error
		if n, err = r.Read(b.room()[:size]); n > 0 {
			written, failed = c.Write(b.room()[:n])
		}
		b.free()
		if total += int64(written); failed != nil {
			return total, failed
		}
	}
	if err == io.EOF {
		err = nil
	}
	return total, err
}
