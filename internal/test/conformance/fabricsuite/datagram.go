package fabricsuite

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weft-rdma/weft/fabric"
	"github.com/weft-rdma/weft/verbs"
)

var datagrams = []behaviour{
	{"DatagramsHaveNoPrefixAndNameTheirSource", auto, datagramsNameTheirSource},
	{"ABarePeerSeesADatagramWithNoHeader", auto, bareSeesOnlyTheDatagram},
	{"StrangersAreAnsweredAndForgotten", auto, strangersAreAnswered},
	{"ResolveFindsADatagramEndpoint", auto, resolveFindsDatagramEndpoint},
	{"WhatNoDatagramCanDoIsRefused", auto, badDatagramsAreRefused},
	{"ADatagramIsCutToItsReceive", auto, datagramIsCut},
	{"DatagramsBeyondTheCapAreDroppedAndCounted", auto, datagramsBeyondTheCap},
	{"DatagramsFillAMultiReceive", auto, datagramsFillAMultiReceive},
	{"ADirectedReceiveWaitsForItsSendersDatagram", auto, directedDatagramReceive},
	{"ACancelledReceiveCostsNoDatagram", auto, cancelCostsNoDatagram},
	{"ADeadPeerFailsNoDatagram", auto, deadPeerFailsNoDatagram},
	{"MulticastReachesTheMembers", auto, multicastReachesMembers},
	{"MulticastRefusesWhatMakesNoSense", auto, badMulticastIsRefused},
}

// resendAfter is how long a datagram is awaited before it counts as lost.
const resendAfter = 20 * time.Millisecond

func (f *fixture) datagramEnd(d *fabric.Domain, config fabric.Config) *fabric.Endpoint {
	f.Helper()
	config.Type = fabric.DGRAM
	return f.endpoint(d, config)
}

func (f *fixture) datagramPair(config fabric.Config) (a, b *fabric.Endpoint) {
	return f.datagramEnd(f.near, config), f.datagramEnd(f.far, config)
}

// needEveryDatagram skips a test that counts on each datagram coming once, and in order.
func (f *fixture) needEveryDatagram() {
	if env := f.net.Env; f.can(verbs.CanUD) && (!env.Virtual() || env.Faults != "") {
		f.Skip("this network may lose a datagram")
	}
}

// persist repeats attempt until it succeeds in time, as a program on datagrams must.
func (f *fixture) persist(attempt func(context.Context) error) {
	f.Helper()
	for wait := resendAfter; ; wait += resendAfter {
		ctx, cancel := context.WithTimeout(f.ctx, wait)
		err := attempt(ctx)
		if cancel(); !errors.Is(err, context.DeadlineExceeded) || f.ctx.Err() != nil {
			f.must(err)
			return
		}
	}
}

// convey sends until to has the message, and passes over copies of earlier ones, which must differ from it.
func (f *fixture) convey(from, to *fabric.Endpoint, send fabric.Operation) (c fabric.Completion) {
	f.Helper()
	want, buffer := slices.Concat(send.Buffer, slices.Concat(send.More...)), make([]byte, to.MaxMessage())
	f.persist(func(ctx context.Context) error {
		_, err := from.Do(f.ctx, send)
		for err == nil {
			if c, err = to.Do(ctx, fabric.Operation{Op: fabric.OpRecv, Buffer: buffer}); bytes.Equal(buffer[:c.Len], want) {
				break
			}
		}
		return err
	})
	return c
}

func (f *fixture) wantSource(got, want fabric.Addr) {
	f.Helper()
	if got != want {
		f.Fatalf("the address is %v, want %v", got, want)
	}
}

// converse sends a question to an address of server's, and an answer to where that came from.
func (f *fixture) converse(client, server *fabric.Endpoint, at fabric.Addr, seed int) {
	f.Helper()
	source := f.convey(client, server, fabric.Operation{Buffer: pattern(seed, 20), Peer: at}).Peer
	f.wantSource(source, client.Addr())
	f.wantSource(f.convey(server, client, fabric.Operation{Buffer: pattern(seed, 21), Peer: source}).Peer, server.Addr())
}

