package fabricsuite

import (
	"bytes"
	"context"
	"errors"
	"net/netip"
	"strings"
	"time"

	"github.com/weft-rdma/weft/fabric"
	"github.com/weft-rdma/weft/internal/test/testnet"
	wire "github.com/weft-rdma/weft/internal/wire/extended"
	"github.com/weft-rdma/weft/verbs"
)

var losses = []behaviour{
	{"APeerThatClosesFailsOnlyWhatNamesIt", rdm, closedPeerFailsItsOwn},
	{"APeerWithTwoConnectionsIsLostOnce", rdm, peerIsLostOnce},
	{"ADeadOrAbsentPeerIsUnreachableInTime", rdm, deadOrAbsentPeerIsUnreachable},
	{"ARestartedPeerGetsOnlyNewOperations", rdm, restartedPeerGetsNewOperations},
	{"APeerThatKeepsRestartingLeavesOnlySoMuch", rdm, restartsLeaveOnlySoMuch},
	{"ACancelledTransferCostsAtMostItsConnection", rdm, cancelledTransferCostsItsConnection},
	{"ABadKeyFailsOnlyThatPeer", rdm, badKeyFailsOnlyThatPeer},
	{"AMalformedHelloOrFrameFailsOnlyThatPeer", rdm, malformedInputFailsOnlyThatPeer},
	{"AClosedDeviceEndsReceivesFromAnyone", rdm, closedDeviceEndsReceives},
}

func portOf(e *fabric.Endpoint) uint16 {
	_, at, _ := strings.Cut(e.LocalURL(), "://")
	return netip.MustParseAddrPort(at).Port()
}

func closedPeerFailsItsOwn(f *fixture) {
	events := f.newEvents(f.near)
	a, b, other := f.endpoint(f.near, fabric.Config{Events: events}), f.endpoint(f.far, fabric.Config{}), f.endpoint(f.far, fabric.Config{})
	f.join(a, b)
	f.must(b.SendTo(f.ctx, []byte("last words"), a.Addr()))
	f.offer(a)
	for _, from := range []fabric.Addr{b.Addr(), other.Addr(), {}} {
		f.start(a, fabric.Operation{Op: fabric.OpRecvTagged, Peer: from})
	}
	f.must(b.Close())
	if event := f.wantEvent(events, fabric.EventDisconnected, a); event.Peer != b.Addr() || !errors.Is(event.Err, fabric.ErrUnreachable) {
		f.Fatalf("got %+v", event)
	}
	for range 2 {
		f.wantError(f.next(a).Err, fabric.ErrUnreachable)
	}
	f.wantNothing(a)
	f.must(f.try(a, fabric.Operation{Op: fabric.OpRecv, Buffer: make([]byte, 10), Peer: b.Addr()}))
	f.wantError(f.try(a, fabric.Operation{Op: fabric.OpRecv, Peer: b.Addr()}), fabric.ErrUnreachable) // which comes after the loss
	for range 2 {
		f.must(f.try(other, fabric.Operation{Op: fabric.OpSendTagged, Peer: a.Addr()}))
		f.done(a)
	}
}

// dialRDM connects to e, and returns how that ended.
func (p *bare) dialRDM(e *fabric.Endpoint, hello []byte) error {
	data := wire.ConnData(hello, wire.Marker{Version: wire.Version, Mode: wire.Reliable})
	_, err := p.qp.Dial(p.ctx, e.LocalURL(), verbs.ConnConfig{Data: data})
	return err
}

func bareHello(dials uint32) []byte {
	return (&wire.Hello{ID: 1, Dials: dials, Dialer: netip.AddrPortFrom(netip.IPv4Unspecified(), 1)}).Bytes()
}

func peerIsLostOnce(f *fixture) {
	f.needVirtualTime()
	events := f.newEvents(f.near)
	e := f.endpoint(f.near, fabric.Config{Events: events, Timeout: time.Second})
	for dials := range uint32(2) {
		f.must(f.newBare().dialRDM(e, bareHello(dials+1)))
	}
	f.net.Isolate(f.far.Device()) // which ends both at the same moment
	f.wantEvent(events, fabric.EventDisconnected, e)
	time.Sleep(time.Second)
	f.wantNoEvent(events)
}

func deadOrAbsentPeerIsUnreachable(f *fixture) {
	f.needVirtualTime()
	const timeout = 2 * time.Second
	config, source := fabric.Config{Timeout: timeout}, f.source()
	a, b := f.pair(config)
	alive, gone := f.endpoint(f.near, config), f.endpoint(f.far, config)
	f.must(gone.Close())
	f.wantError(a.SendTo(f.ctx, nil, gone.Addr()), fabric.ErrUnreachable)
	f.pass(a, b, nil)
	f.net.Isolate(f.far.Device())
	for range 2 { // with a connection, and then without
		start := time.Now()
		f.start(a, fabric.Operation{Op: fabric.OpRecvTagged, Peer: b.Addr()})
		f.post(a, fabric.OpSend, 0, nil)
		f.post(a, fabric.OpSend, 0, make([]byte, long))
		f.start(a, fabric.Operation{Op: fabric.OpRead, Buffer: make([]byte, 8), Remote: source})
		f.must(a.SendTo(f.ctx, nil, alive.Addr()))
		for range 4 {
			f.wantError(f.next(a).Err, fabric.ErrUnreachable)
		}
		if took := time.Since(start); took < timeout/3 || took > timeout*3/2 {
			f.Fatalf("with a timeout of %v, they ended after %v", timeout, took)
		}
	}
	f.net.Wire.SetFilter(nil)
	f.pass(a, b, nil)
}

