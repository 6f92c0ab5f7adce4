package conformance

import (
	"context"
	"errors"
	"time"

	"github.com/weft-rdma/weft/verbs"
)

var completions = group{tests: []test{
	pollingAloneMovesTraffic, sendsAndReceivesCanCompleteApart, cancelledWaitLeavesTheRequestPosted,
	eachWaiterGetsOneCompletion, armingGivesOneNotification, armingForSolicitedIgnoresTheRest,
	overfullListNamesTheFirstRequestNotPosted, overrunIsAnErrorAndAnEvent, overrunByAFlushFailsTheOtherQueuePairs,
	resizeKeepsTheCompletions,
}}

func pollingAloneMovesTraffic(r *rig) {
	const count = 50
	a, b := r.pair(0)
	for i := range uint64(count) {
		b.expect(i, 0)
		a.post(verbs.SendRequest{ID: i})
	}
	var batch [7]verbs.Completion
	for _, e := range []*end{b, a} {
		for next := uint64(0); next < count; check(r.ctx.Err()) {
			for _, c := range batch[:must(e.cq.Poll(batch[:]))] {
				check(c.Err)
				equal("the ID", c.ID, next)
				next++
			}
		}
		equal("the number of further completions", must(e.cq.Poll(batch[:])), 0)
		equal("the number that fit in nothing", must(e.cq.Poll(nil)), 0)
	}
}

func sendsAndReceivesCanCompleteApart(r *rig) {
	n := r.node(0)
	receives := n.queue(0)
	a, b := connect(n.end(verbs.QueuePairConfig{RecvQueue: receives}), r.node(0).rc())
	a.expect(1, 0)
	b.do(verbs.SendRequest{})
	a.reaches(b)
	equal("the ID in the queue of receives", must(receives.Wait(r.ctx)).ID, 1)
}

func cancelledWaitLeavesTheRequestPosted(r *rig) {
	a, b := r.pair(0)
	b.expect(1, 0)
	ctx, cancel := context.WithCancelCause(r.ctx)
	cause := errors.New("the user has left")
	time.AfterFunc(moment, func() { cancel(cause) })
	err := errorOf(b.cq.Wait(ctx))
	refused(err, context.Canceled)
	refused(err, cause)
	a.do(verbs.SendRequest{})
	b.done(1)
}

func eachWaiterGetsOneCompletion(r *rig) {
	const waiters = 10
	a, b := r.pair(0)
	taken := make([]int, waiters)
	join := r.spawn(func() { r.together(waiters, func(int) { taken[b.next().ID]++ }) })
	time.Sleep(moment)
	for i := range uint64(waiters) {
		b.expect(i, 0)
		a.post(verbs.SendRequest{})
	}
	join()
	for _, times := range taken {
		equal("how often a completion was taken", times, 1)
	}
}

