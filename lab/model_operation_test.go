package lab_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weft-rdma/weft/fabric"
	"github.com/weft-rdma/weft/verbs"
)

// An operation is one that a party has started.
type operation struct {
	fabric.Operation
	by        *party
	peer      int // a rank, or anyone
	buffer    *buffer
	message   *message
	access    *access
	cancelled bool
	hurried   bool     // its context ended, so it waited for no older receive
	timedOut  bool     // after it may have started
	passedBy  []*party // senders of messages that it would take, but that met a younger receive
}

const anyone = -1

func (o *operation) String() string {
	return fmt.Sprintf("%v: %v %d of %d bytes, flags %#b, peer %d", o.by, o.Op, o.ID, len(o.buffer.bytes), o.Flags, o.peer)
}

func (o *operation) receives() bool { return o.Op == fabric.OpRecv || o.Op == fabric.OpRecvTagged }

func (o *operation) takes(m *message) bool {
	return o.receives() && m.tagged == (o.Op == fabric.OpRecvTagged) && (m.tag^o.Tag)&^o.Ignore == 0 &&
		(o.peer == anyone || o.peer == m.from.rank)
}

// A message starts with its number in the circle, or has that as its remote data.
type message struct {
	number, to int
	from       *party
	at         time.Time
	data       []byte
	flags      fabric.Flags
	tagged     bool
	tag        uint64

	outcome           outcome
	received, checked bool
}

func (m *message) String() string {
	return fmt.Sprintf("%v: message %d of %d bytes, flags %#b, to rank %d", m.from, m.number, len(m.data), m.flags, m.to)
}

type arrival struct {
	message *message
	receive *operation
}

// aim returns an operation with a random peer, and that peer's latest party.
func (p *party) aim(size int) (o *operation, peer *party) {
	rank := (p.rank + 1 + p.IntN(len(p.nodes)-1)) % len(p.nodes)
	p.locked(func() { peer = p.parties[rank] })
	return &operation{Operation: fabric.Operation{Peer: peer.addr}, peer: rank, buffer: p.newBuffer("fabric buffer", size)}, peer
}

// messageSize adds the edges of a copied body, of an eager message and of a frame.
func (p *party) messageSize() int {
	if p.longest == maxSize || p.oneIn(2) {
		return p.size()
	}
	return pick(p.dice, 2<<10, 64<<10, 64<<10, 240<<10) + pick(p.dice, 0, 1, p.IntN(100)-50)
}

func (p *party) send() {
	o, _ := p.aim(p.messageSize())
	m := &message{from: p, to: o.peer, at: time.Now(), data: slices.Clone(p.content(len(o.buffer.bytes))), tagged: p.oneIn(2)}
	if m.flags = sometimes(p.dice, 4, fabric.Delivered); len(m.data) <= fabric.MaxInject {
		m.flags |= sometimes(p.dice, 4, fabric.Inject)
	}
	if len(m.data) < 4 || p.oneIn(4) {
		m.flags |= fabric.WithData
	}
	if m.tagged {
		o.Op, m.tag = fabric.OpSendTagged, p.Uint64N(4)
	}
	p.locked(func() {
		if m.number, p.messages = len(p.messages), append(p.messages, m); len(m.data) >= 4 {
			binary.BigEndian.PutUint32(m.data, uint32(m.number))
		}
	})
	if o.message, o.Flags, o.Tag = m, m.flags, m.tag; m.flags&fabric.WithData != 0 {
		o.Data = uint32(m.number)
	}
	copy(o.buffer.bytes, m.data)
	p.start(o, p.oneIn(6))
}

var fabricOps = map[verbs.Op]fabric.Op{
	verbs.OpWrite: fabric.OpWrite, verbs.OpRead: fabric.OpRead, verbs.OpFetchAdd: fabric.OpFetchAdd, verbs.OpCompareSwap: fabric.OpCompareSwap,
}

func (p *party) access() {
	o, peer := p.aim(0)
	a := peer.targetOf(p).plan(p.dice, true)
	o.access, o.Op, o.Remote, o.Value, o.Compare = a, fabricOps[a.op], a.remote, a.value, a.compare
	if !a.isAtomic() {
		o.buffer = p.newBuffer("fabric access", a.size)
	}
	if a.op == verbs.OpWrite {
		copy(o.buffer.bytes, a.data)
	}
	if a.fenced {
		o.Flags = fabric.Fence
	}
	if a.forbidden {
		p.harm(p.between(p.rank, o.peer)[0], 0)
	}
	p.start(o, p.oneIn(6))
}

