package conformance

import (
	"bytes"
	"cmp"
	"context"
	"sync"
	"testing"
	"time"

	"github.com/weft-rdma/weft/internal/test/testnet"
	"github.com/weft-rdma/weft/verbs"
)

const (
	remoteRights = verbs.RemoteRead | verbs.RemoteWrite | verbs.RemoteAtomic
	allRights    = remoteRights | verbs.LocalWrite | verbs.BindWindows

	// moment is how long a test watches for what must not happen.
	moment = 10 * time.Millisecond
)

// A rig is one run of a test.
type rig struct {
	*testing.T
	net     *testnet.Net
	ctx     context.Context
	cancel  func()
	spawned sync.WaitGroup
}

// report, when deferred, turns a failure into the test's.
func (r *rig) report() {
	switch cause := recover().(type) {
	case nil:
	case failure:
		if !r.Failed() { // the later ones follow from the cancellation
			r.Error(string(cause))
		}
		r.cancel()
	default:
		panic(cause)
	}
}

// spawn runs work in a goroutine, and returns a function that waits for it.
func (r *rig) spawn(work func()) (join func()) {
	done := make(chan struct{})
	r.spawned.Go(func() {
		defer close(done)
		defer r.report()
		work()
	})
	return func() { <-done }
}

// together runs work(0) to work(count-1) at once, and waits for them.
func (r *rig) together(count int, work func(i int)) {
	for i := range count {
		defer r.spawn(func() { work(i) })()
	}
}

// until waits for what no call can wait for.
func (r *rig) until(what string, done func() bool) {
	for !done() {
		if r.ctx.Err() != nil {
			fail("gave up waiting until %s", what)
		}
		time.Sleep(200 * time.Microsecond)
	}
}

// timesOut checks that wait finds nothing for a moment.
func (r *rig) timesOut(wait func(context.Context) error) {
	ctx, cancel := context.WithTimeout(r.ctx, moment)
	defer cancel()
	refused(wait(ctx), context.DeadlineExceeded)
}

// A node is a domain of a device.
type node struct {
	*rig
	device *verbs.Device
	domain *verbs.Domain
	limits verbs.Attributes
}

// node opens a device, and skips the test unless that has the capabilities.
func (r *rig) node(needs verbs.Capabilities) *node {
	n := r.nodeOn(r.net.Open())
	n.need(needs)
	return n
}

func (n *node) need(want verbs.Capabilities) {
	if !n.can(want) {
		n.Skipf("the device lacks the capability %v", want&^n.limits.Capabilities)
	}
}

func (r *rig) nodeOn(device *verbs.Device) *node {
	return &node{r, device, must(device.NewDomain()), device.Attributes()}
}

func (n *node) can(want verbs.Capabilities) bool { return n.limits.Capabilities&want == want }

// mtu returns the device's MTU, or a usual one if its link has none.
func (n *node) mtu() int { return cmp.Or(n.limits.MTU, 4096) }

// settle orders the test's accesses to memory with those of the device, for the
// race detector, which sees no order through a socket.
func (n *node) settle() { n.device.Counters() }

// region returns a page-aligned region with a copy of content.
func (n *node) region(content []byte, access verbs.Access) *verbs.Region {
	region := must(n.domain.Alloc(len(content), access))
	copy(region.Bytes(), content)
	n.settle()
	return region
}

// buffer returns registered memory with a copy of content.
func (n *node) buffer(content []byte) []byte { return n.region(content, verbs.LocalWrite).Bytes() }

// blank returns registered zeros.
func (n *node) blank(size int) []byte { return must(n.domain.Alloc(size, verbs.LocalWrite)).Bytes() }

// holds checks the node's memory.
func (n *node) holds(memory, want []byte) {
	n.settle()
	sameBytes("the memory", memory, want)
	n.settle()
}

func (n *node) queue(size int) *verbs.CompletionQueue {
	return must(n.device.NewCompletionQueue(verbs.CompletionQueueConfig{Size: size}))
}

func (n *node) listen(config verbs.ListenConfig) *verbs.Listener {
	return must(n.device.Listen(testnet.ListenURL(n.device), config))
}