func datagramsNameTheirSource(f *fixture) {
	a, b := f.datagramPair(fabric.Config{})
	most := a.MaxMessage()
	region := f.alloc(f.near, most).Bytes()
	copy(region, pattern(1, most))
	for _, send := range []fabric.Operation{
		{}, {Buffer: pattern(2, 1)}, {Buffer: pattern(3, 129)}, {Buffer: pattern(4, most)}, {Buffer: region},
		{Buffer: pattern(5, 300), Flags: fabric.Inject}, {Buffer: pattern(6, 7), More: [][]byte{nil, region[:200], pattern(7, 9)}},
		{Buffer: pattern(8, 5), Flags: fabric.WithData, Data: 0x01020304}, {Buffer: pattern(9, 5), Flags: fabric.WithData},
	} {
		send.Peer = b.Addr()
		c := f.convey(a, b, send)
		if f.wantSource(c.Peer, a.Addr()); c.HasData != (send.Flags&fabric.WithData != 0) || c.Data != send.Data {
			f.Fatalf("a datagram with the flags %q and the data %#x completes as %+v", send.Flags, send.Data, c)
		}
	}
	f.converse(b, a, a.Addr(), 10)
	f.converse(a, a, a.Addr(), 11)
}

func bareSeesOnlyTheDatagram(f *fixture) {
	if !f.can(verbs.CanUD) {
		f.Skip("the device has no UD")
	}
	const libfabricsKey, room = 0x11111111, verbs.DatagramHeaderSize + 100
	e, device := f.datagramEnd(f.near, fabric.Config{}), f.far.Device()
	service, err := device.Resolve(f.ctx, e.LocalURL(), nil)
	f.must(err)
	pd, err := device.NewDomain()
	f.must(err)
	cq, err := device.NewCompletionQueue(verbs.CompletionQueueConfig{})
	f.must(err)
	qp, err := pd.NewQueuePair(verbs.QueuePairConfig{Type: verbs.UD, SendQueue: cq})
	f.must(err)
	f.must(qp.Ready(verbs.QueuePairAttributes{QKey: libfabricsKey}))
	region, err := pd.Alloc(2*room, verbs.LocalWrite)
	f.must(err)
	handle, err := pd.NewAddressHandle(service.Path)
	f.must(err)
	inbox, question, answer := region.Bytes()[:room], region.Bytes()[room:][:8], []byte("answer")
	copy(question, "question")

	var source fabric.Addr
	f.persist(func(ctx context.Context) error {
		f.must(qp.PostSend(verbs.SendRequest{Flags: verbs.Unsignaled, Buffer: question, To: handle, DestQP: service.QueuePair, QKey: libfabricsKey}))
		buffer := make([]byte, room)
		n, from, err := e.RecvFrom(ctx, buffer)
		if source = from; err == nil {
			f.wantBytes(buffer[:n], question)
		}
		return err
	})
	f.must(qp.PostRecv(verbs.RecvRequest{Buffer: inbox}))
	f.persist(func(ctx context.Context) error {
		f.must(e.SendTo(f.ctx, answer, source))
		c, err := cq.Wait(ctx)
		if err == nil {
			f.must(c.Err)
			f.wantBytes(inbox[verbs.DatagramHeaderSize:c.Len], answer)
		}
		return err
	})
}

func strangersAreAnswered(f *fixture) {
	const most = 3
	server := f.datagramEnd(f.far, fabric.Config{MaxPeers: most})
	for i := range 3 * most {
		stranger := f.datagramEnd(f.near, fabric.Config{})
		f.converse(stranger, server, server.Addr(), i)
		f.must(stranger.Close())
	}
}

