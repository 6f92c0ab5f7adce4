package fabric

import (
	"cmp"
	"context"

	"github.com/weft-rdma/weft/internal/base/list"
	"github.com/weft-rdma/weft/internal/base/ring"
	"github.com/weft-rdma/weft/internal/driver"
	"github.com/weft-rdma/weft/verbs"
)

// A peer is one destination of an endpoint's operations.
type peer struct {
	addr    Addr                   // zero if it is the endpoint's only one
	out     *link                  // the one on which operations leave, or nil
	waiting ring.Queue[*operation] // those that are not yet wholly started
	// landing has the receives that have met its messages, in that order. It is not
	// a link's, as the peer may give one up and go on with another before this end knows.
	landing ring.Queue[*operation]
	acquaintance
}

func (p *peer) enqueue(o *operation) {
	if p.out != nil && p.out.err != nil {
		o.drop(p.out.err)
	} else if p.waiting.Push(o); p.out != nil {
		p.out.transmit()
	}
}

func (p *peer) remove(o *operation) {
	for i := range p.waiting.Len() {
		if *p.waiting.At(i) == o {
			p.waiting.Remove(i)
			return
		}
	}
}

func (p *peer) failWaiting(cause error) {
	for p.waiting.Len() > 0 {
		p.waiting.Pop().drop(cause)
	}
}

// A link is a queue pair, and the protocol on it.
type link struct {
	domain     *Domain
	endpoint   *Endpoint
	peer       *peer // nil until it is known
	rail       *rail
	qp         *verbs.QueuePair
	express    driver.ExpressQueuePair // or nil
	injectedAt uint64                  // the domain's polls at the last injection
	conn       *verbs.Conn
	inEndpoint list.Node[*link]
	serial     uint32

	protocol  Protocol // Auto until it is known, and for datagrams
	connected bool     // the queue pair takes requests
	open      bool     // operations may start
	abandoned bool     // the device has no request of it, and will get none
	broken    bool     // the peer broke the protocol, and is no longer heard
	touched   bool     // it is in Domain.touched
	held      bool     // it is in Domain.holding
	goodbyes  bool     // an orderly close is announced
	inDebtors bool
	err       error // why the connection is over
	recalled  error // why this end closed the queue pair
	cut       error // a message was lost with it, so no later one is delivered

	sendQueue
	places        ring.Queue[place]      // what is in the receive queue
	unfetched     ring.Queue[*operation] // receives whose reads are yet to start
	fetching      int                    // how many are being read
	offersWaiting int                    // in the inbox
	debt          int

	flow      flow
	frame     frame
	answers   answers
	staging   *staging   // on a plain connection
	datagrams *datagrams // on UD
}

// newLink makes a link whose receive queue holds recvDepth places.
func (e *Endpoint) newLink(r *rail, kind verbs.Type, recvDepth int) (*link, error) {
	d := e.domain
	qp, err := r.pd.NewQueuePair(verbs.QueuePairConfig{
		Type: kind, SendQueue: r.cq.CompletionQueue, SendDepth: r.sendDepth, RecvDepth: recvDepth,
		MaxBuffers: min(MaxBuffers, r.limits.MaxBuffers), MaxInline: r.maxInline,
	})
	if err != nil {
		return nil, err
	}
	for d.lastSerial++; d.links[d.lastSerial] != nil; {
		d.lastSerial++
	}
	l := &link{domain: d, endpoint: e, rail: r, qp: qp, serial: d.lastSerial}
	l.inEndpoint.Value, d.links[l.serial] = l, l
	e.links.Push(&l.inEndpoint)
	r.links++
	return l, nil
}

// advance does all that has become possible.
func (l *link) advance() {
	if l.protocol == Plain {
		l.supply()
	}
	l.transmit()
	l.land()
	if l.endpoint.closing {
		l.endpoint.sayGoodbye()
	}
	l.report()
	if l.err != nil && l.places.Len() == 0 {
		l.conclude()
	}
	l.endpoint.changed.raise()
}

// fail notes that the connection is over, and ends the operations that the
// device does not have. Messages that have arrived can still be received.
func (l *link) fail(cause error) {
	if l.err != nil {
		return
	}
	e := l.endpoint
	if l.err = l.judgeEnd(cause); e.roster != nil {
		l.err = lostPeer(cause)
	}
	l.dropFrame()
	l.answers.fail(l.err)
	for l.unfetched.Len() > 0 {
		l.fetching++
		l.fetched(l.unfetched.Pop(), l.err)
	}
	if p := l.peer; p != nil && p.out == l {
		p.failWaiting(l.err)
	}
	if e.roster != nil {
		e.roster.lose(l)
	} else if !e.closed && e.config.Type == MSG && !e.dialing {
		e.config.Events.add(Event{Kind: EventDisconnected, Endpoint: e, Err: l.err})
	}
	l.hold() // so that it concludes even if the device has nothing to flush
}

// failed is fail for a completion's error, and returns the error for its operation.
func (l *link) failed(c *verbs.Completion) error {
	cause := c.Err
	if c.Status == verbs.StatusFlushed && l.conn != nil {
		cause = cmp.Or(context.Cause(l.conn.Context()), cause)
	}
	if c.Status == verbs.StatusFlushed {
		cause = cmp.Or(l.recalled, cause)
	}
	if l.fail(cause); c.Status == verbs.StatusFlushed {
		return l.err
	}
	return c.Err
}

// abort ends the connection as a failure. The device then flushes what it has.
func (l *link) abort(cause error) {
	if l.err == nil {
		_ = l.qp.Modify(verbs.StateError, verbs.QueuePairAttributes{}) // fails only if it is closed
	}
	l.fail(cause)
}

// recall ends the connection, and takes every buffer back from the device at
// once. It polls, and so must not be called while completions are handled.
func (l *link) recall(cause error) {
	l.qp.Close()
	l.recalled = cause
	// What succeeded before the end is still reported as a success.
	for more := true; more && !l.abandoned && l.requests.Len()+l.places.Len() > 0; {
		more = l.domain.poll(l.rail)
	}
	l.abandon(cause)
}

// abandon ends all operations, once the device can no longer touch or complete them.
func (l *link) abandon(cause error) {
	if l.abandoned {
		return
	}
	l.fail(cause)
	for l.requests.Len() > l.quiet {
		l.retire(l.err)
	}
	flushed := verbs.Completion{Status: verbs.StatusFlushed, Err: cause}
	for l.places.Len() > 0 {
		l.received(&flushed)
	}
	l.advance()
}

// conclude acts on the end of the link's messages, and frees it once the device is done with it.
func (l *link) conclude() {
	if l.isOnlySource() {
		l.endReceives()
	}
	if l.abandoned || l.requests.Len() > l.quiet {
		return
	}
	l.abandoned = true
	l.qp.Close()
	for l.requests.Len() > 0 {
		l.retire(nil) // the device would have reported their failure
	}
	l.flow.close()
	l.staging.close()
	l.datagrams.close()
	l.inEndpoint.Remove()
	l.rail.links--
	delete(l.domain.links, l.serial)
	l.domain.recent = nil
	e := l.endpoint
	if !l.isOnlySource() {
		e.inbox.sever(l)
	}
	if e.roster != nil && l.peer != nil {
		e.roster.part(l)
	}
}