func restartedPeerGetsNewOperations(f *fixture) {
	a, b := f.pair(fabric.Config{Timeout: 20 * time.Second})
	for _, speaksFirst := range []bool{true, false} {
		f.offer(a)
		f.catchUp(a, b)
		if device := f.far.Device(); f.net.Env.Virtual() { // where it can go without a word
			f.net.Isolate(device)
			f.must(errors.Join(f.far.Close(), device.Close()))
			time.Sleep(100 * time.Millisecond)
			f.net.Wire.SetFilter(nil)
			f.far = f.domainOn(f.net.OpenAt(testnet.Addr(device)))
		}
		f.must(b.Close())
		if b = f.endpoint(f.far, fabric.Config{Port: portOf(b), Timeout: 20 * time.Second}); speaksFirst {
			f.must(b.SendTo(f.ctx, nil, a.Addr()))
		}
		f.wantError(f.next(a).Err, fabric.ErrUnreachable)
		f.pass(a, b, []byte("new"))
	}
}

func restartsLeaveOnlySoMuch(f *fixture) {
	f.needVirtualTime()
	e := f.endpoint(f.near, fabric.Config{MaxUnexpected: 1})
	full := frame(wire.Header{}, bytes.Repeat(record(wire.Record{Kind: wire.Eager}, nil), 100))
	restart := func(id uint64) error {
		p, hello := f.newBare(), wire.Hello{ID: id, Dialer: netip.AddrPortFrom(netip.IPv4Unspecified(), 1)}
		err := p.dialRDM(e, hello.Bytes())
		if err == nil {
			p.send(full)
			time.Sleep(time.Second)
		}
		return err
	}
	var err error
	for id := uint64(1); id < 20 && err == nil; id++ {
		err = restart(id)
	}
	f.wantError(err, fabric.ErrRejected)
	f.must(times(500, func() error { _, err := e.Recv(f.ctx, nil); return err })())
	f.must(restart(20))
}

func cancelledTransferCostsItsConnection(f *fixture) {
	events := f.newEvents(f.far)
	a, b, other := f.endpoint(f.near, fabric.Config{}), f.endpoint(f.far, fabric.Config{Events: events}), f.endpoint(f.near, fabric.Config{})
	f.join(a, b)
	f.pass(a, b, nil)
	f.start(a, fabric.Operation{Op: fabric.OpSendTagged, Buffer: make([]byte, long), Peer: other.Addr()})
	f.cancelUnderWay(func(ctx context.Context) error { return f.sendUntilReceived(ctx, a, make([]byte, long)) })
	if f.slotted() { // the peer may read it in place
		f.wantEvent(events, fabric.EventDisconnected, b)
	} else {
		f.catchUp(a, b)
	}
	f.pass(a, b, []byte("and not what was cancelled"))
	f.wantNoEvent(events)
	f.must(f.try(other, fabric.Operation{Op: fabric.OpRecvTagged, Buffer: make([]byte, long)}))
	f.done(a)

	region := f.alloc(f.near, huge)
	f.start(a, fabric.Operation{Op: fabric.OpRead, Buffer: region.Bytes(), Remote: f.source()})
	f.must(region.Close())
	f.wantLeftAlone(region.Bytes())
	if err := f.next(a).Err; err != nil || f.net.Env.Virtual() { // in real time it may have been done
		f.wantError(err, fabric.ErrClosed, "region")
	}
}

func badKeyFailsOnlyThatPeer(f *fixture) {
	a, b := f.pair(fabric.Config{})
	other, good, in := f.endpoint(f.near, fabric.Config{}), f.alloc(f.far, 8).Remote(), make([]byte, 8)
	for _, to := range []*fabric.Endpoint{a, b} {
		f.start(other, fabric.Operation{Buffer: make([]byte, long), Peer: to.Addr()})
		f.catchUp(other, to)
	}
	bad := good
	bad.Key++
	f.wantError(f.asRefusal(f.try(a, fabric.Operation{Op: fabric.OpRead, Buffer: in, Remote: bad})), fabric.ErrAccess)
	f.must(f.try(a, fabric.Operation{Op: fabric.OpRead, Buffer: in, Remote: good}))
	for _, to := range []*fabric.Endpoint{a, b} {
		f.must(f.try(to, fabric.Operation{Op: fabric.OpRecv, Buffer: make([]byte, long)}))
		f.done(other)
	}
}

func malformedInputFailsOnlyThatPeer(f *fixture) {
	events := f.newEvents(f.near)
	e, other := f.endpoint(f.near, fabric.Config{Events: events}), f.endpoint(f.far, fabric.Config{})
	f.start(other, fabric.Operation{Buffer: make([]byte, long), Peer: e.Addr()})
	for _, hello := range [][]byte{nil, bareHello(1)[:41], (&wire.Hello{For: 2}).Bytes()} {
		f.wantError(f.newBare().dialRDM(e, hello), fabric.ErrRejected)
	}
	p := f.newBare()
	f.must(p.dialRDM(e, bareHello(1)))
	p.send(frame(wire.Header{}, record(wire.Record{Kind: 15}, nil)))
	f.wantError(f.wantEvent(events, fabric.EventDisconnected, e).Err, fabric.ErrProtocol, "unknown kind")
	f.must(f.try(e, fabric.Operation{Op: fabric.OpRecv, Buffer: make([]byte, long)}))
	f.done(other)
}

func closedDeviceEndsReceives(f *fixture) {
	a, b := f.pair(fabric.Config{})
	f.post(a, fabric.OpRecv, 0, nil)
	receive := failsWith(func() error { _, err := a.Recv(f.ctx, nil); return err }, fabric.ErrClosed)
	f.together(receive, f.near.Device().Close)
	f.wantError(f.next(a).Err, fabric.ErrClosed)
	f.together(receive)
	f.wantError(a.SendTo(f.ctx, nil, b.Addr()), fabric.ErrClosed)
}
