package sdp

import (
	"github.com/weft-rdma/weft/internal/base/ring"
	"github.com/weft-rdma/weft/internal/driver"
	wire "github.com/weft-rdma/weft/internal/wire/sdp"
	"github.com/weft-rdma/weft/verbs"
)

const (
	// Messages leave room in the send queue for a probe, the last read and an AbortConn.
	spareRequests = 3
	// From urgentBytes or urgentRequests in the send queue, the device is asked not to delay their ends.
	urgentBytes, urgentRequests = window / 4, 32
)

// A sendQueue is a connection's account of the device's.
type sendQueue struct {
	ring.Queue[request]
	bytes   int
	lent    int    // requests that have a part of a Write's slice
	posts   uint32 // how many there have been
	full    bool   // something waits for room
	failure error  // of a post

	unconfirmed bool   // the peer may lack data, up to
	lastData    uint32 // this message
}

// A request is an entry of the send queue.
type request struct {
	buffer   *buffer
	payload  int
	seq      uint32 // of the last message so far
	lent     bool
	confirms bool // its success shows that the peer has that message
	final    bool // and that is all that it will get
}

// confirm notes that the peer has the messages up to seq.
func (q *sendQueue) confirm(seq uint32) {
	q.unconfirmed = q.unconfirmed && int32(q.lastData-seq) > 0
}

func (c *Conn) hasRoom() bool {
	q := &c.sends
	q.full = q.Len()+spareRequests >= c.qp.SendDepth || q.bytes >= 2*window
	return !q.full && q.failure == nil && c.err == nil
}

func (c *Conn) post(r request, send driver.SendRequest) {
	q, shared := &c.sends, &c.domain.Request
	if r.seq = c.credits.sent; r.lent {
		q.lent++
	}
	q.Push(r)
	q.bytes, q.posts, *shared = q.bytes+r.payload, q.posts+1, send
	err := c.qp.Post(shared)
	if shared.Buffer = nil; err != nil {
		q.Truncate(q.Len() - 1)
		q.forget(&r)
		q.failure = err
		c.qp.Abort() // Ended follows what has arrived
	}
}

func (q *sendQueue) forget(r *request) {
	if q.bytes -= r.payload; r.lent {
		q.lent--
	}
	r.buffer.free()
}

// Sent leaves an error to Ended, which follows.
func (c handler) Sent(err error) {
	q, z := &c.sends, &c.closing
	r := q.Pop()
	if q.forget(&r); err == nil && r.confirms {
		q.confirm(r.seq)
		z.delivered = z.delivered || r.final
	}
	if q.full || r.lent && q.lent == 0 {
		c.out.holder.Raise()
	}
	if q.full || z.shut {
		c.schedule()
	}
	if z.closed && r.payload > 0 {
		c.noteProgress()
	}
}

// transmit sends all that the credits allow.
func (c *Conn) transmit() {
	for c.sendNext() {
		continue
	}
	c.confirmDelivery()
}

func (c *Conn) sendNext() bool {
	credits, control := c.credits.ours(), c.controlDue()
	update := c.credits.updateDue(c.in.offered(&c.credits), control != nil) || c.owesLastAck()
	switch {
	case c.out.open != nil && credits >= dataCredits: // nothing else may spend its credit
		if control == nil && !update && c.gathers() {
			return false
		}
		c.sendOpen()
	case !c.hasRoom():
		return false
	case credits >= controlCredits && control != nil:
		control(c)
	case credits >= dataCredits && c.sizing.request != 0:
		c.sendResizeRequest()
	case credits >= dataCredits && c.sizing.stale > 0:
		c.sizing.stale--
		c.send(wire.Message{MID: wire.Data})
	case credits >= updateCredits && update:
		c.send(wire.Message{MID: wire.Data})
	default:
		return false
	}
	return true
}

// controlDue returns what sends the most urgent control message, or nil.
func (c *Conn) controlDue() func(*Conn) {
	switch z := &c.closing; {
	case c.in.declining:
		return (*Conn).sendDecline
	case c.resizeAckDue():
		return (*Conn).sendResizeAck
	case z.shut && !z.told && !z.refused && c.out.open == nil:
		return (*Conn).sendDisConn
	}
	return nil
}

// sendDecline has the rest of a SrcAvail sent as data.
func (c *Conn) sendDecline() {
	c.in.declining = false
	c.send(wire.Message{MID: wire.SendSm})
}

func (c *Conn) stamp(m *wire.Message) {
	c.credits.stamp(m, c.in.offered(&c.credits))
	c.in.unacked = false
}

// send sends a message that has no payload.
func (c *Conn) send(m wire.Message) {
	c.stamp(&m)
	b, final, flags := newBuffer(0), m.MID == wire.DisConn, driver.Control
	if b.bytes = m.AppendHeaders(b.bytes); !c.closing.shut {
		flags |= driver.Unsignaled
	}
	c.post(request{buffer: b, confirms: c.domain.Can(verbs.CanConfirm), final: final}, driver.SendRequest{Buffer: b.bytes, Length: len(b.bytes), Flags: flags})
}

// sendData sends b, which starts with room for the header, and then lent.
func (c *Conn) sendData(b *buffer, lent []byte) {
	q, d := &c.sends, c.domain
	m := wire.Message{MID: wire.Data, Payload: b.bytes[wire.HeaderSize:]}
	send := driver.SendRequest{Buffer: b.bytes, Length: len(b.bytes) + len(lent)}
	if lent != nil {
		d.Buffers = append(d.Buffers[:0], lent)
		m.Payload, send.More = lent, d.Buffers
	} else if q.bytes < urgentBytes && q.Len() < urgentRequests {
		send.Flags = driver.Unsignaled
	}
	c.stamp(&m)
	m.AppendHeaders(b.bytes[:0])
	q.unconfirmed, q.lastData = true, m.Seq
	c.post(request{buffer: b, payload: len(m.Payload), lent: lent != nil, confirms: d.Can(verbs.CanConfirm)}, send)
	clear(send.More)
	c.noteDeparture(len(m.Payload))
}
