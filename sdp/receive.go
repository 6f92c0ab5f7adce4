package sdp

import (
	"github.com/weft-rdma/weft/internal/base/ring"
	wire "github.com/weft-rdma/weft/internal/wire/sdp"
)

// inbound is the receiving half of a connection. Payload leaves its receive buffer as
// it comes, so what holds the peer back is how many bytes are unread, not how many messages.
type inbound struct {
	turn
	size, count int               // of the receive buffers, as the device has been told
	posted      ring.Queue[int32] // the size of each, which on a software device is all that there is of it

	// The message under way.
	headers [wire.SrcAvailSize]byte
	have    int // bytes of it
	length  int // or 0 until the headers are whole
	message wire.Message

	into     []byte // the slice of the Read that waits
	filled   int
	unread   ring.Queue[*buffer]
	buffered int // bytes in those
	lent     int // bytes that WriteTo has taken out, and not yet written

	unacked   bool // data has come since our last message
	declining bool // a SrcAvail awaits its SendSm
	ended     bool // by the peer's DisConn
}

func (in *inbound) refill() {
	for in.posted.Len() < in.count {
		in.posted.Push(int32(in.size))
	}
}

// offered returns how many credits the peer is to have. Those that it has cannot be taken back.
func (in *inbound) offered(f *credits) int {
	size := max(in.size, int(*in.posted.At(0)))
	room := max(0, max(window, firstBuffers*size)-in.buffered-in.lent)
	if room >= in.posted.Len()*size {
		return in.posted.Len()
	}
	return max(f.theirs(), min(in.posted.Len(), controlCredits+room/size))
}

func (c handler) Receive(piece []byte, last bool) {
	if c.err != nil {
		return
	}
	if err := c.receive(piece, last); err != nil {
		c.abort(err)
	}
}

func (c handler) Destination() []byte {
	if in := &c.in; in.length > in.have && isStream(in.message.MID) && c.err == nil && !c.closing.closed {
		return in.room()
	}
	return nil
}

func isStream(mid wire.MID) bool { return mid == wire.Data || mid == wire.SrcAvail }

// receive takes the next piece of a message, and returns an error if it ends the connection.
func (c *Conn) receive(piece []byte, last bool) error {
	in := &c.in
	if in.length == 0 {
		have := in.have + copy(in.headers[in.have:], piece)
		size := wire.MID(in.headers[0]).HeadersSize()
		if have < size && !last {
			in.have = have
			return nil
		}
		if err := c.begin(in.headers[:have]); err != nil {
			return err
		}
		piece, in.have = piece[size-in.have:], size
	}
	if total := in.have + len(piece); total > in.length || last && total < in.length {
		return violation("a message that has %d bytes so far gives its length as %d", total, in.length)
	}
	if len(piece) > 0 && isStream(in.message.MID) {
		c.keep(piece)
	} else {
		in.have += len(piece)
	}
	if !last {
		return nil
	}
	return c.finish()
}

// begin checks a message by its headers.
func (c *Conn) begin(headers []byte) error {
	in, m := &c.in, &c.in.message
	payload, err := m.ParseHeaders(headers)
	if err != nil {
		return violation("%w", err)
	}
	in.length = m.MID.HeadersSize() + payload
	switch goesOn := m.MID == wire.DisConn || m.MID == wire.SrcAvail || m.MID == wire.Data && payload > 0; {
	case in.length > int(*in.posted.At(0)):
		return violation("it sent more than a buffer holds: %d bytes for %d", in.length, *in.posted.At(0))
	case goesOn && in.ended:
		return violation("it went on after its DisConn")
	case goesOn && in.declining:
		return violation("it went on before its SrcAvail was answered")
	}
	return c.credits.check(m, payload)
}

// room returns where the next bytes of the stream go.
func (in *inbound) room() []byte {
	if in.filled < len(in.into) {
		return in.into[in.filled:]
	}
	if n := in.unread.Len(); n == 0 || len((*in.unread.At(n - 1)).room()) == 0 {
		in.unread.Push(newBuffer(min(max(in.length-in.have, in.buffered), defaultMaxBufferSize)))
	}
	return (*in.unread.At(in.unread.Len() - 1)).room()
}

// keep gives payload to the readers.
func (c *Conn) keep(piece []byte) {
	in := &c.in
	if c.closing.closed {
		in.have, c.closing.refused = in.have+len(piece), true
		return
	}
	for len(piece) > 0 {
		room := in.room()
		n := min(len(room), len(piece))
		if &room[0] != &piece[0] {
			copy(room, piece)
		}
		if in.filled < len(in.into) {
			in.filled += n
		} else {
			tail := *in.unread.At(in.unread.Len() - 1)
			tail.bytes, in.buffered = tail.bytes[:len(tail.bytes)+n], in.buffered+n
		}
		in.have, piece = in.have+n, piece[n:]
	}
	if in.taken {
		c.worker.Completed++
		in.holder.Raise()
	}
}

// finish handles a message that is whole.
func (c *Conn) finish() error {
	in, m, length := &c.in, &c.in.message, c.in.length
	payload := length - m.MID.HeadersSize()
	in.have, in.length, c.heardAt = 0, 0, c.worker.Now()
	in.posted.Advance()
	in.refill()
	c.credits.take(m, payload)
	c.sends.confirm(m.Ack)
	if c.schedule(); c.credits.ours() >= dataCredits {
		c.out.holder.Raise()
	}
	switch m.MID {
	case wire.Data, wire.SrcAvail:
		if payload > 0 {
			in.unacked = true
			c.noteArrival(length)
		}
		in.declining = in.declining || m.Size > uint32(payload)
	case wire.RdmaWrCompl, wire.ModeChange: // as in Linux
	case wire.SendSm, wire.SrcAvailCancel: // this end makes no offers, and declines each
	case wire.DisConn:
		in.ended = true
		in.holder.Raise()
	case wire.AbortConn:
		c.end(errReset)
	case wire.RdmaRdCompl:
		return violation("it reported a read of %d bytes, with 0 on offer", m.Size)
	case wire.ChRcvBuf:
		c.askedToResize(m.Size)
	case wire.ChRcvBufAck:
		c.resized(m)
	default:
		return violation("it sent a message of kind %#02x, which combined mode does not have", uint8(m.MID))
	}
	return nil
}
