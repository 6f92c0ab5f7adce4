package fabric

import (
	"github.com/weft-rdma/weft/internal/base/clock"
	"github.com/weft-rdma/weft/internal/driver"
	"github.com/weft-rdma/weft/internal/wire/extended"
)

// Where the device offers it, a lone short message goes past the queues of verbs
// at both ends. On the wire it is the same.

const maxExpress = extended.NarrowSlot - extended.HeaderSize - extended.MaxRecordSize

// expressState is what a domain needs for that.
type expressState struct {
	polls     uint64
	took      bool // in the poll at hand
	injection driver.SendRequest
	injected  [extended.NarrowSlot]byte
}

func (c *conn) goExpress() {
	if qp, ok := driver.Unwrap(c.qp).(driver.ExpressQueuePair); ok && (c.datagrams != nil || c.endpoint.config.Type != DGRAM) {
		c.express = qp
		qp.SetTaker((*taker)(c))
	}
}

// isStreaming reports whether a send is to wait for others, until the next poll.
func (c *conn) isStreaming() bool {
	return c.busy > 0 || c.injectedAt == c.domain.polls || c.frame.burstEnd != 0 && c.resumesBurst()
}

// resumesBurst reports whether a full frame has only just left. It is still on its way
// then, although a device without acknowledgements has completed it.
func (c *conn) resumesBurst() bool {
	resumes := clock.Now() < c.frame.burstEnd
	if c.frame.burstEnd = 0; resumes {
		c.injectedAt = c.domain.polls
	}
	return resumes
}

// inject sends a message in a frame of its own, if it can. If that is Posted, the caller adds its framedSend.
func (c *conn) inject(op *Operation, silent bool) driver.Injection {
	d, f, length := c.domain, &c.flow, len(op.Buffer)
	cost := uint32(length + extended.Overhead)
	if c.express == nil || length > maxExpress || op.More != nil || op.Flags&WithData != 0 ||
		c.frame.slot != nil || f.credits() <= 1 || f.room() < cost || !c.hasRoom(1) || c.device.reserve() != nil {
		return driver.Declined
	}
	h := f.local
	h.Starved = f.starves(cost)
	h.Put(d.injected[:])
	start := extended.HeaderSize + extended.PutSimple(d.injected[extended.HeaderSize:], opTraits[op.Op].space, op.Tag, length)
	copy(d.injected[start:], op.Buffer)
	send := &d.injection
	quiet := silent && c.mayBeQuiet(c.endpoint.sends+1) && c.quiet < min(maxQuietInjections, c.device.sendDepth/2)
	send.ID, send.Flags, send.Buffer = c.nextID(), driver.Inline, d.injected[:start+length]
	if quiet {
		send.Flags |= driver.Unsignaled
	}
	outcome := c.express.Inject(send)
	if outcome != driver.Declined {
		f.sent, f.spent, f.told, c.injectedAt = f.sent+1, f.spent+cost, h, d.polls
	}
	if outcome == driver.Posted {
		c.posted(&request{sends: 1, quiet: quiet})
	}
	return outcome
}

// postExpress is inject for a send of Post, and reports whether it took that.
func (c *conn) postExpress(op *Operation) bool {
	switch c.inject(op, op.Flags&Silent != 0 && op.Counter == nil) {
	case driver.Declined:
		return false
	case driver.Posted:
		c.endpoint.countIn(op.Flags)
		c.frame.sends.Next().describe(op, len(op.Buffer))
	case driver.Finished:
		c.finishSend(op)
	}
	return true
}

// beginExpress is inject for a send that a call waits for, and reports whether it took o.
func (e *Endpoint) beginExpress(op *Operation, o *operation) bool {
	l := e.clearConn(op.Peer)
	if l == nil || l.isStreaming() {
		return false
	}
	switch l.inject(op, false) {
	case driver.Declined:
		return false
	case driver.Posted:
		o.release()
		o.conn, o.started, l.frame.sends.Next().op = l, true, o
	case driver.Finished:
		o.drop(nil)
	}
	return true
}

// injectDatagram is inject on UD, for the peer that was last sent to.
func (c *conn) injectDatagram(op *Operation) bool {
	g, send := c.datagrams, &c.domain.injection
	if c.express == nil || op.Peer != g.to || g.to == (Addr{}) || c.peer.waiting.Len() > 0 || c.busy > 0 || c.err != nil {
		return false
	}
	send.Flags, send.Buffer, send.To, send.DestQP, send.QKey = driver.Inline, op.Buffer, g.expressHandle, g.toQP, datagramKey
	if op.Flags&WithData != 0 {
		send.Flags, send.Immediate = driver.Inline|driver.WithImmediate, op.Data
	}
	outcome := c.express.Inject(send)
	if send.Buffer, send.To = nil, nil; outcome == driver.Declined {
		return false
	}
	c.finishSend(op)
	return true
}

func (l *conn) finishSend(op *Operation) {
	if op.Counter != nil {
		op.Counter.count(nil)
	}
	if e := l.endpoint; op.Flags&Silent == 0 {
		c := e.config.Queue.next()
		c.ID, c.Op, c.Len, c.Endpoint, c.Peer = op.ID, op.Op, len(op.Buffer), e, op.Peer
	}
}

// A taker is a conn as the device sees it. What needs a call of the device, or
// is wrong, it leaves to come the usual way.
type taker conn

func (t *taker) Take(send []byte) bool {
	l, f := (*conn)(t), &t.flow
	var h extended.Header
	frame, err := h.Parse(send)
	if err != nil || h.More || h.Starved || len(send) > extended.NarrowSlot || !l.open || l.err != nil || f.pieces != nil {
		return false
	}
	if p := l.peer; p.inOrder.Len() > 0 || len(p.conns) > 1 { // an earlier message may be in another conn's completions
		return false
	}
	space, tag, start, end := extended.Simple(frame)
	if start == 0 || end != len(frame) || !f.admits(end-start+extended.Overhead) || l.takeHeader(&h) != nil {
		return false
	}
	if _, count := l.passLane(frame); count == 0 {
		_ = l.takeMessage(&extended.Record{Kind: extended.Eager, Space: space, Tag: tag}, frame[start:]) // which has passed its checks
	}
	f.local.Credits++
	if l.domain.took = true; f.owesReport() || l.isHeldUp() {
		l.hold()
	}
	return true
}

// isHeldUp reports whether something may be waiting for the peer's credits or room.
func (c *conn) isHeldUp() bool {
	return c.peer.waiting.Len() > 0 || c.frame.slot != nil || len(c.answers.replies) > 0
}

func (t *taker) TakeDatagram(message []byte, from driver.Origin) bool {
	l, g := (*conn)(t), t.datagrams
	if from.Addr != g.fromPath.Remote || from.QueuePair != g.fromQP || l.err != nil {
		return false
	}
	l.takeDatagram(message, from.Immediate, from.HasImmediate)
	l.domain.took = true
	return true
}