func (p *party) targetOf(peer *party) *target { return p.targets[peer.rank] }

func (p *party) receive() {
	o, _ := p.aim(pick(p.dice, p.longest, p.longest, 4+p.messageSize()))
	if o.Op = fabric.OpRecv; p.oneIn(2) {
		o.Op, o.Tag, o.Ignore = fabric.OpRecvTagged, p.Uint64N(4), p.Uint64N(4)
	}
	if !p.oneIn(3) {
		o.Peer, o.peer = fabric.Addr{}, anyone
	}
	p.start(o, p.oneIn(4))
}

// takeAnything keeps a receive posted for any message, with a tag or without.
func (p *party) takeAnything() {
	for _, wide := range []fabric.Operation{{Op: fabric.OpRecv}, {Op: fabric.OpRecvTagged, Ignore: 3}} {
		isLike := func(o *operation) bool { return o.Op == wide.Op && o.Ignore == wide.Ignore && o.peer == anyone }
		if !p.stopped && !slices.ContainsFunc(p.pending, isLike) {
			p.start(&operation{Operation: wide, peer: anyone, buffer: p.newBuffer("fabric receive", p.longest)}, false)
		}
	}
}

func (p *party) isSending() bool {
	return slices.ContainsFunc(p.pending, func(o *operation) bool { return !o.receives() })
}

func (p *party) cancel() {
	if len(p.pending) > 0 {
		o := pick(p.dice, p.pending...)
		o.cancelled = p.endpoint.Cancel(o.ID) || o.cancelled
	}
}

// start posts o or, if impatient, makes a blocking call that may time out.
func (p *party) start(o *operation, impatient bool) {
	p.posted++
	o.ID, o.by = p.posted, p
	o.Buffer, o.More = p.split(o.buffer.bytes)
	if o.access != nil && o.access.isAtomic() {
		o.Buffer, o.More = nil, nil
	}
	if impatient {
		p.do(o)
		return
	}
	if err := p.endpoint.Post(o.Operation); err != nil {
		p.end(o, fabric.Completion{Err: err})
		return
	}
	if p.pending = append(p.pending, o); o.Flags&fabric.Inject != 0 {
		o.buffer.takeBack()
	}
}

func (p *party) do(o *operation) {
	ctx, cancel := context.WithTimeout(p.ctx, p.upTo(10*p.pace))
	defer cancel()
	done, err := p.endpoint.Do(ctx, o.Operation)
	o.hurried = ctx.Err() != nil
	if done.Err = err; errors.Is(err, context.DeadlineExceeded) {
		if o.receives() {
			done.Err, o.cancelled = fabric.ErrCanceled, true
		} else {
			o.timedOut = true
			o.buffer.takeBack()
			if o.message != nil {
				p.locked(func() { o.message.outcome = failed })
			}
		}
	}
	p.reapFor(0) // what completed before it
	p.end(o, done)
}

// reap checks the next completion, and reports whether there was one.
func (p *party) reap(ctx context.Context) bool {
	done, err := p.endpoint.Queue().Wait(ctx)
	if err != nil {
		if errors.Is(err, fabric.ErrClosed) {
			p.stopped = true
		}
		return false
	}
	i := slices.IndexFunc(p.pending, func(o *operation) bool { return o.ID == done.ID })
	if i < 0 {
		p.Errorf("%v: a completion too many: %+v", p, done)
		return true
	}
	o := p.pending[i]
	p.pending = slices.Delete(p.pending, i, i+1)
	p.end(o, done)
	return true
}

