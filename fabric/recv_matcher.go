package fabric

import (
	"github.com/weft-rdma/weft/internal/base/list"
	"github.com/weft-rdma/weft/internal/base/ring"
	"github.com/weft-rdma/weft/internal/wire/extended"
	"github.com/weft-rdma/weft/verbs"
)

// An arrival is a message as it comes in. Its body is only lent.
type arrival struct {
	key
	conn      *conn
	body      []byte // the bytes of an Eager message, or the regions of an Offer
	length    int    // of the program's message, or of the write that a Notice tells of
	data      uint32
	ticket    uint32
	kind      extended.Kind
	hasData   bool
	hasTicket bool
}

func (a *arrival) cost() int { return len(a.body) + extended.Overhead }

func (a *arrival) takeImmediate(c *verbs.Completion) {
	if a.hasData = c.Flags&verbs.WithImmediate != 0; a.hasData {
		a.data = c.Immediate
	}
}

// A message is an arrival that waits for a receive, with a copy of its body.
type message struct {
	arrival
	inAll, inTag, inPeer list.Node[*message]
}

// A matcher matches the messages of any number of conns with receives. No
// message that waits in it suits a receive that does.
//
// Messages may wait up to its limit at no cost to their senders. What waits
// beyond that is a debt of its conn, whose peer is not given that room back.
type matcher struct {
	owner       *Endpoint // of the receives
	lane        lane      // which is empty unless posted is
	posted      receives
	waiting     arrivals
	limit       int
	held        int // the cost of the messages that wait or are claimed
	owed        int // the sum of the debts
	withholding ring.Queue[*conn]
}

// arrive takes a message of a reliable conn.
func (x *matcher) arrive(a *arrival) {
	l, cost := a.conn, a.cost()
	if x.match(a) {
		l.flow.local.Room += uint32(cost)
		return
	}
	if x.keep(a); x.held-x.owed <= x.limit || l.protocol == Plain {
		l.flow.local.Room += uint32(cost)
		return
	}
	if !l.inWithholding {
		l.inWithholding = true
		x.withholding.Push(l)
	}
	l.withheld += cost
	x.owed += cost
}

// arriveOrDrop takes a datagram.
func (x *matcher) arriveOrDrop(a *arrival) {
	switch {
	case x.match(a):
	case x.held+a.cost() <= x.limit:
		x.keep(a)
	default:
		a.conn.endpoint.dropped++
	}
}

// match gives a to the oldest receive that takes it, if there is one.
func (x *matcher) match(a *arrival) bool {
	for x.mergeLane(); ; {
		o := x.posted.oldest(&a.key)
		if o == nil {
			return false
		}
		if o = x.assign(o, a); o != nil {
			a.conn.deliver(a, o)
			return true
		}
	}
}

// assign returns the operation with which a posted receive takes a, or nil if it has ended instead.
func (x *matcher) assign(o *operation, a *arrival) *operation {
	if o.op == OpRecvMulti {
		return x.carve(o, a)
	}
	x.posted.remove(o)
	return o
}

const multiAlignment = 8

// carve takes the room for a out of a multi-receive, in whose n is how much is used.
func (x *matcher) carve(multi *operation, a *arrival) *operation {
	length, free := a.length, multi.parts[0].buffer[multi.n:]
	if a.kind == extended.Notice {
		length = 0
	}
	if length > len(free) && multi.n > 0 {
		x.posted.remove(multi)
		multi.drop(nil)
		return nil
	}
	o := x.owner.blank()
	o.id, o.op, o.counter, o.parent = multi.id, OpRecv, multi.counter, multi
	o.offset, o.length = multi.n, min(length, len(free))
	o.attach(free[:o.length])
	multi.n += min(len(free), (max(o.length, 1)+multiAlignment-1)&^(multiAlignment-1))
	if multi.n == multi.length {
		x.posted.remove(multi) // and its reference passes to o
	} else {
		multi.refs++
	}
	return o
}

func (x *matcher) keep(a *arrival) {
	m := x.owner.domain.messages.take()
	room := m.body[:0]
	m.arrival = *a
	room = append(room, a.body...)
	m.body = room
	x.held += m.cost()
	if x.waiting.add(m); m.kind == extended.Offer {
		m.conn.offersWaiting++
	}
}

// take removes a message from those that wait. It is held until it is forgotten.
func (x *matcher) take(m *message) {
	if x.waiting.remove(m); m.kind == extended.Offer {
		m.conn.offersWaiting--
	}
}

// post gives a receive the oldest message that it takes, or leaves it to wait.
func (x *matcher) post(o *operation) {
	m := x.waiting.oldest(&o.key, o.ignore)
	if m != nil && o.op != OpRecvMulti {
		x.take(m)
		x.hand(m, o)
		return
	}
	if x.posted.add(o); m == nil {
		return
	}
	for o.refs++; m != nil && o.inMatcher.List() != nil; m = x.waiting.oldest(&o.key, o.ignore) {
		if part := x.carve(o, &m.arrival); part != nil {
			x.take(m)
			x.hand(m, part)
		}
	}
	o.drop(nil)
}

func (x *matcher) unpost(o *operation) { x.posted.remove(o) }

// hand gives a message that was taken to o, or discards it if o is nil.
func (x *matcher) hand(m *message, o *operation) {
	l, answered := m.conn, m.hasTicket
	if o != nil {
		l.deliver(&m.arrival, o)
	} else if answered {
		l.confirm(m.ticket)
	}
	if x.forget(m); answered { // to advance could end a multi-receive that has more to take
		l.transmit()
		l.completeInOrder()
	}
}

// forget frees a message that was taken, and with its room pays debts: its own conn's first.
func (x *matcher) forget(m *message) {
	x.held -= m.cost()
	x.pay(m.conn, m.cost())
	for x.withholding.Len() > 0 && x.held-x.owed < x.limit {
		l := *x.withholding.At(0)
		if x.pay(l, x.limit-(x.held-x.owed)); l.withheld == 0 {
			l.inWithholding = false
			x.withholding.Drop()
		}
	}
	if m.conn = nil; cap(m.body) <= slotSize {
		x.owner.domain.messages.put(m)
	}
}

func (x *matcher) pay(c *conn, most int) {
	if paid := min(most, c.withheld); paid > 0 {
		c.withheld -= paid
		x.owed -= paid
		c.flow.local.Room += uint32(paid)
		c.report()
	}
}

// purge forgets the waiting messages that doomed picks.
func (x *matcher) purge(doomed func(*message) bool) {
	for _, m := range x.waiting.all.Values() {
		if doomed(m) {
			x.take(m)
			x.forget(m)
		}
	}
}

// sever settles with a conn that has ended. The messages that it only offered are lost.
func (x *matcher) sever(c *conn) {
	if x.pay(c, c.withheld); c.offersWaiting > 0 {
		x.purge(func(m *message) bool { return m.conn == c && m.kind == extended.Offer })
	}
}

// overfull reports whether peers that are gone have left so much that no new ones should come.
func (x *matcher) overfull() bool { return (x.held-x.owed-maxAllowance)/2 > x.limit }

// eachPosted calls visit with each receive that waits, oldest first. It may unpost that one.
func (x *matcher) eachPosted(visit func(*operation)) {
	x.mergeLane()
	for _, o := range x.owner.live.Values() {
		if o.inMatcher.List() != nil {
			visit(o)
		}
	}
}
