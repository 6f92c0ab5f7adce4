package fabric

import (
	"fmt"

	"github.com/weft-rdma/weft/internal/driver"
	"github.com/weft-rdma/weft/internal/progress"
	"github.com/weft-rdma/weft/internal/ring"
	"github.com/weft-rdma/weft/verbs"
)

// An Op is what an [Operation] does.
type Op uint8

// The operations. Each has a blocking method of [Endpoint], which describes it.
const (
	OpSend Op = iota
	OpRecv
	OpWrite
	OpRead
	OpFetchAdd
	OpCompareSwap
)

func (o Op) String() string {
	if o > OpCompareSwap {
		return fmt.Sprintf("Op(%d)", uint8(o))
	}
	return [...]string{"send", "receive", "write", "read", "fetch-and-add", "compare-and-swap"}[o]
}

// An Operation is work for [Endpoint.Post].
type Operation struct {
	ID      uint64 // comes back in the completion
	Op      Op
	Buffer  []byte // what a send or write takes, or a receive or read fills
	Remote  Remote // where a write, read or atomic starts
	Value   uint64 // what an atomic adds or stores
	Compare uint64 // what OpCompareSwap expects
}

// An operation is an Operation under way.
type operation struct {
	Operation
	region *Region       // that holds Buffer, or nil
	lease  *verbs.Region // Buffer's registration for this operation alone, or nil

	changed progress.Signal
	outcome
}

// An outcome is how far an operation has come.
type outcome struct {
	blocking  bool // a call waits for it, and no completion is queued
	revocable bool // that call's context can end
	started   bool // the device or the peer has its buffer
	filled    bool // a receive has its result, and waits for those before it
	done      bool

	n     int
	found uint64
	err   error
}

// Post starts an operation without waiting. Unless it returns an error, exactly
// one [Completion] follows on the endpoint's Queue.
func (e *Endpoint) Post(op Operation) error {
	loop := &e.domain.loop
	loop.Lock()
	err := e.enter(&op)
	loop.Unlock()
	return err
}

func (e *Endpoint) enter(op *Operation) error {
	if e.closed || op.Op > OpRecv || len(op.Buffer) > maxBundled { // nothing else can be wrong
		if err := e.check(op); err != nil {
			return err
		}
	}
	posted, depth := &e.sends, e.config.SendDepth
	if op.Op == OpRecv {
		posted, depth = &e.recvs, e.config.RecvDepth
	}
	switch {
	case e.config.Queue.closed:
		return errQueueClosed
	case *posted >= depth:
		return ErrQueueFull
	}
	if *posted++; op.Op == OpSend && e.addToBundle(op.ID, op.Buffer) {
		return nil
	}
	o := e.domain.pool.takeOperation()
	if o.ID, o.Op, o.Buffer = op.ID, op.Op, op.Buffer; op.Op > OpRecv {
		o.Remote, o.Value, o.Compare = op.Remote, op.Value, op.Compare
	}
	e.submit(o)
	return nil
}

func (e *Endpoint) check(op *Operation) error {
	limits := &e.domain.limits
	switch atomic := op.Op >= OpFetchAdd; {
	case e.closed:
		return errEndpointClosed
	case op.Op > OpCompareSwap:
		return invalid("there is no operation %v", op.Op)
	case op.Op == OpRecv:
		return nil
	case len(op.Buffer) > limits.MaxMessage:
		return fmt.Errorf("%w: a %v of %d bytes is longer than the limit of %d", ErrLimit, op.Op, len(op.Buffer), limits.MaxMessage)
	case atomic && (op.Remote.Len < 8 || op.Remote.Addr%8 != 0):
		return invalid("an atomic needs 8 remote bytes on a multiple of 8, not %d at %#x", op.Remote.Len, op.Remote.Addr)
	case atomic && op.Buffer != nil:
		return invalid("an atomic takes no Buffer: its result is the completion's Value")
	case op.Op != OpSend && uint64(len(op.Buffer)) > op.Remote.Len:
		return invalid("a %v of %d bytes does not fit the remote region of %d", op.Op, len(op.Buffer), op.Remote.Len)
	}
	return nil
}

func (e *Endpoint) submit(o *operation) {
	e.domain.attach(o)
	switch {
	case o.Op == OpRecv:
		// With no message here and slots for the next, there is only to wait.
		if e.receives.Push(o); e.arrived.Len() > 0 || e.protocol != Extended || e.err != nil {
			e.match()
			e.report()
		}
	case e.err != nil:
		e.complete(o, e.err)
	default:
		e.waiting.Push(o)
		e.transmit()
	}
}

// release gives the operation's buffer back.
func (e *Endpoint) release(o *operation) {
	o.detach()
	if o.lease != nil {
		e.domain.pool.endLease(o.lease)
		o.lease = nil
	}
}

// complete reports the end of an operation that is in no queue any more.
func (e *Endpoint) complete(o *operation, err error) {
	e.release(o)
	if err == nil && o.Op != OpRecv {
		o.n = len(o.Buffer)
	}
	if o.blocking {
		o.done, o.err = true, err
		o.changed.Raise()
		return
	}
	if o.Op == OpRecv {
		e.recvs--
	} else {
		e.sends--
	}
	e.queueCompletion(o.ID, o.Op, o.n, err).Value = o.found
	e.domain.pool.putOperation(o)
}

// queueCompletion fills the entry in place: to build it and then copy it stalls the CPU.
func (e *Endpoint) queueCompletion(id uint64, op Op, n int, err error) *Completion {
	q := e.config.Queue
	c := q.entries.Next()
	c.ID, c.Op, c.Endpoint, c.Len, c.Value, c.Err = id, op, e, n, 0, err
	q.changed.Raise()
	return c
}

// operations lists those of the endpoint that are not done.
func (e *Endpoint) operations() (all []*operation) {
	for _, queue := range [...]*ring.Queue[*operation]{&e.waiting, &e.offered, &e.receives} {
		for i := range queue.Len() {
			all = append(all, *queue.At(i))
		}
	}
	for i := range e.requests.Len() {
		if o := e.requests.At(i).op; o != nil && o.Op != OpRecv {
			all = append(all, o)
		}
	}
	return all
}

// cancel ends o now. If it has started, that takes the connection with it.
func (e *Endpoint) cancel(o *operation, cause error) {
	if o.started {
		// The cause is only named, since the other operations did not time out.
		e.abort(driver.Errorf(ErrClosed, "the connection ended when a %v under way was cancelled: %s", o.Op, cause.Error()))
		e.recall(e.err)
		return
	}
	queue := &e.waiting
	if o.Op == OpRecv {
		queue = &e.receives
	}
	for i := range queue.Len() {
		if *queue.At(i) == o {
			queue.Remove(i)
			break
		}
	}
	e.complete(o, cause)
	e.advance()
}