func (p *party) end(o *operation, done fabric.Completion) {
	defer o.buffer.takeBack()
	p.count(p.done, 1)
	result := succeeded
	switch {
	case o.cancelled != errors.Is(done.Err, fabric.ErrCanceled):
		p.Errorf("%v ended with %v, and Cancel said %v", o, done.Err, o.cancelled)
	case o.cancelled:
		result = withdrawn
		if p.count(&p.total.Cancels, 1); len(o.passedBy) > 0 || o.receives() && !p.holds(o, nil) {
			p.Errorf("%v was cancelled, but had data or was passed over", o)
		}
	case o.receives() && (done.Err == nil || errors.Is(done.Err, fabric.ErrTruncated)):
		p.arrive(o, done)
	case o.timedOut: // which excuses nothing else
		result = failed
	case done.Err != nil:
		result = failed
		p.blame(o, done.Err)
	}
	if o.message != nil {
		p.locked(func() { o.message.outcome = result })
	}
	if a := o.access; a != nil {
		found := o.buffer.bytes
		if a.isAtomic() {
			found = binary.NativeEndian.AppendUint64(nil, done.Value)
		}
		a.end(done.Err, found)
		a.outcome = result
	}
}

func (p *party) blame(o *operation, err error) {
	var parties []any
	for rank := range p.nodes {
		if rank == o.peer || o.peer == anyone {
			parties = append(parties, p.between(p.rank, rank)...)
		}
	}
	p.fail(fmt.Errorf("%v: %w", o, err), parties...)
	if !p.addr.IsValid() && !errors.Is(err, context.DeadlineExceeded) || p.isKilled() {
		p.stopped = true
	}
}

func (p *party) isKilled() bool {
	pd, err := p.endpoint.Domain().Device().NewDomain()
	return err != nil || pd.Close() != nil
}

// arrive checks a received message against the record.
func (p *party) arrive(o *operation, done fabric.Completion) {
	number := int(done.Data)
	if !done.HasData {
		number = int(binary.BigEndian.Uint32(o.buffer.bytes))
	}
	var m *message
	var doubled bool
	p.locked(func() {
		if number < len(p.messages) {
			m = p.messages[number]
			doubled, m.received = m.received, true
		}
	})
	if m == nil {
		p.Errorf("%v got what nobody sent: %+v", o, done)
		return
	}
	fits := min(len(m.data), len(o.buffer.bytes))
	switch {
	case doubled:
		p.Errorf("%v came twice", m)
	case m.to != p.rank || !o.takes(m):
		p.Errorf("%v got %v, which is not for it", o, m)
	case done.Len != fits || !p.holds(o, m.data[:fits]) || (done.Err == nil) != (fits == len(m.data)),
		done.Tag != m.tag || done.Peer != m.from.addr:
		p.Errorf("%v arrived changed: %+v", m, done)
	}
	p.checkOrder(o, m)
}

// holds reports whether a receive has data, and after it at most parts of other messages that it would take.
func (p *party) holds(o *operation, data []byte) (ok bool) {
	if o.buffer.holds(data) {
		return true
	}
	met := p.messagesFor(o)
	for at := len(data); at < len(o.buffer.bytes); at++ {
		b := o.buffer.bytes[at]
		if b != blank && !slices.ContainsFunc(met, func(m *message) bool { return at < len(m.data) && m.data[at] == b }) {
			return false
		}
	}
	return bytes.HasPrefix(o.buffer.bytes, data)
}

func (p *party) messagesFor(o *operation) (found []*message) {
	p.locked(func() {
		for _, m := range p.messages {
			if m.to == p.rank && o.takes(m) {
				found = append(found, m)
			}
		}
	})
	return found
}

// mayHaveLost reports whether a receive may have met a message that came to nothing, while later ones passed it.
func (p *party) mayHaveLost(o *operation) (may bool) {
	met := p.messagesFor(o)
	p.locked(func() {
		may = slices.ContainsFunc(met, func(m *message) bool { return m.outcome != withdrawn && m.outcome != succeeded && !m.received })
	})
	return may
}

// checkOrder checks that a receive takes the oldest message, and a message the oldest receive.
func (p *party) checkOrder(o *operation, m *message) {
	for _, earlier := range p.arrivals {
		if earlier.receive.hurried && earlier.receive.ID > o.ID {
			continue
		}
		if earlier.message.from == m.from && earlier.message.number > m.number && earlier.receive.takes(m) {
			p.Errorf("%v overtook %v", earlier.message, m)
		}
	}
	p.arrivals = append(p.arrivals, arrival{m, o})
	if slices.Contains(o.passedBy, m.from) {
		p.Errorf("%v was passed over before it got %v", o, m)
	}
	for _, older := range p.pending {
		if older.ID < o.ID && !o.hurried && !older.cancelled && older.takes(m) && !p.mayHaveLost(older) {
			older.passedBy = append(older.passedBy, m.from)
		}
	}
}