func resolveFindsDatagramEndpoint(f *fixture) {
	a, b := f.datagramPair(fabric.Config{})
	for _, url := range []string{b.LocalURL(), b.Addr().String()} {
		addr, err := a.Resolve(f.ctx, url)
		f.must(err)
		f.wantSource(addr, b.Addr())
	}
	for url, cause := range map[string]string{"other://127.0.0.1:7471": "device other", "127.0.0.1": "port", "127.0.0.1?qp=x": "number"} {
		_, err := a.Resolve(f.ctx, url)
		f.wantError(err, fabric.ErrInvalid, cause)
	}
	if f.can(verbs.CanUD) && f.net.Env.Virtual() { // elsewhere another process may take the port
		f.must(b.Close())
		_, err := a.Resolve(f.ctx, b.LocalURL())
		f.wantError(err, fabric.ErrNoListener)
	}
}

// addrOn returns an address on the fixture's kind of device.
func (f *fixture) addrOn(text string) fabric.Addr {
	f.Helper()
	addr, err := fabric.ParseAddr(f.near.Device().Attributes().Kind + "://" + text)
	f.must(err)
	return addr
}

func badDatagramsAreRefused(f *fixture) {
	a, b := f.datagramPair(fabric.Config{})
	f.wantError(a.SendTo(f.ctx, make([]byte, a.MaxMessage()+1), b.Addr()), fabric.ErrLimit, fmt.Sprint(a.MaxMessage()))
	f.wantError(a.Send(f.ctx, nil), fabric.ErrInvalid, "needs a Peer")
	f.wantError(a.Post(fabric.Operation{Flags: fabric.Delivered, Peer: b.Addr()}), fabric.ErrInvalid, "delivered")
	for _, op := range []fabric.Op{fabric.OpSendTagged, fabric.OpRecvTagged, fabric.OpWrite, fabric.OpRead, fabric.OpFetchAdd} {
		f.wantError(a.Post(fabric.Operation{Op: op, Peer: b.Addr()}), errors.ErrUnsupported, op.String())
	}
	foreign, err := fabric.ParseAddr("other://127.0.0.1:7471")
	f.must(err)
	f.wantError(a.SendTo(f.ctx, nil, foreign), fabric.ErrInvalid, "device other")
	if f.can(verbs.CanUD) {
		f.wantError(a.SendTo(f.ctx, nil, f.addrOn("127.0.0.1:7471")), fabric.ErrInvalid, "Resolve")
	} else {
		f.wantError(a.SendTo(f.ctx, nil, f.addrOn("127.0.0.1?qp=17")), fabric.ErrInvalid, "no port")
	}
	f.converse(a, b, b.Addr(), 0)
}

func datagramIsCut(f *fixture) {
	a, b := f.datagramPair(fabric.Config{})
	message, buffer := pattern(1, a.MaxMessage()), make([]byte, 8)
	f.persist(func(ctx context.Context) error {
		f.must(a.SendTo(f.ctx, message, b.Addr()))
		n, source, err := b.RecvFrom(ctx, buffer[:4])
		cut, ok := errors.AsType[*fabric.TruncatedError](err)
		if !ok {
			return err
		}
		if f.wantSource(source, a.Addr()); n != 4 || cut.Len != len(message) {
			f.Fatalf("%d bytes into 4 gave %d, and %v", len(message), n, err)
		}
		return nil
	})
	f.wantBytes(buffer, append(message[:4:4], 0, 0, 0, 0))
	f.converse(a, b, b.Addr(), 2)
}

func (f *fixture) wantDatagram(e *fabric.Endpoint, want []byte) {
	f.Helper()
	buffer := make([]byte, e.MaxMessage())
	n, err := e.Recv(f.ctx, buffer)
	f.must(err)
	f.wantBytes(buffer[:n], want)
}

