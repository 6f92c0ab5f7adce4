package fabric

import (
	"encoding/binary"
	"time"

	"github.com/weft-rdma/weft/internal/base/clock"
	"github.com/weft-rdma/weft/internal/base/ring"
	"github.com/weft-rdma/weft/internal/wire/extended"
	"github.com/weft-rdma/weft/verbs"
)

const (
	// frameSends sends leave without a poll. Half of a typical window keeps both ends busy.
	frameSends = 32
	// frameSize keeps a frame of several records within one packet at the largest MTU.
	frameSize = extended.MaxEager
	// A send within burstPause of a frame that had half of frameSends is not a lone one.
	burstPause = 50 * time.Microsecond
)

// A frame gathers the records that are made while earlier ones are under way.
// All that the device does for a request, it then does once for many.
type frame struct {
	slot    []byte // as far as it is filled, or nil
	cut     int    // how much of its body has left in pieces
	count   int    // of its sends
	awaited bool   // someone waits for the end of one of those
	replies bool
	sends   ring.Queue[framedSend] // of the frames in the send queue, and then of this one

	burstEnd clock.Time // or 0
}

// A framedSend completes when its frame does. One that was packed as it was posted has no operation.
type framedSend struct {
	op      *operation
	id      uint64
	counter *Counter
	length  int32
	kind    Op
	flags   Flags
}

func (s *framedSend) describe(op *Operation, length int) {
	s.id, s.counter, s.length, s.kind, s.flags = op.ID, op.Counter, int32(length), op.Op, op.Flags
}

func (f *frame) fits(size int) bool {
	return f.slot != nil && f.cut == 0 && len(f.slot)+extended.MaxRecordSize+size <= frameSize
}

// reserve makes room in the frame for a record with a body of the given size.
func (c *conn) reserve(size int) bool {
	f := &c.frame
	if f.slot != nil {
		if f.fits(size) {
			return true
		}
		if c.sendFrame(); f.slot != nil {
			return false
		}
	}
	if c.flow.credits() <= 1 || !c.hasRoom(1) {
		return false
	}
	slot, err := c.device.pool.takeSlot(slotSize)
	if err != nil {
		c.abort(err)
		return false
	}
	f.slot = slot[:extended.HeaderSize]
	return true
}

// reserveMessage is reserve for a record that takes room at the peer.
func (c *conn) reserveMessage(size int) bool {
	cost := uint32(size + extended.Overhead)
	if c.flow.room() < cost || !c.reserve(size) {
		return false
	}
	c.flow.spent += cost
	return true
}

// pack takes a short send as it is posted, if it can start now.
func (c *conn) pack(op *Operation, length int) bool {
	f, cost := &c.frame, uint32(length+extended.Overhead)
	if c.flow.room() < cost || !f.fits(length) && !c.reserve(length) {
		return false
	}
	c.flow.spent += cost
	if used := len(f.slot); op.Flags&WithData == 0 && op.More == nil {
		start := used + extended.PutSimple(f.slot[used:cap(f.slot)], opTraits[op.Op].space, op.Tag, length)
		f.slot = f.slot[:start+length]
		copy(f.slot[start:], op.Buffer)
	} else {
		r := extended.Record{Kind: extended.Eager, Space: opTraits[op.Op].space, Tag: op.Tag, Data: op.Data, HasData: op.Flags&WithData != 0}
		f.slot = op.gather(r.Append(f.slot, length))
	}
	c.endpoint.countIn(op.Flags)
	f.sends.Next().describe(op, length)
	f.awaited = f.awaited || op.Flags&Silent == 0 || op.Counter != nil
	if f.count++; !c.isStreaming() || f.count >= frameSends {
		c.sendFrame()
	} else {
		c.hold()
	}
	return true
}

// startMessage sends a short message, or offers a long one for the peer to read.
func (c *conn) startMessage(o *operation) (bool, error) {
	r, size := o.record(extended.Eager), o.length
	if o.length > extended.MaxEager {
		r.Kind, size = extended.Offer, len(o.parts)*verbs.RemoteSize
	}
	ticketed := r.Kind == extended.Offer || o.flags&Delivered != 0
	if ticketed && !c.answers.hasTicket() || !c.reserveMessage(size) {
		return false, nil
	}
	o.conn = c
	if r.Kind == extended.Offer {
		if err := c.encodeOffer(o); err != nil {
			c.flow.spent -= uint32(size + extended.Overhead)
			return false, err
		}
	}
	f := &c.frame
	if f.slot = c.track(o, &r, ticketed).Append(f.slot, size); r.Kind == extended.Offer {
		f.slot = append(f.slot, o.copied...)
	} else {
		f.slot = o.gather(f.slot)
		o.release()
	}
	return true, nil
}

