package fabric

import (
	"context"
	"errors"
	"time"

	"github.com/weft-rdma/weft/internal/base/list"
	"github.com/weft-rdma/weft/internal/wire/extended"
	"github.com/weft-rdma/weft/verbs"
)

// settleTime bounds how long Close waits for what its peers are still owed.
const settleTime = time.Second

// An Endpoint sends and receives. Its [Type] says to whom, and how reliably.
type Endpoint struct {
	domain     *Domain
	config     Config
	maxMessage int
	own        CompletionQueue
	tasks      tasks

	allowed      opSet
	closing      bool // Close waits for what its peers are owed
	closed       bool
	sends, recvs int                   // operations of Post that have not completed
	unreported   int                   // outgoing operations whose ends the program does not await
	live         list.List[*operation] // all that have not ended, oldest first
	matcher      *matcher
	conns        list.List[*conn]
	changed      watchers

	// An endpoint with one queue pair has a sole peer. The others have a peerTable.
	sole  *peer
	peers *peerTable

	connection // of MSG
	identity   // of RDM and DGRAM
}

// NewEndpoint makes an endpoint. One of type MSG is for [Endpoint.Connect] or
// [Request.Accept]; operations may be posted at once, and start when it is
// connected. The others are ready, at their [Endpoint.Addr].
func (d *Domain) NewEndpoint(config Config) (*Endpoint, error) {
	if err := config.complete(d); err != nil {
		return nil, err
	}
	if err := d.retain(); err != nil {
		return nil, err
	}
	e := d.newEndpoint(config)
	if err := e.enable(); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return e, nil
}

func (d *Domain) newEndpoint(config Config) *Endpoint {
	e := &Endpoint{domain: d, config: config, maxMessage: d.main.limits.MaxMessage}
	if e.own.domain = d; config.Queue == nil {
		e.config.Queue = &e.own
	}
	e.allowed = [...]opSet{MSG: allOps, RDM: allOps, DGRAM: datagramOps, receiveOnly: receiveOps}[config.Type]
	if config.Shared != nil {
		e.matcher, e.allowed = config.Shared.receiver.matcher, e.allowed&^receiveOps
	} else {
		e.matcher = &matcher{owner: e, limit: config.MaxUnexpected}
	}
	return e
}

// enable adds the endpoint to its domain, and gives it what its type needs.
func (e *Endpoint) enable() error {
	d := e.domain
	var listeners []*verbs.Listener
	if kind := e.config.Type; kind == RDM || kind == DGRAM {
		var err error
		if listeners, err = e.listen(); err != nil {
			return err
		}
	}
	d.loop.Lock()
	defer d.loop.Unlock()
	err := e.enableLocked(listeners)
	if err != nil {
		for _, l := range listeners {
			l.Close()
		}
	}
	return err
}

func (e *Endpoint) enableLocked(listeners []*verbs.Listener) error {
	d := e.domain
	if d.closed {
		return errDomainClosed
	}
	switch d.endpoints[e] = struct{}{}; {
	case e.config.Type == receiveOnly:
	case e.config.Type == MSG:
		l, err := e.newSoleConn(verbs.RC)
		if err == nil && e.config.Protocol == Plain {
			l.speakPlain()
		}
		return err
	case e.usesUD():
		return e.enableDatagrams(listeners[0])
	default:
		e.enablePeerTable(listeners)
	}
	return nil
}

func (e *Endpoint) newSoleConn(kind verbs.Type) (*conn, error) {
	c, err := e.newConn(e.domain.main, kind, e.recvQueueDepth())
	if err == nil {
		e.sole = &peer{out: c}
		c.peer = e.sole
	}
	return c, err
}

// recvQueueDepth is that of a sole conn. Receives beyond it wait in the matcher.
func (e *Endpoint) recvQueueDepth() int {
	if e.config.Type == DGRAM {
		return min(datagramSlots, e.domain.main.limits.MaxDepth)
	}
	return min(max(e.config.RecvDepth, maxWindow), e.domain.main.limits.MaxDepth)
}

