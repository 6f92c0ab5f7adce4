package roce

import (
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/weft-rdma/weft/internal/clock"
	"github.com/weft-rdma/weft/internal/driver"
	"github.com/weft-rdma/weft/internal/ring"
	"github.com/weft-rdma/weft/internal/wire/ib"
)

// A responder is the receiving half of a connected queue pair (IBTA 9.7.4).
type responder struct {
	expected ib.PSN
	messages uint32 // the MSN

	// The message under way.
	kind   ib.Traits // IsSend, IsWrite or 0
	offset int
	target target

	// An acknowledgement never names a packet of a read or an atomic unasked:
	// Soft-RoCE would complete that request although its answer was lost.
	ackPSN  ib.PSN
	fetched bool // the latest request was a read or an atomic

	ackDue  bool
	nakDue  ib.Syndrome // a sequence or RNR NAK, or 0
	silent  bool        // a NAK has told of expected, and later packets get no other
	dropped ib.PSN      // the latest packet that came too early

	pending ring.Queue[response] // answers to reads and atomics, still to be sent
	atomics ring.Queue[response] // the latest, to answer their duplicates

	refusal    ib.Syndrome // the NAK with which the queue pair failed, or 0
	refusedPSN ib.PSN
	notifyAt   clock.Time // of the next congestion notification
}

// A target is the memory that a RETH names.
type target struct {
	address uint64
	key     uint32
	length  int
}

// A refusal is a request that cannot be carried out. The zero refusal is none.
type refusal struct {
	syndrome ib.Syndrome
	err      error
}

// notReady is the refusal of a message for which no receive is posted.
var notReady = refusal{syndrome: ib.RNR(0)}

func invalidRequest(format string, args ...any) refusal {
	return refusal{ib.NakInvalidRequest, fmt.Errorf("%w: %s", driver.StatusRemoteInvalidRequest, fmt.Sprintf(format, args...))}
}

func (q *queuePair) receiveRequest(p *packet) {
	s := &q.responder
	switch ahead := p.PSN.Sub(s.expected); {
	case ahead > 0:
		q.Count.DropOutOfSequence++
		s.dropped = p.PSN
		if !s.silent {
			q.queueNAK(ib.NakSequence)
		}
		return
	case ahead < 0:
		q.Count.Duplicates++
		q.receiveDuplicate(p)
		return
	}
	switch refused := q.execute(p); {
	case refused.syndrome == 0:
		q.accept(p)
	case refused.err == nil:
		q.queueNAK(ib.RNR(q.Attributes.RNRDelay))
	default:
		q.refuse(p.PSN, refused)
	}
}

// accept moves past a request that has been carried out.
func (q *queuePair) accept(p *packet) {
	s := &q.responder
	fetch := p.traits.Has(ib.IsRead | ib.IsAtomic)
	if p.traits.Has(ib.Ends) {
		s.messages++
	}
	if s.fetched = fetch; fetch {
		s.ackDue = false // the answer acknowledges all before it
		s.pending.At(s.pending.Len() - 1).msn = s.messages
		s.expected = s.pending.At(s.pending.Len() - 1).end(q.mtu)
	} else {
		s.ackPSN, s.expected = s.expected, s.expected.Add(1)
	}
	// A NAK that has not left is still needed if it was for packets beyond this one.
	if s.nakDue != ib.NakSequence || s.dropped.Sub(s.expected) < 0 {
		s.nakDue, s.silent = 0, false
	}
	if p.AckRequest && !fetch {
		q.queueAck()
	}
}

// execute carries out the request that is next in sequence.
func (q *queuePair) execute(p *packet) refusal {
	s := &q.responder
	if p.traits.Has(ib.Starts) != (s.kind == 0) || s.kind != 0 && !p.traits.Has(s.kind) {
		q.Count.DropRefused++
		return invalidRequest("the peer sent %v out of its place in a message", p.Opcode)
	}
	if n := len(p.payload); n > q.mtu || n < q.mtu && !p.traits.Has(ib.Ends) || n == 0 && !p.traits.Has(ib.Starts) {
		q.Count.DropBadLength++
		return invalidRequest("the peer's %v has %d bytes, but the path MTU here is %d: both ends must use the same", p.Opcode, n, q.mtu)
	}
	if p.traits.Has(ib.Starts) {
		s.offset = 0
	}
	var refused refusal
	switch {
	case p.traits.Has(ib.IsSend):
		refused = q.executeSend(p)
	case p.traits.Has(ib.IsWrite):
		refused = q.executeWrite(p)
	default:
		return q.executeFetch(p)
	}
	if refused.syndrome == 0 {
		s.offset += len(p.payload)
		s.kind = 0
		if !p.traits.Has(ib.Ends) {
			s.kind = p.traits & (ib.IsSend | ib.IsWrite)
		}
	}
	return refused
}

