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
	// window is the most memory in receive buffers, unless firstBuffers take more.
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
	restedEarly        bool // the peer showed nothing to give back then

	fullReceived int
	wasAsked     bool
	ackOwed      bool
}

// noteDeparture asks for larger buffers once messages keep filling them.
func (c *Conn) noteDeparture(payload int) {
	z := &c.sizing
	c.schedule(&z.restAt, restTime)
	if payload < c.out.payloadSize() || z.asking || c.closing.shut {
		return
	}
	larger := min(max(firstRequest, 1<<bits.Len(uint(c.out.size))), c.config.MaxBufferSize)
	if z.fullSent++; z.fullSent >= z.askAfter && larger > c.out.size {
		z.request, z.asking, z.fullSent = larger, true, 0
	}
}

// rest frees the blocks of an idle sender, and asks the peer to go back to how it began.
func (c *Conn) rest() {
	o, z := &c.out, &c.sizing
	if o.held > 0 {
		c.schedule(&z.restAt, restTime)
		return
	}
	for _, b := range o.spare {
		c.memory.free(b)
	}
	o.spare, z.fullSent = nil, 0
	switch {
	case c.closing.shut:
	case z.asking: // the answer waits for the old buffers to be used
		z.stale = min(2*c.credits.peerBuffers, maxBuffers)
	case o.size > z.firstSize || c.credits.peerBuffers > z.firstBuffers:
		o.size = z.firstSize
		z.request, z.asking, z.shrinking = o.payloadSize(), true, true
	default:
		z.restedEarly = true
	}
}

// noteBuffers rests again if the peer turns out to have buffers that unread data hid at first.
func (c *Conn) noteBuffers() {
	if z := &c.sizing; z.restedEarly && c.credits.peerBuffers > z.firstBuffers {
		z.restedEarly = false
		c.schedule(&z.restAt, restTime)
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
		if !z.shrinking {
			c.schedule(&z.restAt, restTime)
		}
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
	in, z := &c.in, &c.sizing
	if c.credits.theirs() < dataCredits && !z.ackOwed {
		in.resize(in.size, 2*in.count)
	}
	if z.wasAsked || size < in.size/2 {
		return
	}
	larger := min(z.firstSize, c.config.MaxBufferSize)
	if z.fullReceived++; z.fullReceived == fullBeforeOffering && larger >= firstRequest && larger > in.size {
		in.resize(larger, in.count)
		z.ackOwed = true
	}
}

func (in *inbound) resize(size, count int) {
	in.size, in.count = size, max(firstBuffers, min(count, maxBuffers, window/size))
}

// askedToResize handles a ChRcvBuf. Only buffers that are posted from now on change.
func (c *Conn) askedToResize(requested uint32) {
	in, size := &c.in, int(min(requested, 2*maxBufferSize))
	if granted := min(size, c.config.MaxBufferSize); granted > in.size {
		in.resize(granted+wire.HeaderSize, in.count)
	} else if size+wire.HeaderSize <= in.size {
		in.resize(max(size+wire.HeaderSize, c.config.BufferSize), firstBuffers)
	}
	c.sizing.wasAsked, c.sizing.ackOwed = true, true
}

func (c *Conn) resizeAckDue() bool {
	for i := 0; c.sizing.ackOwed && i < c.in.posted.Len(); i++ {
		if len((*c.in.posted.At(i)).bytes) < c.in.size {
			return false
		}
	}
	return c.sizing.ackOwed
}

func (c *Conn) sendResizeAck() {
	c.sizing.ackOwed = false
	c.send(wire.Message{MID: wire.ChRcvBufAck, Size: uint32(c.in.size - wire.HeaderSize)})
}
