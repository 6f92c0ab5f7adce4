package soft

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/weft-rdma/weft/internal/base/ring"
	"github.com/weft-rdma/weft/internal/driver"
	"github.com/weft-rdma/weft/internal/host/node"
)

// A QueuePair is the queues and the state of a queue pair. A transport embeds it in its own.
type QueuePair struct {
	Num        uint32
	Type       driver.Type
	State      driver.State
	Attributes driver.QueuePairAttributes
	Sends      ring.Queue[Send]

	resource
	owner          any
	domain         *domain
	sendCQ, recvCQ *completionQueue
	sendDepth      int
	recvs          recvQueue
	shared         *sharedQueue
	groups         []netip.Addr
	plan           *driver.DialPlan
	handler        driver.Handler                 // or nil
	handles        map[driver.Path]*AddressHandle // see Aim
	current        Recv
	received       int   // bytes of the send under way
	slotted        bool  // sends go to the handler, and take no receive
	receiving      bool  // current holds a receive
	keeping        bool  // see KeepReceives
	draining       bool  // EventDrained is due
	flag           flag  // of the write under way
	flushed        error // what sends complete with, in the two states of error
}

func (d *domain) NewQueuePair(owner any, config driver.QueuePairConfig) (driver.QueuePair, error) {
	d.core.Lock()
	defer d.core.Unlock()
	base := QueuePair{
		Type: config.Type, State: driver.StateInit, resource: resource{core: d.core}, owner: owner, domain: d,
		sendCQ: config.SendQueue.(*completionQueue), recvCQ: config.RecvQueue.(*completionQueue),
		sendDepth: config.SendDepth, recvs: recvQueue{depth: config.RecvDepth},
	}
	err := cmp.Or(d.check("domain"), base.sendCQ.failure(), base.recvCQ.failure())
	if config.Shared != nil {
		base.shared = config.Shared.(*sharedQueue)
		err = cmp.Or(err, base.shared.check("shared queue"))
	}
	if limit := node.Current().Limits.MaxQueuePairs; err == nil && limit > 0 && d.core.queuePairs >= limit {
		err = TooManyQueuePairs(limit)
	}
	if err != nil {
		return nil, err
	}
	q, err := d.core.transport.NewQueuePair(base)
	if err == nil {
		base.use(1)
	}
	return q, err
}

// use adds n to the users of all that q depends on.
func (q *QueuePair) use(n int) {
	q.core.queuePairs += n
	q.domain.users += n
	q.sendCQ.users += n
	q.recvCQ.users += n
	if q.shared != nil {
		q.shared.users += n
	}
}

func (q *QueuePair) Number() uint32 { return q.Num }

func (q *QueuePair) Query() (driver.State, driver.QueuePairAttributes) {
	q.core.Lock()
	defer q.core.Unlock()
	return q.State, q.Attributes
}

// Check returns an error if the queue pair is closed.
func (q *QueuePair) Check() error { return q.check("queue pair") }

// SharesReceives reports whether the receives come from a shared queue.
func (q *QueuePair) SharesReceives() bool { return q.shared != nil }

// Overrun returns the error of a completion queue of q that has overrun, or nil.
func (q *QueuePair) Overrun() error { return cmp.Or(q.sendCQ.overrun, q.recvCQ.overrun) }

// FailOverrun clears c.Overran, and calls fail for each of a transport's queue
// pairs that still works, but whose completions can no longer be reported.
func FailOverrun[Q interface{ base() *QueuePair }](c *Core, queuePairs map[uint32]Q, fail func(Q, error)) {
	c.Overran = false
	for _, q := range queuePairs {
		if err := q.base().Overrun(); err != nil && q.base().State != driver.StateError {
			fail(q, err)
		}
	}
}

func (q *QueuePair) base() *QueuePair { return q }

// Raise reports an event of the queue pair.
func (q *QueuePair) Raise(kind driver.EventKind, err error) { q.core.Raise(kind, q.owner, err) }

// CheckStep returns an error unless the program may move q to the given state.
func (q *QueuePair) CheckStep(to driver.State) error {
	return cmp.Or(q.Check(), CheckStep(q.State, to))
}

// CheckStep returns an error unless one state leads to the other (IBTA 10.3.1).
func CheckStep(from, to driver.State) error {
	var allowed bool
	switch to {
	case driver.StateReset, driver.StateError:
		allowed = true
	case driver.StateInit:
		allowed = from <= driver.StateInit
	case driver.StateReadyToReceive:
		allowed = from == driver.StateInit
	case driver.StateReadyToSend:
		allowed = from >= driver.StateReadyToReceive && from != driver.StateError
	case driver.StateDraining:
		allowed = from == driver.StateReadyToSend || from == driver.StateDraining
	}
	if !allowed {
		return fmt.Errorf("%w: a queue pair cannot go from %q to %q; the way is reset, init, ready to receive, ready to send",
			driver.ErrState, from, to)
	}
	return nil
}

