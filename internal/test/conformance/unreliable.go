package conformance

import (
	"errors"

	"github.com/weft-rdma/weft/internal/test/testnet"
	"github.com/weft-rdma/weft/verbs"
)

var unreliable = group{lossless: true, tests: []test{
	unreliableConnectionSendsAndWrites, unreliableConnectionDropsWhatItCannotTake, unreliableQueuePairsLackOperations,
	datagramCanBeAnsweredByItsReplyPath, datagramNeedsTheReceiversQKey, datagramsThatDoNotFitSpareTheQueuePair,
	datagramNeedsAnOpenHandleOfItsDomain, sendErrorFlushesSendsAndKeepsReceiving, resolvedServiceReceivesDatagrams,
	datagramQueuePairCannotWrite,
}}

var resolution = group{tests: []test{
	resolveCarriesDataBothWays, resolveReportsARejectionOrNoListener, datagramPortsAreApartFromThoseOfConnections,
}}

const qkey = 0x11223344

func unreliableConnectionSendsAndWrites(r *rig) {
	a, b := r.joined(verbs.CanUC|verbs.CanImmediate, verbs.UC, verbs.QueuePairAttributes{})
	for _, size := range []int{0, 1, a.limits.MTU, 5*a.limits.MTU + 1} {
		content := pattern(size, size)
		received, target := b.expect(1, size), b.region(make([]byte, size), verbs.RemoteWrite)
		a.do(verbs.SendRequest{Buffer: a.buffer(content)})
		equal("the length", b.done(1).Len, size)
		b.holds(received, content)

		b.expect(2, 0)
		a.do(verbs.SendRequest{Op: verbs.OpWrite, Buffer: a.buffer(content), Remote: target.Remote(), Flags: verbs.WithImmediate, Immediate: 7})
		equal("the immediate", b.done(2).Immediate, 7)
		b.holds(target.Bytes(), content)
	}
}

func unreliableConnectionDropsWhatItCannotTake(r *rig) {
	a, b := r.joined(verbs.CanUC, verbs.UC, verbs.QueuePairAttributes{})
	a.do(verbs.SendRequest{Buffer: a.blank(2 * a.limits.MTU)})
	b.drops("DropNoReceive", func(c verbs.Counters) uint64 { return c.DropNoReceive })
	a.write(verbs.Remote{Key: 1}, pattern(8, 1))
	b.drops("DropRefused", func(c verbs.Counters) uint64 { return c.DropRefused })
	a.reaches(b)
}

func unreliableQueuePairsLackOperations(r *rig) {
	uc, _ := r.joined(verbs.CanUC, verbs.UC, verbs.QueuePairAttributes{})
	for _, op := range []verbs.Op{verbs.OpRead, verbs.OpFetchAdd, verbs.OpCompareSwap} {
		refused(uc.qp.PostSend(verbs.SendRequest{Op: op}), errors.ErrUnsupported, "UC", op)
	}
	refused(uc.qp.PostSend(verbs.SendRequest{Flags: verbs.WithInvalidate}), verbs.ErrInvalid, "RC")
	refused(errorOf(uc.qp.Dial(r.ctx, testnet.ListenURL(uc.device), verbs.ConnConfig{})), verbs.ErrInvalid, "RC")
}

func datagramQueuePairCannotWrite(r *rig) {
	ud := r.node(verbs.CanUD).datagramEnd()
	refused(ud.qp.PostSend(verbs.SendRequest{Op: verbs.OpWrite}), errors.ErrUnsupported, "UD", "write")
}

func (n *node) datagramEnd() *end {
	e := n.end(verbs.QueuePairConfig{Type: verbs.UD})
	check(e.qp.Ready(verbs.QueuePairAttributes{QKey: qkey}))
	return e
}

func (r *rig) datagramEnds() (a, b *end) {
	return r.node(verbs.CanUD).datagramEnd(), r.node(verbs.CanUD).datagramEnd()
}