func (e *end) notified(ctx context.Context) error {
	select {
	case <-e.cq.Notified():
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// tell sends peer an empty message, and leaves its completion there.
func (e *end) tell(peer *end, flags verbs.Flags) {
	peer.expect(0, 0)
	e.do(verbs.SendRequest{Flags: flags})
}

func armingGivesOneNotification(r *rig) {
	a, b := r.pair(0)
	a.tell(b, 0)
	b.done(0)
	r.timesOut(b.notified)
	for range 2 {
		check(b.cq.Arm(false))
		check(b.cq.Arm(true)) // the wider request stands
		r.timesOut(b.notified)
		a.tell(b, 0)
		check(b.notified(r.ctx))
		a.tell(b, 0)
		r.timesOut(b.notified)
	}
}

func armingForSolicitedIgnoresTheRest(r *rig) {
	r.needSoftware("does not say which completions are solicited")
	a, b := r.pair(0)
	check(b.cq.Arm(true))
	a.tell(b, 0)
	equal("the flags", b.done(0).Flags, 0)
	r.timesOut(b.notified)
	a.tell(b, verbs.Solicited)
	check(b.notified(r.ctx))
	equal("the flags", b.done(0).Flags, verbs.Solicited)

	check(b.cq.Arm(true))
	b.expect(1, 0)
	check(a.conn.Close())
	check(b.notified(r.ctx))
	b.failed(1, verbs.StatusFlushed)
}

func overfullListNamesTheFirstRequestNotPosted(r *rig) {
	const depth = 4
	a, b := r.ends(0, verbs.QueuePairConfig{SendDepth: depth, RecvDepth: depth})
	connect(a, b)
	stoppedAtDepth := func(err error) {
		refused(err, verbs.ErrQueueFull)
		var stop *verbs.PostError
		equal("whether it is a PostError", errors.As(err, &stop), true)
		equal("the index", stop.Index, depth)
	}
	stoppedAtDepth(b.qp.PostRecv(make([]verbs.RecvRequest, depth+2)...))
	equal("the error of a lone receive", b.qp.PostRecv(verbs.RecvRequest{}), verbs.ErrQueueFull)

	a.moveTo(verbs.StateDraining) // so that no request ends while the list is posted
	list := make([]verbs.SendRequest, depth+2)
	for i := range list {
		list[i] = verbs.SendRequest{ID: uint64(i), Op: verbs.OpWrite}
	}
	stoppedAtDepth(a.qp.PostSend(list...))
	equal("the error of a lone request", a.qp.PostSend(list[depth]), verbs.ErrQueueFull)
	a.moveTo(verbs.StateReadyToSend)
	for i := range uint64(depth) {
		a.done(i)
	}
	a.quiet()
	a.post(list[depth:]...)
	a.done(depth)
	a.done(depth + 1)
}

func overrunIsAnErrorAndAnEvent(r *rig) {
	const size = 4
	n := r.node(0)
	a, b := connect(r.node(0).rc(), n.end(verbs.QueuePairConfig{SendQueue: n.queue(size)}))
	for i := range uint64(size + 1) {
		b.expect(i, 0)
		a.post(verbs.SendRequest{})
	}
	event := b.event(verbs.EventOverrun)
	equal("the event's queue", event.CompletionQueue, b.cq)
	refused(event.Err, verbs.ErrOverrun, size)
	refused(b.event(verbs.EventQueuePairFailed).Err, verbs.ErrOverrun)
	b.inState(verbs.StateError)
	for i := range uint64(size) {
		b.done(i)
	}
	refused(errorOf(b.cq.Poll(make([]verbs.Completion, 1))), verbs.ErrOverrun)
	refused(errorOf(b.cq.Wait(r.ctx)), verbs.ErrOverrun)
	refused(a.ended(), a.abortion())
}

func overrunByAFlushFailsTheOtherQueuePairs(r *rig) {
	n := r.node(0)
	config := verbs.QueuePairConfig{SendQueue: n.queue(1)}
	flushed, bystander := n.end(config), n.end(config)
	flushed.expect(1, 0)
	flushed.expect(2, 0)
	time.Sleep(moment)
	flushed.moveTo(verbs.StateError)
	n.event(verbs.EventOverrun)
	equal("the queue pair that failed", n.event(verbs.EventQueuePairFailed).QueuePair, bystander.qp)
}

func resizeKeepsTheCompletions(r *rig) {
	n := r.node(0)
	a, b := connect(r.node(0).rc(), n.end(verbs.QueuePairConfig{SendQueue: n.queue(2)}))
	for i := range uint64(20) {
		if i == 2 {
			must(n.queue(0).Poll(make([]verbs.Completion, 1))) // any poll fetches what an adapter has completed
			refused(b.cq.Resize(1), verbs.ErrInvalid)
			check(b.cq.Resize(20))
		}
		b.expect(i, 0)
		a.do(verbs.SendRequest{})
	}
	for i := range uint64(20) {
		b.done(i)
	}
	check(b.cq.Resize(1))
	a.reaches(b)
}
