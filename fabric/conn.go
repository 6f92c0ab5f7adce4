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
	out     *conn                  // the one on which operations leave, or nil
	waiting ring.Queue[*operation] // those that are not yet wholly started
	// inOrder has the receives that have met its messages, in that order. It is not
	// a conn's, as the peer may give one up and go on with another before this end knows.
	inOrder ring.Queue[*operation]
	peerState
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

// A conn is a queue pair, and the protocol on it.
type conn struct {
	domain     *Domain
	endpoint   *Endpoint
	peer       *peer // nil until it is known
	device     *domainDevice
	qp         *verbs.QueuePair
	express    driver.ExpressQueuePair // or nil
	injectedAt uint64                  // the domain's polls at the last injection
	cm         *verbs.Conn
	inEndpoint list.Node[*conn]
	serial     uint32

	protocol      Protocol // Auto until it is known, and for datagrams
	connected     bool     // the queue pair takes requests
	open          bool     // operations may start
	abandoned     bool     // the device has no request of it, and will get none
	broken        bool     // the peer broke the protocol, and is no longer heard
	touched       bool     // it is in Domain.touched
	held          bool     // it is in Domain.holding
	goodbyes      bool     // an orderly close is announced
	inWithholding bool
	err           error // why the connection is over
	closedFor     error // why this end closed the queue pair
	cut           error // a message was lost with it, so no later one is delivered

	sendQueue
	postedRecvs   ring.Queue[postedRecv] // what is in the receive queue
	unfetched     ring.Queue[*operation] // receives whose reads are yet to start
	fetching      int                    // how many are being read
	offersWaiting int                    // in the matcher
	withheld      int

	flow      flow
	frame     frame
	answers   answers
	staging   *staging   // on a plain connection
	datagrams *datagrams // on UD
}

// newConn makes a conn whose receive queue holds recvDepth places.
func (e *Endpoint) newConn(r *domainDevice, kind verbs.Type, recvDepth int) (*conn, error) {
	d := e.domain
	qp, err := r.pd.NewQueuePair(verbs.QueuePairConfig{
		Type: kind, SendQueue: r.cq.CompletionQueue, SendDepth: r.sendDepth, RecvDepth: recvDepth,
		MaxBuffers: min(MaxBuffers, r.limits.MaxBuffers), MaxInline: r.maxInline,
	})
	if err != nil {
		return nil, err
	}
	for d.lastSerial++; d.conns[d.lastSerial] != nil; {
		d.lastSerial++
	}
	l := &conn{domain: d, endpoint: e, device: r, qp: qp, serial: d.lastSerial}
	l.inEndpoint.Value, d.conns[l.serial] = l, l
	e.conns.Push(&l.inEndpoint)
	r.conns++
	return l, nil
}

// advance does all that has become possible.
func (c *conn) advance() {
	if c.protocol == Plain {
		c.supply()
	}
	c.transmit()
	c.completeInOrder()
	if c.endpoint.closing {
		c.endpoint.sayGoodbye()
	}
	c.report()
	if c.err != nil && c.postedRecvs.Len() == 0 {
		c.conclude()
	}
	c.endpoint.changed.raise()
}

// fail notes that the connection is over, and ends the operations that the
// device does not have. Messages that have arrived can still be received.
func (c *conn) fail(cause error) {
	if c.err != nil {
		return
	}
	e := c.endpoint
	if c.err = c.judgeEnd(cause); e.peers != nil {
		c.err = lostPeer(cause)
	}
	c.dropFrame()
	c.answers.fail(c.err)
	for c.unfetched.Len() > 0 {
		c.fetching++
		c.fetched(c.unfetched.Pop(), c.err)
	}
	if p := c.peer; p != nil && p.out == c {
		p.failWaiting(c.err)
	}
	if e.peers != nil {
		e.peers.lose(c)
	} else if !e.closed && e.config.Type == MSG && !e.dialing {
		e.config.Events.add(Event{Kind: EventDisconnected, Endpoint: e, Err: c.err})
	}
	c.hold() // so that it concludes even if the device has nothing to flush
}

// failed is fail for a completion's error, and returns the error for its operation.
func (l *conn) failed(c *verbs.Completion) error {
	cause := c.Err
	if c.Status == verbs.StatusFlushed && l.cm != nil {
		cause = cmp.Or(context.Cause(l.cm.Context()), cause)
	}
	if c.Status == verbs.StatusFlushed {
		cause = cmp.Or(l.closedFor, cause)
	}
	if l.fail(cause); c.Status == verbs.StatusFlushed {
		return l.err
	}
	return c.Err
}

// abort ends the connection as a failure. The device then flushes what it has.
func (c *conn) abort(cause error) {
	if c.err == nil {
		_ = c.qp.Modify(verbs.StateError, verbs.QueuePairAttributes{}) // fails only if it is closed
	}
	c.fail(cause)
}

// closeNow ends the connection, and takes every buffer back from the device at
// once. It polls, and so must not be called while completions are handled.
func (c *conn) closeNow(cause error) {
	c.qp.Close()
	c.closedFor = cause
	// What succeeded before the end is still reported as a success.
	for more := true; more && !c.abandoned && c.requests.Len()+c.postedRecvs.Len() > 0; {
		more = c.domain.poll(c.device)
	}
	c.abandon(cause)
}

// abandon ends all operations, once the device can no longer touch or complete them.
func (c *conn) abandon(cause error) {
	if c.abandoned {
		return
	}
	c.fail(cause)
	for c.requests.Len() > c.quiet {
		c.retire(c.err)
	}
	flushed := verbs.Completion{Status: verbs.StatusFlushed, Err: cause}
	for c.postedRecvs.Len() > 0 {
		c.received(&flushed)
	}
	c.advance()
}

// conclude acts on the end of the conn's messages, and frees it once the device is done with it.
func (c *conn) conclude() {
	if c.isOnlySource() {
		c.endReceives()
	}
	if c.abandoned || c.requests.Len() > c.quiet {
		return
	}
	c.abandoned = true
	c.qp.Close()
	for c.requests.Len() > 0 {
		c.retire(nil) // the device would have reported their failure
	}
	c.flow.close()
	c.staging.close()
	c.datagrams.close()
	c.inEndpoint.Remove()
	c.device.conns--
	delete(c.domain.conns, c.serial)
	c.domain.recent = nil
	e := c.endpoint
	if !c.isOnlySource() {
		e.matcher.sever(c)
	}
	if e.peers != nil && c.peer != nil {
		e.peers.part(c)
	}
}