// datagram returns the request that sends content to peer.
func (e *end) datagram(peer *end, content []byte) verbs.SendRequest {
	to := must(e.domain.NewAddressHandle(testnet.PathTo(peer.device)))
	return verbs.SendRequest{Buffer: e.buffer(content), To: to, DestQP: peer.qp.Number(), QKey: qkey}
}

// delivers checks that the datagram arrives, and returns its completion and its header.
func (e *end) delivers(request verbs.SendRequest, peer *end) (verbs.Completion, []byte) {
	received := peer.expect(1, verbs.DatagramHeaderSize+len(request.Buffer))
	e.do(request)
	c := peer.done(1)
	equal("the length", c.Len, len(received))
	equal("the sender", c.SourceQP, e.qp.Number())
	peer.holds(received[verbs.DatagramHeaderSize:], request.Buffer)
	return c, received[:verbs.DatagramHeaderSize]
}

func datagramCanBeAnsweredByItsReplyPath(r *rig) {
	a, b := r.datagramEnds()
	for _, size := range []int{0, 1, a.limits.MTU} {
		c, header := a.delivers(a.datagram(b, pattern(size, 1)), b)
		path := must(verbs.ReplyPath(header))
		equal("the path's far end", path.Remote, testnet.PathTo(a.device).Remote)
		equal("the path's near end", path.Local, testnet.PathTo(b.device).Remote)
		reply := verbs.SendRequest{Buffer: b.buffer(pattern(size, 2)), To: must(b.domain.NewAddressHandle(path)), DestQP: c.SourceQP, QKey: qkey}
		if b.can(verbs.CanImmediate) {
			reply.Flags, reply.Immediate = verbs.WithImmediate, 42
		}
		c, _ = b.delivers(reply, a)
		equal("the immediate", c.Immediate, reply.Immediate)
	}
}

func datagramNeedsTheReceiversQKey(r *rig) {
	a, b := r.datagramEnds()
	request := a.datagram(b, pattern(8, 1))
	request.QKey = qkey + 1
	a.do(request)
	b.drops("DropWrongQKey", func(c verbs.Counters) uint64 { return c.DropWrongQKey })
	request.QKey = 1 << 31
	a.delivers(request, b)
}

func datagramsThatDoNotFitSpareTheQueuePair(r *rig) {
	a, b := r.datagramEnds()
	refused(a.qp.PostSend(a.datagram(b, make([]byte, a.limits.MTU+1))), verbs.ErrLimit, "MTU", a.limits.MTU)
	request := a.datagram(b, pattern(8, 1))
	a.do(request)
	b.drops("DropNoReceive", func(c verbs.Counters) uint64 { return c.DropNoReceive })
	if !b.isAdapter() { // which may fail the queue pair for a receive that is too short
		b.expect(2, verbs.DatagramHeaderSize+7)
		a.do(request)
		b.failed(2, verbs.StatusLocalLength, "header")
	}
	a.delivers(request, b)
}

func datagramNeedsAnOpenHandleOfItsDomain(r *rig) {
	a, b := r.datagramEnds()
	refused(a.qp.PostSend(verbs.SendRequest{}), verbs.ErrInvalid, "address handle")
	refused(a.qp.PostSend(b.datagram(a, nil)), verbs.ErrInvalid, "domain")
	refused(errorOf(a.domain.NewAddressHandle(verbs.Path{})), verbs.ErrInvalid, "Remote")
	request := a.datagram(b, nil)
	request.DestQP = 1 << 24
	refused(a.qp.PostSend(request), verbs.ErrLimit, "DestQP")
	request.DestQP = b.qp.Number()
	check(request.To.Close())
	refused(a.qp.PostSend(request), verbs.ErrClosed, "address handle")
}

