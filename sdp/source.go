package sdp

import (
	"time"

	"github.com/weft-rdma/weft/internal/base/clock"
	wire "github.com/weft-rdma/weft/internal/wire/sdp"
	"github.com/weft-rdma/weft/verbs"
)

const (
	maxOffer = 4 << 20
	// offerInline is how much of an offer comes with its SrcAvail.
	offerInline = maxControl - wire.SrcAvailSize
	// offerTime is how long an offer waits for a credit, and then for a reader.
	// After that the write is copied, and goes on as far as the buffers let it.
	offerTime = 5 * time.Millisecond
	// graceTime is how long a call that must return waits for its transfer to end.
	// With a deadline nearer than that, none is begun.
	graceTime = time.Second
	// maxSkipped is the most large writes that are copied because offers were declined.
	maxSkipped = 63
)

type offerState uint8

const (
	idle       offerState = iota
	queued                // behind data, or for a credit
	offered               // the peer may read
	cancelling            // SrcAvailCancel is to be sent
	cancelled             // and has been
)

// A source is the end of zero-copy transfers that offers its memory.
type source struct {
	state     offerState
	bytes     []byte
	taken     int
	offeredIn uint32 // the message that was the SrcAvail
	lease     lease

	skip, backoff int
}

func (c *Conn) hasTimeToTransfer(deadline clock.Time) bool {
	return c.config.ZeroCopySize > 0 && deadline > c.stack.now.Add(graceTime)
}

func (c *Conn) mayOffer(size int) bool {
	if size < c.config.ZeroCopySize || !c.hasTimeToTransfer(c.writeDeadline) || c.cannotWrite() {
		return false
	}
	if c.source.skip > 0 {
		c.source.skip--
		return false
	}
	return true
}

// offer lets the peer read the start of p. It returns how much that took, and whether it was all on offer.
func (c *Conn) offer(p []byte) (n int, whole bool) {
	s, o, writer := c.stack, &c.source, &c.out.writer
	p = p[:min(len(p), maxOffer)]
	o.state, o.bytes, o.taken = queued, p, 0
	c.advance()
	until := s.now.Add(offerTime)
	s.await(writer, &until, func() bool { return o.state != queued || c.cannotWrite() })
	if o.state == queued {
		c.endOffer()
		c.advance()
	}
	s.await(writer, &c.writeDeadline, func() bool { return o.state == idle || c.closing.shut })
	if o.state != idle {
		o.state, until = cancelling, s.now.Add(graceTime)
		c.advance()
		s.await(writer, &until, func() bool { return o.state == idle })
	}
	if o.state != idle {
		c.abort(errAbandoned)
	}
	return o.taken, o.taken == len(p)
}

func (c *Conn) sendOffer() {
	o := &c.source
	if !o.lease.begin(c, o.bytes, verbs.RemoteRead) {
		c.endOffer()
		return
	}
	remote := o.lease.region.Remote()
	o.state, o.taken, o.offeredIn = offered, offerInline, c.credits.sent+1
	c.send(wire.Message{MID: wire.SrcAvail, Size: uint32(remote.Len), Key: remote.Key, Addr: remote.Addr, Payload: o.bytes[:offerInline]})
}

func (c *Conn) sendCancel() {
	c.source.state = cancelled
	c.send(wire.Message{MID: wire.SrcAvailCancel})
}

// endOffer takes the memory back, without waiting for the writer to wake.
func (c *Conn) endOffer() {
	c.source.lease.end(c)
	c.source.state, c.source.bytes = idle, nil
	c.out.writer.Raise()
}

// wasRead handles an RdmaRdCompl.
func (c *Conn) wasRead(n uint32) error {
	o, left := &c.source, 0
	if o.state >= offered {
		left = len(o.bytes) - o.taken
	}
	if int64(n) > int64(left) || left == 0 {
		return violation("it reported a read of %d bytes, with %d on offer", n, left)
	}
	if o.taken += int(n); o.taken == len(o.bytes) {
		o.backoff = 0
		c.endOffer()
	}
	return nil
}

// declined handles a SendSm, which may answer the cancelling of an offer that has ended since.
func (c *Conn) declined(m *wire.Message) {
	if o := &c.source; o.state >= offered && saw(m, o.offeredIn) {
		o.skip, o.backoff = o.backoff, min(2*o.backoff+1, maxSkipped)
		c.endOffer()
	}
}
