package conformance

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"time"

	"github.com/weft-rdma/weft/internal/test/testnet"
	"github.com/weft-rdma/weft/verbs"
)

var closing = group{tests: []test{
	objectInUseRefusesToClose, closedObjectsRefuseUse, closedDeviceRefusesUse, closeWakesThoseWhoWait,
	eventsOfAClosedObjectAreDropped, objectsCloseInAnyOrderUnderTraffic,
}}

func objectInUseRefusesToClose(r *rig) {
	a, b := r.pair(0)
	refused(a.cq.Close(), verbs.ErrBusy, "queue pair")
	refused(a.domain.Close(), verbs.ErrBusy)
	a.reaches(b)

	n := r.nodeOn(a.device)
	for _, object := range n.oneOfEach() {
		refused(n.domain.Close(), verbs.ErrBusy)
		check(object.Close())
		check(object.Close())
	}
	check(n.domain.Close())
	check(n.domain.Close())
}

// oneOfEach makes each kind of object that needs nothing but the domain.
func (n *node) oneOfEach() []io.Closer {
	objects := []io.Closer{n.region(make([]byte, 8), 0)}
	if n.can(verbs.CanWindows) {
		objects = append(objects, must(n.domain.NewWindow(verbs.QueuePairWindow)))
	}
	if n.can(verbs.CanSharedQueue) {
		objects = append(objects, must(n.domain.NewSharedQueue(verbs.SharedQueueConfig{})))
	}
	if n.can(verbs.CanUD) {
		objects = append(objects, must(n.domain.NewAddressHandle(testnet.PathTo(n.device))))
	}
	return objects
}

// refusesUse checks the calls on e's queue pair, queue and domain.
func (e *end) refusesUse(url string) {
	for _, err := range []error{
		e.qp.PostSend(verbs.SendRequest{}), e.qp.PostRecv(verbs.RecvRequest{}), e.qp.Modify(verbs.StateReset, verbs.QueuePairAttributes{}),
		errorOf(e.qp.Dial(e.ctx, url, verbs.ConnConfig{})),
		errorOf(e.cq.Poll(make([]verbs.Completion, 1))), errorOf(e.cq.Wait(e.ctx)), e.cq.Arm(false), e.cq.Resize(1),
		errorOf(e.domain.Alloc(1, 0)), errorOf(e.domain.Register(make([]byte, 1), 0)),
		errorOf(e.domain.NewQueuePair(verbs.QueuePairConfig{SendQueue: e.cq})),
	} {
		refused(err, verbs.ErrClosed)
		refused(err, net.ErrClosed)
	}
	check(errors.Join(e.conn.Close(), e.qp.Close(), e.cq.Close(), e.domain.Close()))
}

func closedObjectsRefuseUse(r *rig) {
	a, _ := r.pair(0)
	check(a.qp.PostRecv(verbs.RecvRequest{ID: 1}))
	check(errors.Join(a.qp.Close(), a.cq.Close(), a.domain.Close()))
	a.failed(1, verbs.StatusFlushed)
	a.refusesUse(a.conn.RemoteURL())
}

func closedDeviceRefusesUse(r *rig) {
	a, _ := r.pair(0)
	url, objects := testnet.ListenURL(a.device), a.oneOfEach()
	check(a.device.Close())
	a.refusesUse(a.conn.RemoteURL())
	refused(errorOf(a.device.NewDomain()), verbs.ErrClosed)
	refused(errorOf(a.device.NewCompletionQueue(verbs.CompletionQueueConfig{})), verbs.ErrClosed)
	refused(errorOf(a.device.Listen(url, verbs.ListenConfig{})), verbs.ErrClosed)
	equal("the kind", a.device.Attributes().Kind, a.limits.Kind)
	for _, object := range objects {
		check(object.Close())
	}
}

func closeWakesThoseWhoWait(r *rig) {
	o := r.offer(verbs.ConnConfig{})
	a, listener, lone := o.a, o.a.listen(verbs.ListenConfig{}), o.a.queue(0)
	waitsUntil := func(closer io.Closer, waits ...func() error) {
		time.AfterFunc(moment, func() { closer.Close() })
		r.together(3*len(waits), func(i int) { refused(waits[i/3](), verbs.ErrClosed) })
	}
	waitsUntil(lone, func() error { return errorOf(lone.Wait(r.ctx)) })
	waitsUntil(o.listener, func() error { return errorOf(o.listener.Next(r.ctx)) })
	waitsUntil(a.device,
		func() error { return errorOf(a.cq.Wait(r.ctx)) },
		func() error { return errorOf(a.device.NextEvent(r.ctx)) },
		func() error { return errorOf(listener.Next(r.ctx)) },
		func() error { return a.conn.Wait(r.ctx) })
	check(a.notified(r.ctx))
}

func eventsOfAClosedObjectAreDropped(r *rig) {
	a, b := r.pair(0)
	a.moveTo(verbs.StateDraining)
	b.moveTo(verbs.StateDraining)
	b.event(verbs.EventDrained)
	check(a.qp.Close())
	a.noEvent()
}

// permutation returns order number index of items, of which there are len(items) factorial.
func permutation[T any](items []T, index int) (order []T) {
	for items = slices.Clone(items); len(items) > 0; {
		i := index % len(items)
		index /= len(items)
		order = append(order, items[i])
		items = slices.Delete(items, i, i+1)
	}
	return order
}

// pump reads and writes until something stops it.
func (e *end) pump(ctx context.Context, buffer []byte, remote verbs.Remote) {
	for i := 0; ctx.Err() == nil; i++ {
		if e.qp.PostSend(verbs.SendRequest{Op: []verbs.Op{verbs.OpWrite, verbs.OpRead}[i%2], Buffer: buffer, Remote: remote}) != nil {
			return
		}
		if c, err := e.cq.Wait(ctx); err != nil || c.Err != nil {
			return
		}
	}
}

func objectsCloseInAnyOrderUnderTraffic(r *rig) {
	const size, orders = 20_000, 6 * 5 * 4 * 3 * 2
	peer, random := r.node(0), rand.New(rand.NewPCG(1, 1))
	theirs := peer.region(make([]byte, 2*size), remoteRights)
	for index := 0; index < orders; index += sized(101, 23, 1) {
		a, b := connect(r.node(0).rc(), peer.rc())
		ours := a.region(make([]byte, 2*size), remoteRights)
		order := permutation([]io.Closer{a.conn, a.qp, a.cq, ours, a.domain, a.device}, index)
		for _, extra := range append(a.oneOfEach(), a.listen(verbs.ListenConfig{})) {
			order = slices.Insert(order, random.IntN(len(order)+1), extra)
		}
		ctx, cancel := context.WithCancel(r.ctx)
		joinA := r.spawn(func() { a.pump(ctx, ours.Bytes()[size:], theirs.Remote()) })
		joinB := r.spawn(func() { b.pump(ctx, theirs.Bytes()[size:], ours.Remote()) })
		for _, object := range order {
			time.Sleep(20 * time.Microsecond)
			if err := a.amidTraffic(object.Close()); err != nil {
				refused(err, verbs.ErrBusy)
			}
		}
		for _, object := range order {
			check(a.amidTraffic(object.Close()))
		}
		joinA()
		cancel()
		joinB()
		check(b.amidTraffic(b.qp.Close()))
	}
}

// amidTraffic excuses a Close that finds its peer gone, on a device whose writes complete before they arrive.
func (n *node) amidTraffic(err error) error {
	if !n.can(verbs.CanConfirm) && errors.Is(err, verbs.ErrUndelivered) {
		return nil
	}
	return err
}