func sendErrorFlushesSendsAndKeepsReceiving(r *rig) {
	r.needSoftware("fails the whole queue pair for a send")
	a, b := r.datagramEnds()
	doomed, good, region := a.datagram(b, nil), a.datagram(b, pattern(8, 1)), a.region(make([]byte, 8), 0)
	doomed.ID, doomed.Buffer = 5, region.Bytes()
	a.moveTo(verbs.StateDraining)
	a.post(doomed, good)
	check(region.Close())
	a.moveTo(verbs.StateReadyToSend)
	a.failed(5, verbs.StatusLocalProtection)
	a.failed(0, verbs.StatusFlushed)
	a.inState(verbs.StateSendError)
	a.attempt(good, verbs.StatusFlushed)
	b.delivers(b.datagram(a, pattern(8, 2)), a)
	a.moveTo(verbs.StateReadyToSend)
	a.delivers(good, b)
}

// resolve lets a ask for b, with data each way.
func resolve(a, b *end, question, answer []byte) verbs.Service {
	listener := b.listen(verbs.ListenConfig{Datagram: true})
	defer listener.Close()
	defer b.spawn(func() {
		request := must(listener.Next(b.ctx))
		samePadded("the question", request.Offer().Data, question)
		refused(errorOf(request.Accept(b.qp, verbs.ConnConfig{})), verbs.ErrInvalid, "Answer")
		refused(request.Answer(b.qp, make([]byte, b.limits.MaxAnswerData+1)), verbs.ErrLimit, b.limits.MaxAnswerData)
		check(request.Answer(b.qp, answer))
		refused(request.Answer(b.qp, answer), verbs.ErrState)
	})()
	return must(a.device.Resolve(a.ctx, listener.URL(), question))
}

func resolvedServiceReceivesDatagrams(r *rig) {
	a, b := r.datagramEnds()
	service := resolve(a, b, nil, nil)
	to := must(a.domain.NewAddressHandle(service.Path))
	a.delivers(verbs.SendRequest{Buffer: a.buffer(pattern(8, 1)), To: to, DestQP: service.QueuePair, QKey: service.QKey}, b)
}

func resolveCarriesDataBothWays(r *rig) {
	a, b := r.datagramEnds()
	question, answer := pattern(a.limits.MaxResolveData, 1), pattern(b.limits.MaxAnswerData, 2)
	service := resolve(a, b, question, answer)
	sameBytes("the answer", service.Data, answer)
	equal("the queue pair", service.QueuePair, b.qp.Number())
	equal("the Q_Key", service.QKey, qkey)
	refused(errorOf(a.device.Resolve(r.ctx, testnet.ListenURL(b.device), append(question, 0))), verbs.ErrLimit, len(question))
}

func resolveReportsARejectionOrNoListener(r *rig) {
	a, b := r.datagramEnds()
	listener := b.listen(verbs.ListenConfig{Datagram: true})
	join := r.spawn(func() { check(must(listener.Next(r.ctx)).Reject([]byte("not now"))) })
	rejectedWith(errorOf(a.device.Resolve(r.ctx, listener.URL(), nil)), []byte("not now"))
	join()
	check(listener.Close())
	refused(errorOf(a.device.Resolve(r.ctx, listener.URL(), nil)), verbs.ErrNoListener)
}

func datagramPortsAreApartFromThoseOfConnections(r *rig) {
	a, b := r.ends(verbs.CanUD, verbs.QueuePairConfig{})
	// A port that is free for connections may happen to be another test's for datagrams.
	var listener, datagrams *verbs.Listener
	err := verbs.ErrAddrInUse
	for tries := 0; tries < 5 && errors.Is(err, verbs.ErrAddrInUse); tries++ {
		listener = b.listen(verbs.ListenConfig{})
		datagrams, err = b.device.Listen(listener.URL(), verbs.ListenConfig{Datagram: true})
	}
	check(err)
	connectAt(listener, a, b, verbs.ConnConfig{})
	check(datagrams.Close())
	refused(errorOf(a.device.Resolve(r.ctx, listener.URL(), nil)), verbs.ErrNoListener)
}