// Step moves q to a state from StateInit to StateDraining, with the attributes that the step takes.
func (q *QueuePair) Step(to driver.State, from *driver.QueuePairAttributes) {
	TakeAttributes(&q.Attributes, from, q.State, to)
	q.draining = to == driver.StateDraining && (q.draining || q.State != to)
	q.State, q.flushed = to, nil
	q.CheckDrained()
}

// TakeAttributes copies to a those that a step between two states takes.
func TakeAttributes(a, from *driver.QueuePairAttributes, state, to driver.State) {
	a.Deny, a.QKey = from.Deny, from.QKey
	if to >= driver.StateReadyToReceive {
		a.RNRDelay = from.RNRDelay
	}
	switch {
	case to == driver.StateReadyToReceive:
		a.Local, a.Remote, a.TrafficClass, a.RemoteQP = from.Local, from.Remote, from.TrafficClass, from.RemoteQP
		a.MTU, a.RecvPSN, a.MaxInboundReads = from.MTU, from.RecvPSN, from.MaxInboundReads
	case state == driver.StateReadyToReceive:
		a.SendPSN, a.MaxReads = from.SendPSN, from.MaxReads
		a.Timeout, a.Retries, a.RNRRetries = from.Timeout, from.Retries, from.RNRRetries
	}
}

// Reset drops all requests and attributes.
func (q *QueuePair) Reset() {
	q.State, q.Attributes, q.flushed = driver.StateReset, driver.QueuePairAttributes{}, nil
	q.Sends, q.recvs.posted = ring.Queue[Send]{}, ring.Queue[Recv]{}
	q.current, q.received, q.receiving, q.draining, q.keeping = Recv{}, 0, false, false, false
	q.flag.held = 0
}

// FailSends moves q to StateSendError and flushes its sends.
func (q *QueuePair) FailSends(cause error) {
	q.State, q.flushed = driver.StateSendError, driver.FlushedBy(cause)
	q.flushSends()
}

// Fail moves q to StateError and flushes its requests.
func (q *QueuePair) Fail(cause error) {
	q.State, q.flushed = driver.StateError, driver.FlushedBy(cause)
	q.keeping = q.keeping && q.Sends.Len() == 0 && errors.Is(cause, driver.ErrDisconnected)
	if q.flushSends(); !q.keeping {
		q.endReceives()
	}
	if q.handler != nil {
		q.handler.Ended(cause)
	}
}

func (q *QueuePair) endReceives() {
	q.flushRecvs()
	if q.shared != nil {
		q.Raise(driver.EventLastReceive, nil)
	}
}

// Causes of a queue pair's failure that the program brought about.
var (
	ErrMovedToError = errors.New("the queue pair was moved to the error state")
	ErrReset        = errors.New("the queue pair was reset")
)

// CheckFree returns an error unless q, which may be busy connecting, can be connected.
func (q *QueuePair) CheckFree(connecting bool) error {
	return cmp.Or(q.Check(), CheckFree(q.State, connecting))
}

// CheckFree is that check of the state alone.
func CheckFree(state driver.State, connecting bool) error {
	if state != driver.StateInit || connecting {
		return fmt.Errorf("%w: the queue pair is connecting or in the state %q, and must be new or taken through reset to init",
			driver.ErrState, state)
	}
	return nil
}

// Patience returns how long the peer may make no progress.
func (q *QueuePair) Patience() time.Duration {
	return Patience(q.Attributes.Timeout, q.Attributes.Retries)
}

// Patience returns the time that a timeout and its retries add up to.
func Patience(timeout time.Duration, retries int) time.Duration {
	tries := time.Duration(driver.Count(retries) + 1)
	return min(timeout, driver.Forever/tries) * tries
}

// QKeyOf returns the Q_Key of a UD send. One with the top bit set is not the request's to choose (IBTA 10.2.5).
func (q *QueuePair) QKeyOf(s *Send) uint32 {
	if s.QKey>>31 != 0 {
		return q.Attributes.QKey
	}
	return s.QKey
}

// CheckDrained raises EventDrained, once, when no request of a draining queue pair is under way.
func (q *QueuePair) CheckDrained() {
	if q.draining && (q.Sends.Len() == 0 || !q.Sends.At(0).Started) {
		q.draining = false
		q.Raise(driver.EventDrained, nil)
	}
}

// ReleaseWith closes q, once. The transport's stop must leave it in StateError.
func (q *QueuePair) ReleaseWith(stop func(cause error)) {
	if q.Check() != nil {
		return
	}
	q.closed = true
	stop(q.Check())
	for _, group := range q.groups {
		q.core.dropMember(group, q.Num)
	}
	q.use(-1)
	q.core.Forget(q.owner)
}

// CloseWith is ReleaseWith that takes the lock.
func (q *QueuePair) CloseWith(stop func(cause error)) error {
	q.core.Lock()
	defer q.core.Unlock()
	q.ReleaseWith(stop)
	return nil
}