func (c *conn) encodeOffer(o *operation) error {
	o.copied = o.copied[:0]
	for i := range o.parts {
		remote, err := o.parts[i].expose(c.device)
		if err != nil {
			return err
		}
		o.copied, _ = remote.AppendBinary(o.copied)
	}
	return nil
}

// startNotice tells the peer of the write that o has posted.
func (c *conn) startNotice(o *operation) bool {
	const size = 4
	if !c.reserveMessage(size) {
		return false
	}
	r := o.record(extended.Notice)
	c.frame.slot = binary.BigEndian.AppendUint32(c.track(o, &r, false).Append(c.frame.slot, size), uint32(o.length))
	return true
}

func (o *operation) record(kind extended.Kind) extended.Record {
	return extended.Record{Kind: kind, Space: extended.Space(o.space), Tag: o.tag, Data: o.data, HasData: o.flags&WithData != 0}
}

// track makes o end with the peer's answer to r, or else with the frame that r goes in.
func (c *conn) track(o *operation, r *extended.Record, ticketed bool) *extended.Record {
	o.refs++
	if o.started = true; ticketed {
		r.HasTicket, r.Ticket = true, c.answers.issueTicket(o)
		return r
	}
	c.frame.sends.Next().op = o
	c.frame.count++
	c.frame.awaited = true
	return r
}

// sendFrame hands the frame to the device, as far as there are credits for it.
func (c *conn) sendFrame() {
	for f := &c.frame; f.slot != nil && c.flow.credits() > 1 && c.hasRoom(1); {
		rest, behind := f.slot[f.cut:], c.busy > 0 // a header takes the place of what has left
		if len(rest) > extended.NarrowSlot && !c.flow.peer.Wide {
			f.cut += extended.NarrowSlot - extended.HeaderSize
			c.sendCopy(rest[extended.HeaderSize:extended.NarrowSlot])
			continue
		}
		if f.count >= frameSends/2 {
			f.burstEnd = clock.Now().Add(burstPause)
		}
		r := request{slot: f.slot, sends: int32(f.count), replies: f.replies, quiet: !f.awaited && c.mayBeQuiet(c.endpoint.sends)}
		if f.slot, f.cut = nil, 0; !c.postWithHeader(r, rest, false) {
			return
		}
		if f.count, f.awaited, f.replies = 0, false, false; behind {
			_ = c.qp.PostSend() // it has waited long enough; with no requests there is no error
		}
	}
}

// What is quiet stays posted until more follows, so it may take only a part of the depth.
func (c *conn) mayBeQuiet(sends int) bool { return 2*sends <= c.endpoint.config.SendDepth }

// sendCopy sends a piece of the frame, or with none only a header.
func (c *conn) sendCopy(piece []byte) {
	slot, err := c.device.pool.takeSlot(extended.NarrowSlot)
	if err != nil {
		c.abort(err)
		return
	}
	c.postWithHeader(request{slot: slot, quiet: true}, append(slot[:extended.HeaderSize], piece...), len(piece) > 0)
}

// completeSends ends count sends, from the one at first.
func (l *conn) completeSends(first, count int, err error) {
	e, to := l.endpoint, l.peer.addr
	for i := range count {
		s := l.frame.sends.At(first + i)
		if o := s.op; o != nil {
			s.op = nil
			o.drop(err)
			continue
		}
		if e.countOut(s.flags); s.counter != nil {
			s.counter.count(err)
			s.counter = nil
		}
		if err != nil {
			*e.config.Queue.next() = Completion{ID: s.id, Op: s.kind, Endpoint: e, Peer: to, Err: err}
		} else if s.flags&Silent == 0 {
			c := e.config.Queue.next()
			c.ID, c.Op, c.Len, c.Endpoint, c.Peer = s.id, s.kind, int(s.length), e, to
		}
	}
}

// dropFrame fails the sends that have not left, once the connection is over.
func (c *conn) dropFrame() {
	f := &c.frame
	posted := f.sends.Len() - f.count
	if f.count > 0 {
		c.completeSends(posted, f.count, c.err)
	}
	f.sends.Truncate(posted)
	c.device.pool.putSlot(f.slot)
	f.slot, f.cut, f.count, f.replies = nil, 0, 0, false
}
