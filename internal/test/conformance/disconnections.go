package conformance

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/weft-rdma/weft/verbs"
)

var disconnections = group{tests: []test{
	idlePeerLearnsOfACloseOnce, closingAQueuePairOrDeviceDisconnects, bothEndsCanCloseAtOnce, deliveredSendSucceedsThoughThePeerClosesAtOnce,
	closeInsideAnEventHandler, closingAListenerEndsTheDialsUnderWay, connectionsOutliveTheirListener,
}}

func idlePeerLearnsOfACloseOnce(r *rig) {
	for side := range 2 {
		closer, idler := r.pair(0)
		if side == 1 {
			closer, idler = idler, closer
		}
		for i := range uint64(3) {
			closer.expect(i, 8)
			idler.expect(i, 8)
		}
		check(closer.conn.Close())
		for e, cause := range map[*end]error{closer: verbs.ErrClosed, idler: verbs.ErrDisconnected} {
			refused(e.ended(), cause)
			flushed := make([]verbs.Completion, 4)
			equal("the number of receives flushed", must(e.cq.Poll(flushed)), 3)
			for i, c := range flushed[:3] {
				equal("the ID", c.ID, uint64(i))
				refused(c.Err, verbs.StatusFlushed)
				refused(c.Err, cause)
			}
			e.inState(verbs.StateError)
			check(e.conn.Close())
			refused(e.ended(), cause)
		}
		idler.noEvent()
	}
}

func closingAQueuePairOrDeviceDisconnects(r *rig) {
	a, b := r.pair(0)
	check(a.qp.Close())
	refused(a.ended(), net.ErrClosed)
	refused(b.ended(), verbs.ErrDisconnected)
	a, b = connect(a.rc(), b.rc())
	check(b.device.Close())
	refused(b.ended(), verbs.ErrClosed)
	refused(a.ended(), verbs.ErrDisconnected)
}

func bothEndsCanCloseAtOnce(r *rig) {
	client, server := r.node(0), r.node(0)
	for range sized(5, 20, 20) {
		a, b := connect(client.rc(), server.rc())
		r.together(2, func(side int) {
			e := []*end{a, b}[side]
			check(e.conn.Close())
			if cause := e.ended(); !errors.Is(cause, verbs.ErrDisconnected) {
				refused(cause, verbs.ErrClosed)
			}
		})
	}
}

func deliveredSendSucceedsThoughThePeerClosesAtOnce(r *rig) {
	client, server := r.node(0), r.node(0)
	for range sized(10, 50, 50) {
		a, b := connect(client.rc(), server.rc())
		b.expect(1, 0)
		a.post(verbs.SendRequest{ID: 2})
		b.done(1)
		check(b.qp.Close())
		a.done(2)
	}
}

func closeInsideAnEventHandler(r *rig) {
	a, b := r.pair(0)
	handled := make(chan error, 1)
	context.AfterFunc(a.conn.Context(), func() {
		handled <- errors.Join(a.amidTraffic(a.conn.Close()), a.qp.Close(), a.cq.Close(), a.device.Close())
	})
	join := r.spawn(func() {
		if b.isAdapter() { // which may leave it to the peer to tell
			_ = b.ended()
		} else {
			check(b.event(verbs.EventQueuePairFailed).QueuePair.Close())
		}
		check(b.device.Close())
	})
	a.post(verbs.SendRequest{Op: verbs.OpWrite, Buffer: a.blank(8)})
	join()
	select {
	case err := <-handled:
		check(err)
	case <-r.ctx.Done():
		fail("the handler did not return")
	}
}

func closingAListenerEndsTheDialsUnderWay(r *rig) {
	client, server := r.node(0), r.node(0)
	count := sized(10, 100, 100)
	listener := server.listen(verbs.ListenConfig{Backlog: count / 2})
	conns := client.dials(count, listener)
	server.overflows()
	check(listener.Close())
	for _, conn := range conns {
		// The system rejects a request that has reached the program, and cannot take that back.
		if err := conn.Wait(r.ctx); !server.isAdapter() || !errors.Is(err, verbs.ErrRejected) {
			refused(err, verbs.ErrNoListener)
		}
	}
	refused(errorOf(listener.Next(r.ctx)), verbs.ErrClosed)
}

func connectionsOutliveTheirListener(r *rig) {
	o := r.offer(verbs.ConnConfig{})
	check(o.listener.Close())
	time.Sleep(10 * moment) // the dialer repeats its request meanwhile
	o.accept(verbs.ConnConfig{})
	o.a.reaches(o.b)
}