func (q *queuePair) executeSend(p *packet) refusal {
	length := q.responder.offset + len(p.payload)
	recv := q.Receiving()
	if recv == nil {
		q.Count.DropNoReceive++
		return notReady
	}
	var refused refusal
	if length > recv.Len {
		q.Count.DropBadLength++
		refused = refusal{ib.NakInvalidRequest, tooLong(length, p.traits.Has(ib.Ends), recv.Len)}
	} else if err := q.Usable(&recv.Buffers); err != nil {
		refused = refusal{ib.NakOperation, err}
	} else if p.traits.Has(ib.HasInvalidate) {
		refused = q.accessRefusal(q.InvalidateForPeer(p.Key))
	}
	if refused.err != nil {
		q.FailRecv(refused.err)
		return refused
	}
	recv.Scatter(p.payload, q.responder.offset)
	if p.traits.Has(ib.Ends) {
		q.deliver(p, driver.OpRecv, length)
	}
	return refusal{}
}

func tooLong(length int, whole bool, room int) error {
	bound := "at least "
	if whole {
		bound = ""
	}
	return fmt.Errorf("%w: a message of %s%d bytes came for a receive of %d", driver.StatusLocalLength, bound, length, room)
}

// deliver completes the receive of the message that p ends.
func (q *queuePair) deliver(p *packet, op driver.Op, length int) {
	c := driver.Completion{Op: op, Len: length}
	if p.Solicited {
		c.Flags = driver.Solicited
	}
	switch {
	case p.traits.Has(ib.HasImmediate):
		c.Flags, c.Immediate = c.Flags|driver.WithImmediate, p.Immediate
	case p.traits.Has(ib.HasInvalidate):
		c.Flags, c.Immediate = c.Flags|driver.WithInvalidate, p.Key
	}
	if p.traits.Has(ib.HasDETH) {
		c.SourceQP = p.SourceQP
	}
	q.CompleteRecv(&c)
}

func (q *queuePair) executeWrite(p *packet) refusal {
	s := &q.responder
	if p.traits.Has(ib.Starts) {
		s.target = target{p.Address, p.Key, int(p.Length)}
	}
	if end := s.offset + len(p.payload); end > s.target.length || p.traits.Has(ib.Ends) != (end == s.target.length) {
		q.Count.DropBadLength++
		return invalidRequest("the packets of the peer's write do not add up to its %d bytes", s.target.length)
	}
	// The key is looked up for each packet, since it may be closed between two.
	memory, refused := q.reach(s.target, driver.RemoteWrite)
	if refused.err != nil {
		return refused
	}
	if p.traits.Has(ib.HasImmediate) && q.Receiving() == nil {
		q.Count.DropNoReceive++
		return notReady
	}
	copy(memory[s.offset:], p.payload)
	if p.traits.Has(ib.HasImmediate) {
		q.deliver(p, driver.OpRecvWrite, s.target.length)
	}
	return refusal{}
}

// reach returns the memory of t, if the peer has the given right to it.
func (q *queuePair) reach(t target, right driver.Access) ([]byte, refusal) {
	if q.Attributes.Deny&right != 0 {
		q.Count.DropRefused++
		return nil, invalidRequest("the peer asked for %v, which this queue pair denies", right)
	}
	memory, err := q.Reach(t.key, t.address, t.length, right)
	return memory, q.accessRefusal(err)
}

func (q *queuePair) accessRefusal(err error) refusal {
	if err == nil {
		return refusal{}
	}
	q.Count.DropRefused++
	return refusal{ib.NakAccess, err}
}

// executeFetch carries out an atomic or checks a read, and queues the answer.
func (q *queuePair) executeFetch(p *packet) refusal {
	s := &q.responder
	answer, right := responseTo(p), driver.RemoteRead
	if answer.atomic {
		right = driver.RemoteAtomic
	}
	switch {
	case q.Attributes.MaxInboundReads == driver.None || s.pending.Len() >= maxPending:
		q.Count.DropRefused++
		return invalidRequest("the peer sent more reads and atomics at once than MaxInboundReads, %d",
			driver.Count(q.Attributes.MaxInboundReads))
	case answer.atomic && p.Address%8 != 0:
		q.Count.DropRefused++
		return invalidRequest("the peer's atomic at %#x is not aligned to 8 bytes", p.Address)
	case !answer.atomic && p.Length > 1<<31:
		q.Count.DropBadLength++
		return invalidRequest("the peer asked to read %d bytes, more than a message holds", p.Length)
	}
	memory, refused := q.reach(answer.target, right)
	if refused.err != nil {
		return refused
	}
	if answer.atomic {
		answer.original = applyAtomic(p, (*atomic.Uint64)(unsafe.Pointer(&memory[0])))
		if s.atomics.Len() == maxReads {
			s.atomics.Advance()
		}
		s.atomics.Push(answer)
	}
	s.pending.Push(answer)
	q.schedule()
	return refusal{}
}

func applyAtomic(p *packet, word *atomic.Uint64) (original uint64) {
	if p.Opcode == ib.FetchAdd {
		return word.Add(p.Value) - p.Value
	}
	for {
		if original = word.Load(); original != p.Compare || word.CompareAndSwap(original, p.Value) {
			return original
		}
	}
}
