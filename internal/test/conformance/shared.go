package conformance

import (
	"github.com/weft-rdma/weft/verbs"
)

var sharedQueues = group{tests: []test{
	sharedQueueKeepsInterleavedMessagesApart, sharedQueueWarnsOnceWhenLow, failedQueuePairLeavesSharedReceivesToTheOthers,
	sharedQueueRefusesWhatItCannotHold,
}}

// A hub is a node whose queue pairs share their receives.
type hub struct {
	*node
	shared *verbs.SharedQueue
}

func (r *rig) hub(depth int) hub {
	n := r.node(verbs.CanSharedQueue)
	return hub{n, must(n.domain.NewSharedQueue(verbs.SharedQueueConfig{RecvDepth: depth}))}
}

func (h hub) spoke() (client, server *end) {
	return connect(h.rig.node(0).rc(), h.end(verbs.QueuePairConfig{Shared: h.shared}))
}

func (h hub) supply(count, size int) (buffers [][]byte) {
	for i := range count {
		buffers = append(buffers, h.blank(size))
		check(h.shared.PostRecv(verbs.RecvRequest{ID: uint64(i), Buffer: buffers[i]}))
	}
	return buffers
}

func sharedQueueKeepsInterleavedMessagesApart(r *rig) {
	const clients, each, size = 4, 5, 200_000
	h := r.hub(0)
	buffers := h.supply(clients*each, size)
	r.together(clients, func(client int) {
		a, b := h.spoke()
		for i := range each {
			a.post(verbs.SendRequest{Buffer: a.buffer(pattern(size, client*each+i))})
		}
		for i := range each {
			c := b.next()
			check(c.Err)
			equal("the queue pair", c.QueuePair, b.qp.Number())
			sameBytes("the message", buffers[c.ID], pattern(size, client*each+i))
		}
	})
}

func sharedQueueWarnsOnceWhenLow(r *rig) {
	h := r.hub(0)
	a, _ := h.spoke()
	h.supply(5, 0)
	check(h.shared.WarnBelow(4))
	a.do(verbs.SendRequest{})
	h.noEvent()
	a.do(verbs.SendRequest{})
	equal("the event's queue", h.event(verbs.EventReceivesLow).SharedQueue, h.shared)
	a.do(verbs.SendRequest{})
	check(h.shared.WarnBelow(4))
	check(h.shared.WarnBelow(0))
	a.do(verbs.SendRequest{})
	h.noEvent()
}

func failedQueuePairLeavesSharedReceivesToTheOthers(r *rig) {
	h := r.hub(0)
	_, failing := h.spoke()
	a, b := h.spoke()
	h.supply(1, 0)
	failing.moveTo(verbs.StateError)
	equal("the event's queue pair", h.event(verbs.EventLastReceive).QueuePair, failing.qp)
	failing.quiet()
	a.do(verbs.SendRequest{})
	b.done(0)
}

func sharedQueueRefusesWhatItCannotHold(r *rig) {
	h := r.hub(2)
	refused(h.shared.PostRecv(verbs.RecvRequest{Buffer: make([]byte, 1)}), verbs.ErrNotRegistered)
	h.supply(2, 0)
	refused(h.shared.PostRecv(verbs.RecvRequest{}), verbs.ErrQueueFull)
	refused(h.shared.WarnBelow(3), verbs.ErrInvalid, "depth")
	e := h.end(verbs.QueuePairConfig{Shared: h.shared})
	refused(e.qp.PostRecv(verbs.RecvRequest{}), verbs.ErrInvalid, "shared")
	refused(errorOf(r.nodeOn(h.device).domain.NewQueuePair(verbs.QueuePairConfig{SendQueue: e.cq, Shared: h.shared})), verbs.ErrInvalid, "domain")
	refused(h.shared.Close(), verbs.ErrBusy)
	check(e.qp.Close())
	check(h.shared.Close())
	refused(h.shared.PostRecv(verbs.RecvRequest{}), verbs.ErrClosed)
}
