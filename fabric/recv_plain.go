package fabric

import (
	"fmt"

	"github.com/weft-rdma/weft/internal/base/ring"
	"github.com/weft-rdma/weft/internal/driver"
	"github.com/weft-rdma/weft/internal/wire/extended"
)

// On a plain connection a message goes straight into its receive. But no adapter
// gives a posted buffer back, so a receive that may be cancelled is staged: a
// buffer of ours takes its place, and stays for the next receive if it gives up.
type plainConn struct {
	posted ring.Queue[postedRecv] // what is in the device's receive queue
	staged int                    // how many of those have no operation
	spare  []byte
}

type postedRecv struct {
	op     *operation
	buffer []byte
}

// speakPlain settles on the plain protocol, and fails the receives that it lacks.
func (c *conn) speakPlain() {
	e := c.endpoint
	if c.protocol == Plain {
		return
	}
	c.protocol, c.plain = Plain, new(plainConn)
	e.allowed &= plainOps
	e.matcher.eachPosted(func(o *operation) {
		if !plainOps.has(o.op) {
			o.withdraw(e.refusal(o.op))
		}
	})
}

// supply gives each posted receive a place in the receive queue.
func (c *conn) supply() {
	p, receives := c.plain, &c.endpoint.matcher.posted
	hasRoom := func() bool { return c.err == nil && p.posted.Len() < c.endpoint.recvQueueDepth() }
	for receives.Len() > 0 && !receives.Front().Value.revocable && p.staged == 0 && hasRoom() {
		c.postDirect(receives.Front().Value)
	}
	if receives.Len() <= p.staged {
		return
	}
	entry := receives.Back()
	for range receives.Len() - p.staged - 1 {
		entry = entry.Prev()
	}
	for ; entry != nil && hasRoom(); entry = entry.Next() {
		c.postStaged(entry.Value.length)
	}
}

func (c *conn) postDirect(o *operation) {
	c.endpoint.matcher.posted.Remove(&o.entry)
	if limit := c.device.Limits.MaxBuffers; len(o.parts) > limit {
		o.err = fmt.Errorf("%w: a receive has %d buffers, and the device takes %d", ErrLimit, len(o.parts), limit)
		c.complete(o)
		return
	}
	o.conn, o.started = c, true
	c.peer.inOrder.Push(o)
	buffers := c.newRequest(driver.OpRecv)
	c.describe(buffers, o, 0, o.length, MaxBuffers)
	c.postRecv(postedRecv{op: o}, buffers.Buffer, buffers.More)
	clear(buffers.More)
	buffers.Buffer = nil
}

func (c *conn) postStaged(size int) {
	p := c.plain
	buffer := p.spare
	if buffer != nil && len(buffer) >= size {
		p.spare = nil
	} else {
		buffer = make([]byte, max(size, extended.WideSlot))
	}
	p.staged++
	c.postRecv(postedRecv{buffer: buffer}, buffer, nil)
}

// postRecv adds r to the receive queue, or ends the connection.
func (c *conn) postRecv(r postedRecv, buffer []byte, more [][]byte) {
	posted := &c.plain.posted
	posted.Push(r)
	if err := c.qp.Expect(driver.RecvRequest{Buffer: buffer, More: more}); err != nil {
		posted.Truncate(posted.Len() - 1)
		c.fail(err)
		c.endRecv(r, &driver.Completion{}, c.err)
	}
}

// Received ends the oldest posted receive.
func (c *conn) Received(done driver.Completion) {
	var err error
	if done.Err != nil {
		err = c.failed(done.Err)
	}
	c.endRecv(c.plain.posted.Pop(), &done, err)
	if c.endpoint.matcher.posted.Len() > c.plain.staged {
		c.schedule()
	}
}

func (c *conn) endRecv(r postedRecv, done *driver.Completion, err error) {
	a := arrival{conn: c, kind: extended.Eager, length: done.Len}
	if a.hasData = done.Flags&driver.WithImmediate != 0; a.hasData {
		a.data = done.Immediate
	}
	if done.Op == driver.OpRecvWrite {
		a.kind = extended.Notice
	}
	if o := r.op; o != nil {
		o.release()
		if o.started, o.err = false, asEOF(err); err == nil {
			o.address(&a)
		}
		c.completeInOrder()
		return
	}
	p := c.plain
	if p.staged--; len(r.buffer) > len(p.spare) {
		p.spare = r.buffer
	}
	switch {
	case err != nil:
	case a.kind == extended.Notice:
		c.endpoint.matcher.arrive(&a, nil)
	default:
		c.endpoint.matcher.arrive(&a, r.buffer[:done.Len])
	}
}