// Domain returns the endpoint's domain, in which to register memory.
func (e *Endpoint) Domain() *Domain { return e.domain }

// Queue returns the queue that gets the completions of Post. The endpoint's own closes with it.
func (e *Endpoint) Queue() *CompletionQueue { return e.config.Queue }

// MaxMessage returns the most bytes that one of the endpoint's operations may move.
func (e *Endpoint) MaxMessage() int { return e.maxMessage }

// peerAt returns the peer that operations for addr wait with, or nil.
func (e *Endpoint) peerAt(addr Addr) *peer {
	if e.sole != nil {
		return e.sole
	}
	return e.peers.find(addr)
}

// clearConn returns the extended conn on which a message for addr would be the next to leave, or nil.
func (e *Endpoint) clearConn(addr Addr) *conn {
	if p := e.peerAt(addr); p != nil && p.out != nil && p.waiting.Len() == 0 {
		if l := p.out; l.protocol == Extended && l.open && l.err == nil {
			return l
		}
	}
	return nil
}

// Flush waits until no posted operation is under way but receives. A failure is in its completion.
func (e *Endpoint) Flush(ctx context.Context) error {
	e.domain.loop.Lock()
	defer e.domain.loop.Unlock()
	return e.domain.watch(ctx, &e.changed, true, func() bool {
		for n := e.conns.Front(); n != nil && e.sends > 0; n = n.Next() {
			n.Value.forceCompletion()
		}
		return e.sends == 0 && e.unreported == 0
	})
}

// Close disconnects. It gives [Silent] operations a second to end. Others that
// are not done fail with [ErrClosed], so wait for the sends that must arrive.
// A MSG peer receives what has arrived, and then [io.EOF]. If a Silent
// operation did not end, that may be [ErrAborted] instead.
func (e *Endpoint) Close() error {
	d := e.domain
	d.loop.Lock()
	d.settle(e)
	wasOpen := e.shut()
	d.loop.Unlock()
	if !wasOpen {
		return nil
	}
	e.tasks.stop()
	return d.giveBack()
}

// settle waits for what the program cannot: its silent operations, and the
// replies without which a peer's send would fail although it was received.
func (d *Domain) settle(endpoints ...*Endpoint) {
	ctx, cancel := context.WithTimeout(context.Background(), settleTime)
	defer cancel()
	for _, e := range endpoints {
		e.closing = true
		e.settled() // which starts its round trips, so that they overlap
	}
	for _, e := range endpoints {
		_ = d.watch(ctx, &e.changed, true, e.settled)
	}
}

func (e *Endpoint) settled() bool {
	e.sayGoodbye()
	settled := e.unreported == 0
	for n := e.conns.Front(); n != nil; n = n.Next() {
		if l := n.Value; e.unreported > 0 || l.owesReplies() {
			l.forceCompletion()
			settled = false
		}
	}
	return settled
}

// shut closes the endpoint, and reports whether it was open.
func (e *Endpoint) shut() bool {
	if e.closed {
		return false
	}
	e.closed, e.allowed = true, 0
	if e.peers != nil {
		e.peers.shut()
	}
	for e.conns.Len() > 0 {
		e.conns.Front().Value.closeNow(errEndpointClosed)
	}
	if x := e.matcher; x.owner == e {
		x.eachPosted(func(o *operation) { o.withdraw(errEndpointClosed) })
		cancelAll(e.live.Values(), errEndpointClosed) // what a shared queue is reading on the conns of others
		x.purge(func(*message) bool { return true })
	}
	e.own.shut()
	e.changed.raise()
	delete(e.domain.endpoints, e)
	return true
}

// mode returns what the endpoint's connections are for.
func (e *Endpoint) mode() extended.Mode {
	switch {
	case e.config.Type == RDM:
		return extended.Reliable
	case e.config.Type == DGRAM:
		return extended.Datagram
	case e.config.LongData:
		return extended.Long
	}
	return extended.Connected
}
