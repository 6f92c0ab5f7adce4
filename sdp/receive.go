package sdp

import (
	"github.com/weft-rdma/weft/internal/base/ring"
	wire "github.com/weft-rdma/weft/internal/wire/sdp"
	"github.com/weft-rdma/weft/verbs"
)

// A payload of up to smallPayload bytes joins the unread one before it, so that
// a run of small writes does not use up the credits.
const smallPayload = 1024

// inbound is the receiving half of a connection. Each of its buffers is posted,
// unread or lent to a WriteTo, and only posted ones are credits.
type inbound struct {
	size, count int // of the buffers that there should be
	posted      ring.Queue[*buffer]
	unread      ring.Queue[*buffer]
	lent        int
	ended       bool // by the peer's DisConn
	readers     wait
}

func (in *inbound) lacksBuffer() bool {
	return in.posted.Len()+in.unread.Len()+in.lent < in.count || in.posted.Len() < controlCredits
}

func (c *Conn) replenish() {
	for c.err == nil && c.in.lacksBuffer() {
		if b, err := c.memory.alloc(c.in.size); err != nil {
			c.abort(lost(err))
		} else {
			c.recycle(b)
		}
	}
}

// recycle posts a buffer that is empty, unless it is no longer wanted.
func (c *Conn) recycle(b *buffer) {
	if c.err != nil || len(b.bytes) != c.in.size || !c.in.lacksBuffer() {
		c.memory.free(b)
		return
	}
	if err := c.qp.PostRecv(verbs.RecvRequest{ID: c.serial | isRecv, Buffer: b.bytes}); err != nil {
		c.end(lost(err))
		return
	}
	c.outstanding++
	c.in.posted.Push(b)
}

// received handles a message of n bytes, and returns an error if it ends the connection.
func (c *Conn) received(n int) error {
	b := c.in.posted.Pop()
	var m wire.Message
	if err := m.Parse(b.bytes[:n]); err != nil {
		return violation("%w", err)
	}
	if err := c.credits.take(&m); err != nil {
		return err
	}
	c.putOffProbe()
	c.noteBuffers()
	if m.MID != wire.SrcAvail && (m.MID != wire.Data || len(m.Payload) == 0) {
		err := c.obey(&m)
		c.recycle(b)
		return err
	}
	if err := c.checkStreamOpen(); err != nil {
		return err
	}
	if m.MID == wire.SrcAvail {
		c.advertised(&m)
	}
	c.noteArrival(n)
	b.from, b.to = n-len(m.Payload), n
	c.keep(b)
	return nil
}

// checkStreamOpen returns an error unless more of the peer's stream, or its end, may come now.
func (c *Conn) checkStreamOpen() error {
	switch {
	case c.in.ended:
		return violation("it went on after its DisConn")
	case c.sink.left > 0:
		return violation("it went on before its SrcAvail was answered")
	}
	return nil
}

// keep gives the data in b to the readers.
func (c *Conn) keep(b *buffer) {
	unread, data := &c.in.unread, b.data()
	switch last := unread.Len() - 1; {
	case c.closing.closed:
		c.refuseData()
	case len(data) == 0:
	case last >= 0 && len(data) <= min(smallPayload, len((*unread.At(last)).room())):
		tail := *unread.At(last)
		tail.to += copy(tail.room(), data)
	default:
		unread.Push(b)
		return
	}
	c.recycle(b)
}

// obey handles a message that carries no data.
func (c *Conn) obey(m *wire.Message) error {
	switch m.MID {
	case wire.Data, wire.RdmaWrCompl, wire.ModeChange: // Linux ignores the last two as well
	case wire.DisConn:
		if err := c.checkStreamOpen(); err != nil {
			return err
		}
		c.in.ended = true
	case wire.AbortConn:
		c.end(errReset)
	case wire.SendSm:
		c.declined(m)
	case wire.RdmaRdCompl:
		return c.wasRead(m.Size)
	case wire.SrcAvailCancel:
		c.decline()
	case wire.ChRcvBuf:
		c.askedToResize(m.Size)
	case wire.ChRcvBufAck:
		c.resized(m)
	default:
		return violation("it sent a message of kind %#02x, which combined mode does not have", uint8(m.MID))
	}
	return nil
}
