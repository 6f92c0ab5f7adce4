package sdp

import (
	"math/bits"
	"time"

	"github.com/weft-rdma/weft/internal/base/clock"
	wire "github.com/weft-rdma/weft/internal/wire/sdp"
)

// A sender asks for the size of the peer's buffers, and a receiver chooses their number.
//
// Implementations disagree on whether the size in ChRcvBufAck counts the header.
// So a size is acknowledged only when each buffer has room for a header besides,
// and a size that the peer acknowledges is taken to include it.
const (
	firstBuffers = 8
	maxBuffers   = 128
	// window is the most that a connection holds unread, unless firstBuffers take more.
	window = 2 << 20

	// firstRequest is a size that Linux and FreeBSD both grant.
	firstRequest = 32 << 10
	// A sender asks after so many full messages, and after each refusal waits four times as long.
	fullBeforeAsking = 16
	maxAskAfter      = 1 << 20
	// A peer that sends so many without ever asking is not going to.
	fullBeforeOffering = 128

	// restTime is how long a sender is idle before both ends give its memory back.
	restTime = 2 * time.Second
)

type sizing struct {
	firstSize, firstBuffers int // the peer's

	fullSent, askAfter int
	request            int    // the size to ask for, or 0
	asking, shrinking  bool   // a request awaits its answer
	askedIn            uint32 // the message that was the last request
	stale              int    // buffers of the peer's to use up with empty messages
	restAt             clock.Time
	busy, used         bool // data has left since restAt was set, and since the last rest

	size, count  int // of the buffers that this end should have
	fullReceived int
	wasAsked     bool
	ackOwed      bool
}

func (z *sizing) want(size, count int) {
	z.size, z.count = size, max(firstBuffers, min(count, maxBuffers, window/size))
}

// firstCount returns how many buffers a connection starts with. Those of a software device cost nothing.
func (c *Conn) firstCount() int {
	if c.domain.IsAdapter() || c.config.BufferSize < c.config.MaxBufferSize {
		return firstBuffers
	}
	return max(firstBuffers, min(maxBuffers, window/c.config.BufferSize))
}

// adjustBuffers gives the device the buffers that are wanted, and plans a rest if the peer's have grown.
func (c *Conn) adjustBuffers() {
	in, z := &c.in, &c.sizing
	if in.size != z.size || in.count != z.count {
		in.size, in.count = z.size, z.count
		in.refill()
		if err := c.qp.SetSlots(in.count, in.size); err != nil {
			c.abort(lost(err))
		}
	}
	if z.used && z.restAt == 0 && (z.asking || c.out.size > z.firstSize || c.credits.peerBuffers > z.firstBuffers) {
		z.busy = false
		c.plan(&z.restAt, restTime)
	}
}

// noteDeparture asks for larger buffers once messages keep filling them.
func (c *Conn) noteDeparture(payload int) {
	z := &c.sizing
	z.busy, z.used = true, true
	if payload < c.payloadSize() || z.asking || c.closing.shut {
		return
	}
	larger := min(max(firstRequest, 1<<bits.Len(uint(c.out.size))), c.config.MaxBufferSize)
	if z.fullSent++; z.fullSent >= z.askAfter && larger > c.out.size {
		z.request, z.asking, z.fullSent = larger, true, 0
	}
}

// rest asks the peer of an idle sender to go back to how it began.
func (c *Conn) rest() {
	o, z := &c.out, &c.sizing
	if z.busy || o.taken || o.open != nil {
		return
	}
	switch z.used, z.fullSent = false, 0; {
	case c.closing.shut:
	case z.asking: // the answer waits for the old buffers to be used
		z.stale = min(2*c.credits.peerBuffers, maxBuffers)
	default:
		o.size = z.firstSize
		z.request, z.asking, z.shrinking = o.size-wire.HeaderSize, true, true
	}
}

func (c *Conn) sendResizeRequest() {
	z := &c.sizing
	c.send(wire.Message{MID: wire.ChRcvBuf, Size: uint32(z.request)})
	z.request, z.askedIn = 0, c.credits.sent
}

// resized handles a ChRcvBufAck, asked for or not.
func (c *Conn) resized(m *wire.Message) {
	z, size := &c.sizing, int(min(m.Size, maxBufferSize))
	if z.request != 0 || z.asking && !saw(m, z.askedIn) {
		return
	}
	switch {
	case size > c.out.size:
		c.out.size, z.askAfter = size, fullBeforeAsking
		z.used = z.used || !z.shrinking
	case z.shrinking: // a receive cannot be taken back
		z.stale = min(int(m.Bufs), maxBuffers)
	default:
		z.askAfter = min(4*z.askAfter, maxAskAfter)
	}
	z.asking, z.shrinking = false, false
}

// noteArrival adds buffers when the peer runs out of credits, and enlarges them
// for a peer that has large ones itself and never asks, as Linux does.
func (c *Conn) noteArrival(size int) {
	z := &c.sizing
	if c.credits.theirs() < dataCredits && !z.ackOwed {
		z.want(z.size, 2*c.in.count)
	}
	if z.wasAsked || size < z.size/2 {
		return
	}
	larger := min(z.firstSize, c.config.MaxBufferSize)
	if z.fullReceived++; z.fullReceived == fullBeforeOffering && larger >= firstRequest && larger > z.size {
		z.want(larger, z.count)
		z.ackOwed = true
	}
}

// askedToResize handles a ChRcvBuf. Only buffers that are posted from now on change.
func (c *Conn) askedToResize(requested uint32) {
	z, size := &c.sizing, int(min(requested, 2*maxBufferSize))
	if granted := min(size, c.config.MaxBufferSize); granted > z.size {
		z.want(granted+wire.HeaderSize, z.count)
	} else if size+wire.HeaderSize <= z.size {
		z.want(max(size+wire.HeaderSize, c.config.BufferSize), c.firstCount())
	}
	z.wasAsked, z.ackOwed = true, true
}

func (c *Conn) resizeAckDue() bool {
	z := &c.sizing
	for i := 0; z.ackOwed && i < c.in.posted.Len(); i++ {
		if int(*c.in.posted.At(i)) < z.size {
			return false
		}
	}
	return z.ackOwed
}

func (c *Conn) sendResizeAck() {
	c.sizing.ackOwed = false
	c.send(wire.Message{MID: wire.ChRcvBufAck, Size: uint32(c.sizing.size - wire.HeaderSize)})
}
