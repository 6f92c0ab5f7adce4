package fabricsuite

import (
	"errors"
	"slices"
	"strconv"

	"github.com/weft-rdma/weft/fabric"
)

var sharing = []behaviour{
	{"SharedReceivesServeEveryEndpoint", weftOnly, sharedReceivesServeAll},
	{"EventsFollowAConnection", both, eventsFollowAConnection},
	{"LongDataIsExact", auto, longDataIsExact},
	{"TooMuchLongDataIsRefused", auto, tooMuchLongDataIsRefused},
}

func (f *fixture) newEvents(d *fabric.Domain) *fabric.EventQueue {
	events, err := d.NewEventQueue()
	f.must(err)
	return events
}

func (f *fixture) wantEvent(events *fabric.EventQueue, kind fabric.EventKind, e *fabric.Endpoint) fabric.Event {
	f.Helper()
	event, err := events.Wait(f.ctx)
	if f.must(err); event.Kind != kind || event.Endpoint != e {
		f.Fatalf("got %+v, want an event %q", event, kind)
	}
	return event
}

func (f *fixture) wantNoEvent(events *fabric.EventQueue) {
	f.Helper()
	var spare [1]fabric.Event
	if n, _ := events.Poll(spare[:]); n > 0 {
		f.Fatalf("got %+v where no event was due", spare[0])
	}
}

func sharedReceivesServeAll(f *fixture) {
	shared, err := f.far.NewSharedQueue(fabric.SharedQueueConfig{})
	f.must(err)
	events, in := f.newEvents(f.far), make([]byte, long)
	var a, b *fabric.Endpoint
	for i, size := range []int{1, long, eager} {
		a, b = f.endpoint(f.near, fabric.Config{}), f.endpoint(f.far, fabric.Config{Shared: shared, Events: events})
		if f.join(a, b); f.kind == fabric.MSG {
			f.wantEvent(events, fabric.EventConnected, b)
		}
		f.wantError(b.Post(fabric.Operation{Op: fabric.OpRecv}), fabric.ErrInvalid, "Shared")
		f.post(a, fabric.OpSend, 0, pattern(i, size))
		c, err := shared.Do(f.ctx, fabric.Operation{Op: fabric.OpRecv, Buffer: in})
		if f.must(err); c.Endpoint != b || c.Peer != a.Addr() {
			f.Fatalf("message %d came as %+v", i, c)
		}
		f.wantBytes(in[:c.Len], pattern(i, size))
		f.done(a)
		f.pass(b, a, nil)
	}
	f.wantError(shared.Post(fabric.Operation{Op: fabric.OpSend}), fabric.ErrInvalid, "only receives")

	// The end of a connection costs neither a receive nor a message.
	f.must(shared.Post(fabric.Operation{ID: 1, Op: fabric.OpRecv, Peer: a.Addr()}))
	f.must(errors.Join(f.try(a, fabric.Operation{Op: fabric.OpSendTagged, Tag: 9}), a.Close()))
	f.wantEvent(events, fabric.EventDisconnected, b)
	f.must(b.Close())
	if envelope, err := shared.Peek(fabric.Filter{Tagged: true, Tag: 9}); err != nil || envelope.Endpoint != b {
		f.Fatalf("the last message is %+v: %v", envelope, err)
	}
	f.must(shared.Close())
	c, err := shared.Queue().Wait(f.ctx)
	f.must(err)
	f.wantError(c.Err, fabric.ErrClosed)
}

func eventsFollowAConnection(f *fixture) {
	near, far := f.newEvents(f.near), f.newEvents(f.far)
	l := f.listen(f.far, fabric.Config{Events: far})
	dial := func() *fabric.Endpoint {
		e := f.endpoint(f.near, fabric.Config{Events: near})
		f.must(e.Connect(f.ctx, l.URL()))
		return e
	}
	a := dial()
	f.must(f.wantEvent(far, fabric.EventRequest, nil).Request.Reject(nil))
	f.wantError(f.wantEvent(near, fabric.EventDisconnected, a).Err, fabric.ErrRejected)

	a, b := dial(), f.endpoint(f.far, fabric.Config{Events: far})
	f.must(f.wantEvent(far, fabric.EventRequest, nil).Request.Accept(b))
	f.wantEvent(far, fabric.EventConnected, b)
	f.wantEvent(near, fabric.EventConnected, a)
	f.must(a.Close())
	f.wantError(f.wantEvent(far, fabric.EventDisconnected, b).Err, fabric.ErrDisconnected)
	f.wantNoEvent(near)
	f.wantNoEvent(far)

	f.must(far.Close())
	f.wantError(dial().Wait(f.ctx), fabric.ErrRejected)
}

func longDataIsExact(f *fixture) {
	for _, size := range []int{0, 1, fabric.MaxConnData + 1, fabric.MaxLongConnData} {
		asked, answered := pattern(1, size), pattern(2, size)
		a := f.endpoint(f.near, fabric.Config{LongData: true, Data: asked})
		b := f.endpoint(f.far, fabric.Config{LongData: true, Data: answered})
		for _, e := range []*fabric.Endpoint{a, b} { // which must wait for the data, and no longer
			f.post(e, fabric.OpRecv, 0, make([]byte, long))
			f.post(e, fabric.OpSend, 0, make([]byte, long))
		}
		f.join(a, b)
		f.wantBytes(b.PeerData(), asked)
		f.wantBytes(a.PeerData(), answered)
		for _, e := range slices.Repeat([]*fabric.Endpoint{a, b}, 2) {
			f.done(e)
		}

		a = f.endpoint(f.near, fabric.Config{LongData: true, Data: asked})
		request := f.ask(a, f.far)
		f.wantBytes(request.Data(), asked)
		f.must(request.Reject(answered))
		err := a.Wait(f.ctx)
		f.wantError(err, fabric.ErrRejected)
		data, _ := fabric.RejectData(err)
		f.wantBytes(data, answered)
	}
}

func tooMuchLongDataIsRefused(f *fixture) {
	tooMuch, limit := make([]byte, fabric.MaxLongConnData+1), strconv.Itoa(fabric.MaxLongConnData)
	_, err := f.near.NewEndpoint(fabric.Config{LongData: true, Data: tooMuch}) // to connect or to accept
	f.wantError(err, fabric.ErrLimit, limit)
	request := f.ask(f.endpoint(f.near, fabric.Config{LongData: true}), f.far)
	f.wantError(request.Reject(tooMuch), fabric.ErrLimit, limit)
	f.must(request.Reject(tooMuch[:request.MaxData()]))

	request = f.ask(f.endpoint(f.near, fabric.Config{}), f.far)
	b := f.endpoint(f.far, fabric.Config{LongData: true, Data: tooMuch[:fabric.MaxConnData+1]})
	f.wantError(request.Accept(b), fabric.ErrLimit, "LongData")
	f.must(request.Reject(nil))
}
