package fabric

import (
	"github.com/weft-rdma/weft/internal/base/ring"
	"github.com/weft-rdma/weft/internal/wire/extended"
)

// A lane is the short way through a matcher, for as long as simple receives are
// posted before their messages and in the same order. They are then a plain
// queue, and never become operations. Anything else first merges them into the matcher.
type lane struct {
	receives ring.Queue[laneReceive]
	listed   bool // in Domain.lanes
}

type laneReceive struct {
	key
	id     uint64
	buffer []byte
}

func (op *Operation) suitsLane() bool {
	return op.Op != OpRecvMulti && op.Flags == 0 && op.Counter == nil && op.More == nil && op.Ignore == 0
}

// enterLane takes a posted receive that suits the lane, if that is open.
func (e *Endpoint) enterLane(op *Operation) bool {
	x := e.matcher
	if x.posted.count > 0 || x.waiting.all.Len() > 0 || e.sole != nil && (e.sole.out.protocol == Plain || e.sole.out.err != nil) {
		return false
	}
	r := x.lane.receives.Next()
	r.tag, r.space, r.id = op.Tag, uint64(opTraits[op.Op].space), op.ID
	r.peer, r.buffer = op.Peer, op.Buffer
	if e.recvs++; !x.lane.listed {
		x.lane.listed, e.domain.lanes[x] = true, struct{}{}
	}
	return true
}

// head returns the receive at the head of the lane, if it takes all of a message.
func (n *lane) head(space extended.Space, tag uint64, from Addr, length int) *laneReceive {
	if n.receives.Len() > 0 {
		if r := n.receives.At(0); r.tag == tag && r.space == uint64(space) && (r.peer == Addr{} || r.peer == from) && length <= len(r.buffer) {
			return r
		}
	}
	return nil
}

// pass completes the head of the lane with a message.
func (x *matcher) pass(r *laneReceive, at *Endpoint, from Addr, message []byte) *Completion {
	c, buffer := x.owner.config.Queue.next(), r.buffer
	c.ID, c.Op, c.Len, c.Tag = r.id, receiveOpOf(extended.Space(r.space)), len(message), r.tag
	c.Endpoint, c.Peer, r.buffer = at, from, nil
	x.lane.receives.Advance()
	x.owner.recvs--
	copy(buffer, message)
	return c
}

// passLane gives the lane the simple messages that a frame starts with. It returns the rest, and how many it took.
func (c *conn) passLane(records []byte) (rest []byte, count int) {
	if !c.open || c.peer.inOrder.Len() > 0 || c.cut != nil {
		return records, 0
	}
	e, f, from := c.endpoint, &c.flow, c.peer.addr
	for x := e.matcher; ; count++ {
		space, tag, start, end := extended.Simple(records)
		cost := end - start + extended.Overhead
		if start == 0 || !f.admits(cost) {
			break
		}
		r := x.lane.head(space, tag, from, end-start)
		if r == nil {
			break
		}
		f.used, f.local.Room = f.used+uint32(cost), f.local.Room+uint32(cost)
		x.pass(r, e, from, records[start:end])
		records = records[end:]
	}
	return records, count
}

func receiveOpOf(space extended.Space) Op {
	if space == extended.Tagged {
		return OpRecvTagged
	}
	return OpRecv
}

// mergeLane makes operations of the receives in the lane.
func (x *matcher) mergeLane() {
	if !x.lane.listed {
		return
	}
	x.lane.listed = false
	delete(x.owner.domain.lanes, x)
	for x.lane.receives.Len() > 0 {
		r, o := x.lane.receives.Pop(), x.owner.blank()
		o.key, o.id, o.op, o.length = r.key, r.id, receiveOpOf(extended.Space(r.space)), len(r.buffer)
		o.attach(r.buffer)
		x.posted.add(o)
	}
}