// event checks the kind of the device's next event.
func (n *node) event(kind verbs.EventKind) verbs.Event {
	event := must(n.device.NextEvent(n.ctx))
	equal("the event's kind", event.Kind, kind)
	return event
}

func (n *node) noEvent() {
	n.timesOut(func(ctx context.Context) error { return errorOf(n.device.NextEvent(ctx)) })
}

// An end is a queue pair and the queue of its completions.
type end struct {
	*node
	cq   *verbs.CompletionQueue
	qp   *verbs.QueuePair
	conn *verbs.Conn
}

func (n *node) end(config verbs.QueuePairConfig) *end {
	if config.SendQueue == nil {
		config.SendQueue = n.queue(0)
	}
	return &end{node: n, cq: config.SendQueue, qp: must(n.domain.NewQueuePair(config))}
}

func (n *node) rc() *end { return n.end(verbs.QueuePairConfig{}) }

// ends returns queue pairs on two devices, not yet connected.
func (r *rig) ends(needs verbs.Capabilities, config verbs.QueuePairConfig) (a, b *end) {
	return r.node(needs).end(config), r.node(needs).end(config)
}

// pair returns connected RC queue pairs on two devices.
func (r *rig) pair(needs verbs.Capabilities) (a, b *end) {
	return connect(r.node(needs).rc(), r.node(needs).rc())
}

func connect(a, b *end) (_, _ *end) { return connectWith(a, b, verbs.ConnConfig{}) }

// connectWith lets a dial b, both with config.
func connectWith(a, b *end, config verbs.ConnConfig) (_, _ *end) {
	listener := b.listen(verbs.ListenConfig{})
	defer listener.Close()
	connectAt(listener, a, b, config)
	return a, b
}

func connectAt(listener *verbs.Listener, a, b *end, config verbs.ConnConfig) {
	a.conn = must(a.qp.Connect(a.ctx, listener.URL(), config))
	// A dial that fails must not leave the test waiting for its request.
	ctx, cancel := context.WithCancelCause(b.ctx)
	defer cancel(nil)
	dial := a.conn.Context()
	defer context.AfterFunc(dial, func() { cancel(context.Cause(dial)) })()
	request := must(listener.Next(ctx))
	// Where requests are packets, one of another process may still come for a port that has just been freed.
	for a.can(verbs.CanConnectByHand) && !a.isAdapter() && request.RemoteURL() != a.conn.LocalURL() {
		check(request.Reject(nil))
		request = must(listener.Next(ctx))
	}
	b.conn = must(request.Accept(b.qp, config))
	check(a.conn.Wait(a.ctx))
	check(b.conn.Wait(b.ctx))
}

// toward returns the attributes with the path to e filled in.
func (e *end) toward(attributes verbs.QueuePairAttributes) verbs.QueuePairAttributes {
	path := testnet.PathTo(e.device)
	attributes.Remote, attributes.LID, attributes.RemoteQP = path.Remote, path.LID, e.qp.Number()
	return attributes
}

// join connects a and b by hand.
func join(a, b *end, attributes verbs.QueuePairAttributes) {
	check(a.qp.Ready(b.toward(attributes)))
	check(b.qp.Ready(a.toward(attributes)))
}

// joined returns queue pairs on two devices, connected by hand.
func (r *rig) joined(needs verbs.Capabilities, kind verbs.Type, attributes verbs.QueuePairAttributes) (a, b *end) {
	a, b = r.ends(needs|verbs.CanConnectByHand, verbs.QueuePairConfig{Type: kind})
	join(a, b, attributes)
	return a, b
}

func (e *end) post(requests ...verbs.SendRequest) { check(e.qp.PostSend(requests...)) }

// expect posts a receive, and returns its buffer.
func (e *end) expect(id uint64, size int) []byte {
	buffer := e.blank(size)
	check(e.qp.PostRecv(verbs.RecvRequest{ID: id, Buffer: buffer}))
	return buffer
}

func (e *end) next() verbs.Completion { return must(e.cq.Wait(e.ctx)) }

