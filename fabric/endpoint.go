package fabric

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/weft-rdma/weft/internal/progress"
	"github.com/weft-rdma/weft/internal/ring"
	"github.com/weft-rdma/weft/internal/wire/extended"
	"github.com/weft-rdma/weft/verbs"
)

const (
	// maxFetches is how many long messages an endpoint reads at once.
	maxFetches = 16
	// ownRequests is the room in the send queue beyond the program's operations.
	ownRequests = maxFetches + extended.ControlCredits
	// settleTime bounds how long Close waits for the peer to learn which of its messages were read.
	settleTime = 400 * time.Millisecond
)

// An Endpoint is one end of a reliable connection.
type Endpoint struct {
	domain *Domain
	config Config
	qp     *verbs.QueuePair
	serial uint64
	own    CompletionQueue

	begun     bool // Connect or Accept has been called
	conn      *verbs.Conn
	connected bool
	dialErr   error
	protocol  Protocol // Auto until it is known
	peerData  []byte
	changed   progress.Signal
	err       error // why the connection is over
	cut       error // a message was lost with it, so no later one is delivered
	abandoned bool  // the queue pair is gone
	broken    bool  // the peer broke the protocol, and is no longer heard
	closed    bool
	touched   bool // it is in Domain.touched
	held      bool // it is in Domain.holding

	sends, recvs int // operations of Post that have not completed

	waiting  ring.Queue[*operation] // sends, writes, reads and atomics, not yet started
	requests ring.Queue[request]    // what is in the send queue
	started  int                    // how many of those are the program's
	offered  ring.Queue[*operation] // long sends that the peer is yet to read

	receives ring.Queue[*operation]
	matched  int                 // how many of those, from the oldest, have their message or place
	fetching int                 // how many are being read
	places   ring.Queue[place]   // what is in the receive queue
	arrived  ring.Queue[message] // what waits for a receive

	bundle  bundle
	flow    flow
	staging staging
	gather  [1][]byte
}

// NewEndpoint makes an endpoint, for [Endpoint.Connect] or [Request.Accept].
// Operations may be posted at once, and start when it is connected.
func (d *Domain) NewEndpoint(config Config) (*Endpoint, error) {
	if err := config.complete(d); err != nil {
		return nil, err
	}
	if err := d.retain(); err != nil {
		return nil, err
	}
	config.Data = bytes.Clone(config.Data)
	e := &Endpoint{domain: d, config: config, own: CompletionQueue{domain: d}}
	if config.Queue == nil {
		e.config.Queue = &e.own
	}
	if config.Protocol == Plain {
		e.protocol = Plain
	}
	if err := d.add(e); err != nil {
		return nil, errors.Join(err, d.giveBack())
	}
	return e, nil
}

func (e *Endpoint) sendRoom() int { return e.config.SendDepth + ownRequests }

func (e *Endpoint) recvRoom() int {
	return max(e.config.RecvDepth, extended.FirstCredits) + extended.ControlCredits
}

func (d *Domain) add(e *Endpoint) (err error) {
	d.loop.Lock()
	defer d.loop.Unlock()
	if d.closed {
		return errDomainClosed
	}
	if err := d.reserve(e.sendRoom() + e.recvRoom()); err != nil {
		return err
	}
	e.qp, err = d.pd.NewQueuePair(verbs.QueuePairConfig{SendQueue: d.cq, SendDepth: e.sendRoom(), RecvDepth: e.recvRoom(), MaxBuffers: 2})
	if err != nil {
		d.cqNeeded -= e.sendRoom() + e.recvRoom()
		return err
	}
	d.lastSerial += isRecv + 1
	e.serial, d.endpoints[d.lastSerial] = d.lastSerial, e
	return nil
}

// Domain returns the endpoint's domain, in which to register memory.
func (e *Endpoint) Domain() *Domain { return e.domain }

// Queue returns the queue that gets the completions of Post. The endpoint's own closes with it.
func (e *Endpoint) Queue() *CompletionQueue { return e.config.Queue }

// advance does all that has become possible.
func (e *Endpoint) advance() {
	e.match()
	e.transmit()
	e.report()
}

// fail notes that the connection is over, and ends the operations that the
// device does not have. Messages that have arrived can still be received.
func (e *Endpoint) fail(cause error) {
	if e.err == nil {
		e.err = cause
	}
	e.dropBundle()
	for e.offered.Len() > 0 {
		e.complete(e.offered.Pop(), e.err)
	}
	for e.waiting.Len() > 0 {
		e.complete(e.waiting.Pop(), e.err)
	}
	e.changed.Raise()
}

// failed is fail for a completion's error, and returns the error for its operation.
func (e *Endpoint) failed(c *verbs.Completion) error {
	if c.Status != verbs.StatusFlushed {
		e.fail(c.Err)
		return c.Err
	}
	cause := c.Err
	if e.conn != nil {
		cause = cmp.Or(context.Cause(e.conn.Context()), cause)
	}
	e.fail(cause)
	return e.err
}

// abort ends the connection as a failure. The device then flushes what it has.
func (e *Endpoint) abort(cause error) {
	if e.err == nil {
		_ = e.qp.Modify(verbs.StateError, verbs.QueuePairAttributes{}) // fails only if it is closed
	}
	e.fail(cause)
}

// recall ends the connection, and takes every buffer back from the device at once.
func (e *Endpoint) recall(cause error) {
	e.qp.Close()
	if e.err == nil {
		e.err = cause
	}
	// What succeeded before the end is still reported as a success.
	for more := true; more && e.requests.Len()+e.places.Len() > 0; {
		more = (*engine)(e.domain).Progress(0)
	}
	e.abandon(cause)
}

// abandon ends all operations, once the device can no longer touch or complete them.
func (e *Endpoint) abandon(cause error) {
	if e.abandoned {
		return
	}
	e.fail(cause)
	flushed := verbs.Completion{Status: verbs.StatusFlushed, Err: cause}
	for e.requests.Len() > 0 {
		e.transmitted(&flushed)
	}
	for e.places.Len() > 0 {
		e.received(&flushed)
	}
	e.abandoned = true
	e.match()
}

// Close disconnects. Operations that are not done fail with [ErrClosed], so wait
// for the sends that must arrive. The peer receives what has arrived, then [io.EOF].
func (e *Endpoint) Close() error {
	d := e.domain
	d.loop.Lock()
	d.settle(e)
	wasOpen := e.shut()
	d.loop.Unlock()
	if !wasOpen {
		return nil
	}
	return d.giveBack()
}

// settle waits until the peers know of each long message that was read. Their
// sends would fail otherwise, although they were received.
func (d *Domain) settle(endpoints ...*Endpoint) {
	ctx, cancel := context.WithTimeout(context.Background(), settleTime)
	defer cancel()
	for _, e := range endpoints {
		_ = d.loop.Await(ctx, &e.changed, func() bool { return e.err != nil || e.flow.confirmed == e.flow.local.Fetched })
	}
}

// shut closes the endpoint, and reports whether it was open.
func (e *Endpoint) shut() bool {
	if e.closed {
		return false
	}
	d := e.domain
	e.closed = true
	e.recall(errEndpointClosed)
	e.err, e.arrived = errEndpointClosed, ring.Queue[message]{}
	e.flow.close()
	e.staging.close()
	e.own.shut()
	delete(d.endpoints, e.serial)
	d.recent = nil
	d.cqNeeded -= e.sendRoom() + e.recvRoom()
	return true
}
