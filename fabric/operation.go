package fabric

import (
	"github.com/weft-rdma/weft/internal/base/list"
	"github.com/weft-rdma/weft/internal/driver"
	"github.com/weft-rdma/weft/internal/wire/extended"
	"github.com/weft-rdma/weft/internal/worker"
)

// An operation is an Operation under way. Each queue, request or ticket that
// has it holds a reference, and it completes when the last is dropped.
type operation struct {
	state
	parts     []part
	copied    []byte // an injected message, the inputs of an atomic, or the offer that a receive met
	inLive    list.Node[*operation]
	inMatcher list.Node[*operation]
	changed   worker.Signal
}

// state is what an operation does not keep from one use to the next.
type state struct {
	key           // of a receive, once it has a message, the message's
	id     uint64 // the Operation's
	ignore uint64
	serial uint64 // orders posted receives

	owner   *Endpoint
	conn    *conn // once it has started, or met a message
	counter *Counter
	parent  *operation // the multi-receive that it is a part of
	remote  Remote

	length int // of its buffers
	n      int // bytes done
	offset int
	found  uint64
	err    error
	refs   int

	data      uint32
	ticket    uint32
	op        Op
	flags     Flags
	atomic    atomicKind
	blocking  bool // a call waits for it, and no completion is queued
	revocable bool // that call's context can end
	hidden    bool // the program does not know of it
	started   bool // the device or the peer has its buffers, or a part of its work
	done      bool

	unconfirmed bool // of a receive: its sender awaits word of the delivery
}

// Post starts operations, in order, without waiting. For each that it takes, exactly
// one [Completion] follows on the endpoint's Queue, but see [Silent] and [OpRecvMulti].
// It stops at the first that it refuses; see [PostError].
func (e *Endpoint) Post(ops ...Operation) (err error) {
	loop := &e.domain.loop
	loop.Lock()
	for i := range ops {
		if e.postSimple(&ops[i]) {
			continue
		}
		if err = e.post(&ops[i], nil); err != nil {
			if i > 0 {
				err = &PostError{Index: i, Err: err}
			}
			break
		}
	}
	loop.Unlock()
	return err
}

// postSimple takes a message or a receive that needs no closer look, and can start now.
func (e *Endpoint) postSimple(op *Operation) bool {
	switch {
	case op.Counter != nil || op.More != nil || op.Data != 0 || op.Ignore != 0 || op.Tag != 0 && op.Op < OpSendTagged:
	case !e.allowed.has(op.Op) || e.config.Queue.closed:
	case op.Op == OpRecv || op.Op == OpRecvTagged:
		return op.Flags == 0 && op.Peer == Addr{} && e.recvs < e.config.RecvDepth && e.enterLane(op)
	case op.Op == OpSend || op.Op == OpSendTagged:
		return op.Flags&^(Inject|Silent) == 0 && op.Peer == e.checked && e.sends < e.config.SendDepth &&
			len(op.Buffer) <= min(MaxInject, e.maxMessage) && e.sendShort(op, len(op.Buffer))
	}
	return false
}

// post is Post under the lock. A receive takes the claimed message, if there is one.
func (e *Endpoint) post(op *Operation, claimed *message) error {
	length, err := e.check(op)
	if err != nil {
		return err
	}
	t := &opTraits[op.Op]
	switch {
	case e.config.Queue.closed:
		return errQueueClosed
	case t.receives && e.recvs >= e.config.RecvDepth, !t.receives && e.sends >= e.config.SendDepth:
		return ErrQueueFull
	case t.receives && claimed == nil && op.suitsLane() && !e.peers.hasLost(op.Peer) && e.enterLane(op):
		return nil
	case t.sends && length <= extended.MaxEager && op.Flags&(Delivered|Fence) == 0 && e.sendShort(op, length):
		return nil
	case t.receives:
		e.recvs++
	default:
		e.countIn(op.Flags)
	}
	e.submit(e.newOperation(op, length), claimed)
	return nil
}

// sendShort takes a short send as it is posted, if it can start now.
func (e *Endpoint) sendShort(op *Operation, length int) bool {
	if e.config.Type == DGRAM {
		return e.sole != nil && op.More == nil && e.sole.out.injectDatagram(op)
	}
	l := e.clearConn(op.Peer)
	return l != nil && (!l.isStreaming() && l.postExpress(op) || l.pack(op, length))
}

// blank returns an operation with one reference, which the caller hands on.
func (e *Endpoint) blank() *operation {
	o := e.domain.operations.take()
	o.owner, o.refs, o.inLive.Value, o.inMatcher.Value = e, 1, o, o
	e.live.Push(&o.inLive)
	return o
}