func datagramsBeyondTheCap(f *fixture) {
	f.needEveryDatagram()
	const size, kept, sent = 44, 10, 200
	a, b := f.datagramPair(fabric.Config{MaxUnexpected: kept * (256 + size)})
	for i := range sent {
		f.must(a.SendTo(f.ctx, pattern(i, size), b.Addr()))
	}
	for b.Dropped() < sent-kept && f.ctx.Err() == nil {
		time.Sleep(time.Millisecond)
	}
	for i := range kept {
		f.wantDatagram(b, pattern(i, size))
	}
	f.must(a.SendTo(f.ctx, []byte("later"), b.Addr()))
	if f.wantDatagram(b, []byte("later")); b.Dropped() != sent-kept {
		f.Fatalf("%d were dropped, want %d", b.Dropped(), sent-kept)
	}
}

func datagramsFillAMultiReceive(f *fixture) {
	f.needEveryDatagram()
	a, b := f.datagramPair(fabric.Config{})
	buffer, sizes, offsets := make([]byte, 64), []int{3, 0, 17, 30}, []int{0, 8, 16}
	f.post(b, fabric.OpRecvMulti, 7, buffer)
	for i, size := range sizes {
		f.must(a.SendTo(f.ctx, pattern(i, size), b.Addr()))
	}
	for i, offset := range offsets {
		c := f.done(b)
		if c.ID != 7 || c.Op != fabric.OpRecv || c.Offset != offset || c.Peer != a.Addr() {
			f.Fatalf("datagram %d completes as %+v", i, c)
		}
		f.wantBytes(buffer[offset:][:c.Len], pattern(i, sizes[i]))
	}
	if c := f.done(b); c.ID != 7 || c.Op != fabric.OpRecvMulti || c.Len != 40 {
		f.Fatalf("the buffer is released as %+v", c)
	}
	f.wantDatagram(b, pattern(3, sizes[3]))
}

func directedDatagramReceive(f *fixture) {
	f.needEveryDatagram()
	a, b := f.datagramPair(fabric.Config{})
	other, buffer := f.datagramEnd(f.near, fabric.Config{}), make([]byte, 10)
	f.must(b.Post(fabric.Operation{Op: fabric.OpRecv, Buffer: buffer, Peer: a.Addr()}))
	f.converse(other, b, b.Addr(), 0)
	f.must(a.SendTo(f.ctx, []byte("awaited"), b.Addr()))
	f.wantBytes(buffer[:f.done(b).Len], []byte("awaited"))
}

func cancelCostsNoDatagram(f *fixture) {
	a, b := f.datagramPair(fabric.Config{})
	buffer := make([]byte, 100)
	if f.post(b, fabric.OpRecv, 1, buffer); !b.Cancel(1) || b.Cancel(1) {
		f.Fatal("the receive was not cancelled exactly once")
	}
	f.wantError(f.next(b).Err, fabric.ErrCanceled)
	ctx, cancel := context.WithTimeout(f.ctx, time.Millisecond)
	defer cancel()
	_, err := b.Recv(ctx, buffer)
	f.wantError(err, context.DeadlineExceeded)
	f.converse(a, b, b.Addr(), 0)
	f.wantBytes(buffer, make([]byte, len(buffer)))
}

func deadPeerFailsNoDatagram(f *fixture) {
	a, b := f.datagramPair(fabric.Config{})
	dead := f.datagramEnd(f.far, fabric.Config{})
	f.converse(a, dead, dead.Addr(), 0)
	f.must(a.Post(fabric.Operation{ID: 1, Op: fabric.OpRecv, Peer: b.Addr()}))
	f.must(dead.Close())
	for range 20 {
		f.must(a.SendTo(f.ctx, []byte("anyone?"), dead.Addr()))
	}
	if f.net.Env.Virtual() {
		f.must(a.SendTo(f.ctx, nil, f.addrOn("10.200.0.1?qp=17")))
		if a.SendTo(f.ctx, nil, f.addrOn("[2001:db8::1]?qp=17")) == nil {
			f.Fatal("a device on IPv4 sent to IPv6")
		}
	}
	f.must(a.Flush(f.ctx))
	if !a.Cancel(1) {
		f.Fatalf("a receive ended with %v", f.next(a).Err)
	}
	f.converse(a, b, b.Addr(), 1)
}