// done checks that the next completion is the success of request id.
func (e *end) done(id uint64) verbs.Completion {
	c := e.next()
	check(c.Err)
	equal("the completion's ID", c.ID, id)
	equal("the completion's status", c.Status, verbs.StatusSuccess)
	equal("the completion's queue pair", c.QueuePair, e.qp.Number())
	return c
}

// failed checks that the next completion is the failure of request id.
func (e *end) failed(id uint64, status verbs.Status, words ...any) verbs.Completion {
	c := e.next()
	refused(c.Err, status, words...)
	equal("the completion's ID", c.ID, id)
	equal("the completion's status", c.Status, status)
	return c
}

// unconfirmed reports whether the request completes before the peer has seen it.
func (e *end) unconfirmed(request verbs.SendRequest) bool {
	return request.Op <= verbs.OpWrite && !e.can(verbs.CanConfirm) && e.conn != nil
}

// do carries out one request. On RC, the peer has taken it afterwards.
func (e *end) do(request verbs.SendRequest) verbs.Completion {
	e.post(request)
	c := e.done(request.ID)
	equal("the completion's operation", c.Op, request.Op)
	if e.unconfirmed(request) {
		e.do(verbs.SendRequest{Op: verbs.OpRead}) // which is answered after all before it
	}
	return c
}

// attempt posts a request that must fail.
func (e *end) attempt(request verbs.SendRequest, status verbs.Status, words ...any) verbs.Completion {
	e.post(request)
	return e.failed(request.ID, status, words...)
}

// turnedDown posts a request that the peer must refuse. If that can complete
// first, the end of the connection and all that follows must tell the status.
func (e *end) turnedDown(request verbs.SendRequest, status verbs.Status, words ...any) {
	if e.isMute() {
		e.cutOff(request)
		return
	}
	if !e.unconfirmed(request) {
		e.attempt(request, status, e.details(words...)...)
		return
	}
	e.post(request)
	refused(e.ended(), status, words...)
	own := make([]verbs.Completion, 1)
	if must(e.cq.Poll(own)) == 0 {
		equal("the flags of a request without a completion", request.Flags&verbs.Unsignaled, verbs.Unsignaled)
	} else {
		equal("the completion's ID", own[0].ID, request.ID)
	}
	if own[0].Err != nil {
		refused(own[0].Err, status, words...)
	} else {
		refused(e.event(verbs.EventQueuePairFailed).Err, status, words...)
	}
	refused(e.attempt(verbs.SendRequest{}, verbs.StatusFlushed).Err, status)
}

func (e *end) write(to verbs.Remote, content []byte) {
	e.do(verbs.SendRequest{Op: verbs.OpWrite, Buffer: e.buffer(content), Remote: to})
}

func (e *end) read(from verbs.Remote) []byte {
	buffer := e.blank(int(from.Len))
	e.do(verbs.SendRequest{Op: verbs.OpRead, Buffer: buffer, Remote: from})
	return bytes.Clone(buffer)
}

// reaches checks that a message gets from e to peer.
func (e *end) reaches(peer *end) {
	const id = 1 << 40
	content := pattern(100, int(e.qp.Number()))
	buffer := peer.expect(id, len(content))
	e.post(verbs.SendRequest{ID: id, Buffer: e.buffer(content)})
	e.done(id)
	equal("the message's length", peer.done(id).Len, len(content))
	peer.holds(buffer, content)
}

// quiet checks that no completion comes for a moment.
func (e *end) quiet() {
	e.timesOut(func(ctx context.Context) error { return errorOf(e.cq.Wait(ctx)) })
}

func (e *end) inState(want verbs.State) {
	state, _ := e.qp.Query()
	equal("the state", state, want)
}

func (e *end) moveTo(state verbs.State) {
	_, attributes := e.qp.Query()
	check(e.qp.Modify(state, attributes))
}

// ended waits for the end of the connection, and returns its cause.
func (e *end) ended() error {
	select {
	case <-e.conn.Context().Done():
	case <-e.ctx.Done():
		fail("the connection did not end")
	}
	return context.Cause(e.conn.Context())
}