func (e *Endpoint) newOperation(op *Operation, length int) *operation {
	if opTraits[op.Op].receives {
		e.matcher.mergeLane()
	}
	o := e.blank()
	o.id, o.op, o.flags, o.data, o.counter, o.length = op.ID, op.Op, op.Flags, op.Data, op.Counter, length
	o.tag, o.space, o.peer, o.ignore = op.Tag, uint64(op.space()), op.Peer, op.Ignore
	if op.Op > OpRecvTagged {
		o.remote = op.Remote
	}
	if op.Flags&Inject != 0 {
		o.copied = op.gather(o.copied[:0])
		o.attach(o.copied)
		return o
	}
	o.attach(op.Buffer)
	for _, buffer := range op.More {
		o.attach(buffer)
	}
	if opTraits[op.Op].atomic {
		o.prepareAtomic(op)
	}
	return o
}

// gather appends the bytes of op's buffers to b.
func (op *Operation) gather(b []byte) []byte {
	b = append(b, op.Buffer...)
	for _, buffer := range op.More {
		b = append(b, buffer...)
	}
	return b
}

func (e *Endpoint) submit(o *operation, claimed *message) {
	switch {
	case claimed != nil:
		e.matcher.hand(claimed, o)
	case o.receives():
		e.receive(o)
	case e.sole != nil:
		e.sole.enqueue(o)
	case e.config.Type == DGRAM:
		e.emulateDatagram(o)
	default:
		e.peers.enqueue(o)
	}
}

func (o *operation) receives() bool { return opTraits[o.op].receives }

// drop drops a reference. The first error is the operation's.
func (o *operation) drop(err error) {
	if o.err == nil {
		o.err = err
	}
	if o.refs--; o.refs == 0 {
		o.finish()
	}
}

func (o *operation) finish() {
	e, receives := o.owner, o.receives()
	o.release()
	o.inLive.Remove()
	if !receives {
		if o.n = o.length; o.err != nil {
			o.n = 0
		}
	}
	if o.counter != nil && o.op != OpRecvMulti {
		o.counter.count(o.err)
	}
	switch e.changed.raise(); {
	case o.blocking:
		o.done = true
		o.changed.Raise()
		return
	case o.hidden:
		e.unreported--
	case !receives:
		e.countOut(o.flags)
	case o.parent == nil:
		e.recvs--
	}
	if !o.hidden && (o.flags&Silent == 0 || o.err != nil) {
		o.describe(e.config.Queue.next())
	}
	parent := o.parent
	if o.recycle(); parent != nil {
		parent.drop(nil)
	}
}

// countIn notes a posted operation other than a receive, and countOut its end.
func (e *Endpoint) countIn(flags Flags) {
	if e.sends++; flags&Silent != 0 {
		e.unreported++
	}
}

func (e *Endpoint) countOut(flags Flags) {
	if e.sends--; flags&Silent != 0 {
		e.unreported--
	}
}

// describe fills c, which is zero.
func (o *operation) describe(c *Completion) {
	c.ID, c.Op, c.Err, c.Peer, c.Len = o.id, o.op, o.err, o.peer, o.n
	if o.conn != nil {
		c.Endpoint = o.conn.endpoint
	} else if o.owner.config.Type != receiveOnly {
		c.Endpoint = o.owner
	}
	if o.receives() {
		c.Offset, c.Tag, c.Data, c.HasData = o.offset, o.tag, o.data, o.flags&WithData != 0
	} else {
		c.Value = o.found
	}
}

func (o *operation) recycle() {
	d := o.owner.domain
	if o.state = (state{}); cap(o.copied) > slotSize {
		o.copied = nil
	}
	d.operations.put(o)
}

// Cancel takes back the oldest posted operation with this ID that has not
// started, and reports whether there was one. It completes with [ErrCanceled].
// A receive starts when it meets its message, or at once on a plain connection.
func (e *Endpoint) Cancel(id uint64) bool {
	e.domain.loop.Lock()
	defer e.domain.loop.Unlock()
	e.matcher.mergeLane()
	for n := e.live.Front(); n != nil; n = n.Next() {
		if o := n.Value; o.id == id && !o.blocking && !o.hidden && o.withdraw(ErrCanceled) {
			return true
		}
	}
	return false
}

// withdraw ends o if it has not started, and reports whether it did.
func (o *operation) withdraw(cause error) bool {
	e := o.owner
	switch {
	case o.inMatcher.List() != nil:
		e.matcher.unpost(o)
		o.drop(cause)
	case o.owner == nil || o.receives() || o.started:
		return false
	default:
		p := e.peerAt(o.peer)
		p.remove(o)
		if o.drop(cause); p.out != nil {
			p.out.advance()
		}
	}
	return true
}

// cancelAll ends operations that could not be withdrawn. Those that have started take their connections with them.
func cancelAll(operations []*operation, cause error) {
	// An operation may end, and be used again, while another is cancelled.
	causes := map[*conn]error{}
	for _, o := range operations {
		if o.started {
			// The cause is only named, since the other operations did not time out.
			causes[o.conn] = driver.Errorf(ErrClosed, "the connection ended when a %v under way was cancelled: %s", o.op, cause.Error())
		}
	}
	for l, cause := range causes {
		l.abort(cause)
		l.closeNow(cause)
	}
}
