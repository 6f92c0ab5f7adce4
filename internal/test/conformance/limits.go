package conformance

import (
	"errors"
	"time"

	"github.com/weft-rdma/weft/verbs"
)

var limits = group{tests: []test{
	sizesBeyondALimitAreRefusedByName, attributesBeyondALimitAreRefusedByName, requestsAtTheirLimitsWork,
	malformedRequestsAreRefusedAtThePost, listStopsAtItsFirstBadRequest, objectsOfAnotherDeviceAreRefused,
	capabilitiesThatAreNotClaimedAreRefused,
}}

var largeSizes = group{alone: true, tests: []test{
	longestMessageArrives, messageOneByteTooLongIsRefusedAtThePost, registrationNeedsNoLockedMemory,
}}

func sizesBeyondALimitAreRefusedByName(r *rig) {
	e := r.node(0).rc()
	bounded := func(name string, limit int, use func(int) error) {
		check(use(limit))
		refused(use(limit+1), verbs.ErrLimit, name, limit)
		refused(use(-2), verbs.ErrInvalid, name)
	}
	queuePair := func(config verbs.QueuePairConfig) error {
		config.SendQueue = e.cq
		return errorOf(e.domain.NewQueuePair(config))
	}
	bounded("SendDepth", e.limits.MaxDepth, func(n int) error { return queuePair(verbs.QueuePairConfig{SendDepth: n}) })
	bounded("RecvDepth", e.limits.MaxDepth, func(n int) error { return queuePair(verbs.QueuePairConfig{RecvDepth: n}) })
	bounded("MaxBuffers", e.limits.MaxBuffers, func(n int) error { return queuePair(verbs.QueuePairConfig{MaxBuffers: n}) })
	bounded("MaxInline", e.limits.MaxInline, func(n int) error { return queuePair(verbs.QueuePairConfig{MaxInline: n}) })
	bounded("size", e.limits.MaxCompletions, e.cq.Resize)
	bounded("Size", e.limits.MaxCompletions, func(n int) error {
		return errorOf(e.device.NewCompletionQueue(verbs.CompletionQueueConfig{Size: n}))
	})
	if e.can(verbs.CanSharedQueue) {
		bounded("RecvDepth", e.limits.MaxDepth, func(n int) error {
			return errorOf(e.domain.NewSharedQueue(verbs.SharedQueueConfig{RecvDepth: n}))
		})
	}
	refused(e.cq.Resize(0), verbs.ErrInvalid)
	refused(errorOf(e.device.Listen(":0", verbs.ListenConfig{Backlog: 1<<16 + 1})), verbs.ErrLimit, "Backlog", 1<<16)
	refused(errorOf(e.domain.Alloc(-1, 0)), verbs.ErrInvalid, "size")
	refused(errorOf(e.domain.Register(nil, 0x80)), verbs.ErrInvalid, "access")
	refused(queuePair(verbs.QueuePairConfig{Type: 9}), verbs.ErrInvalid, "type")
}

func attributesBeyondALimitAreRefusedByName(r *rig) {
	e := r.node(0).rc()
	tooMany := e.limits.MaxReads + 1
	for name, attributes := range map[string]verbs.QueuePairAttributes{
		"RemoteQP": {RemoteQP: 1 << 24}, "RecvPSN": {RecvPSN: 1 << 24}, "SendPSN": {SendPSN: 1 << 24}, "Retries": {Retries: 8},
		"RNRRetries": {RNRRetries: 8}, "MaxReads": {MaxReads: tooMany}, "MaxInboundReads": {MaxInboundReads: tooMany},
	} {
		refused(e.qp.Ready(attributes), verbs.ErrLimit, name)
	}
	for name, attributes := range map[string]verbs.QueuePairAttributes{
		"MTU": {MTU: 1500}, "Timeout": {Timeout: -time.Second}, "RNRDelay": {RNRDelay: -1}, "Retries": {Retries: -2},
	} {
		refused(e.qp.Ready(attributes), verbs.ErrInvalid, name)
	}
	if e.can(verbs.CanConnectByHand) && e.limits.MTU < 4096 {
		refused(e.qp.Ready(e.toward(verbs.QueuePairAttributes{MTU: 4096})), verbs.ErrLimit, "MTU", e.limits.MTU)
	}
	url := e.listen(verbs.ListenConfig{}).URL()
	refused(errorOf(e.qp.Dial(r.ctx, url, verbs.ConnConfig{MaxReads: tooMany})), verbs.ErrLimit, "MaxReads")
	refused(errorOf(e.qp.Dial(r.ctx, url, verbs.ConnConfig{KeepAlive: -1})), verbs.ErrInvalid, "KeepAlive")
	e.inState(verbs.StateInit)
}

func requestsAtTheirLimitsWork(r *rig) {
	limits := r.node(0).limits
	a, b := r.ends(0, verbs.QueuePairConfig{MaxBuffers: limits.MaxBuffers, MaxInline: limits.MaxInline, SendDepth: 2 * limits.MaxReads})
	connectWith(a, b, verbs.ConnConfig{MaxReads: limits.MaxReads, MaxInboundReads: limits.MaxReads})

	content := pattern(limits.MaxInline+1, 1)
	received := b.expect(0, limits.MaxInline)
	refused(a.qp.PostSend(verbs.SendRequest{Buffer: content, Flags: verbs.Inline}), verbs.ErrLimit, "inline", limits.MaxInline)
	a.do(verbs.SendRequest{Buffer: content[1:], Flags: verbs.Inline})
	b.done(0)
	b.holds(received, content[1:])

	content = pattern(limits.MaxBuffers, 2)
	source, memory := b.expose(content, verbs.RemoteRead), a.blank(len(content))
	var list [][]byte
	for i := range memory {
		list = append(list, memory[i:i+1])
	}
	refused(a.qp.PostSend(verbs.SendRequest{More: list}), verbs.ErrLimit, "buffers", limits.MaxBuffers)
	refused(a.qp.PostRecv(verbs.RecvRequest{More: list}), verbs.ErrLimit, "buffers", limits.MaxBuffers)
	for i := range uint64(2 * limits.MaxReads) {
		a.post(verbs.SendRequest{ID: i, Op: verbs.OpRead, Buffer: list[0], More: list[1:], Remote: source})
	}
	for i := range uint64(2 * limits.MaxReads) {
		a.done(i)
	}
	a.holds(memory, content)
}

func malformedRequestsAreRefusedAtThePost(r *rig) {
	a, b := r.pair(0)
	for cause, request := range map[string]verbs.SendRequest{
		"send queue": {Op: verbs.OpRecv},
		"unknown":    {Op: 200},
		"inline":     {Op: verbs.OpRead, Flags: verbs.Inline},
		"invalidate": {Op: verbs.OpWrite, Flags: verbs.WithInvalidate},
		"immediate":  {Flags: verbs.WithInvalidate | verbs.WithImmediate},
		"8 bytes":    {Op: verbs.OpFetchAdd, Buffer: a.blank(4)},
	} {
		refused(a.qp.PostSend(request), verbs.ErrInvalid, cause)
	}
	check(a.qp.PostSend())
	a.reaches(b)
}

func listStopsAtItsFirstBadRequest(r *rig) {
	a, _ := r.pair(0)
	good := verbs.SendRequest{ID: 1, Op: verbs.OpWrite}
	for cause, bad := range map[error]verbs.SendRequest{verbs.ErrInvalid: {Op: verbs.OpRecv}, verbs.ErrNotRegistered: {Buffer: make([]byte, 1)}} {
		refused(a.qp.PostSend(good, good, bad, good), cause, "request 2")
		a.done(1)
		a.done(1)
		a.quiet()
	}
}

func objectsOfAnotherDeviceAreRefused(r *rig) {
	a, b := r.ends(0, verbs.QueuePairConfig{})
	refused(errorOf(a.domain.NewQueuePair(verbs.QueuePairConfig{})), verbs.ErrInvalid, "SendQueue")
	refused(errorOf(a.domain.NewQueuePair(verbs.QueuePairConfig{SendQueue: b.cq})), verbs.ErrInvalid, "another device")
	refused(errorOf(a.domain.NewQueuePair(verbs.QueuePairConfig{SendQueue: a.cq, RecvQueue: b.cq})), verbs.ErrInvalid, "another device")
}

func capabilitiesThatAreNotClaimedAreRefused(r *rig) {
	a, b := r.pair(0)
	target := b.expose(make([]byte, 8), remoteRights)
	b.expect(1, 0)
	for capability, err := range map[verbs.Capabilities]error{
		verbs.CanUC:          errorOf(a.domain.NewQueuePair(verbs.QueuePairConfig{Type: verbs.UC, SendQueue: a.cq})),
		verbs.CanUD:          errorOf(a.domain.NewQueuePair(verbs.QueuePairConfig{Type: verbs.UD, SendQueue: a.cq})),
		verbs.CanWindows:     errorOf(a.domain.NewWindow(verbs.DomainWindow)),
		verbs.CanSharedQueue: errorOf(a.domain.NewSharedQueue(verbs.SharedQueueConfig{})),
		verbs.CanImmediate:   a.qp.PostSend(verbs.SendRequest{Flags: verbs.WithImmediate}),
		verbs.CanAtomic64:    a.qp.PostSend(verbs.SendRequest{Op: verbs.OpFetchAdd, Buffer: a.blank(8), Remote: target}),
	} {
		if a.can(capability) {
			check(err)
		} else {
			refused(err, errors.ErrUnsupported, capability)
		}
	}
}

func longestMessageArrives(r *rig) {
	a, b := r.pair(0)
	size := sized(1<<20, 8<<20, a.limits.MaxMessage)
	content := pattern(size, 1)
	must(a.domain.Register(content, verbs.LocalWrite))
	sink := must(b.domain.Alloc(size, remoteRights))
	check(b.qp.PostRecv(verbs.RecvRequest{Buffer: sink.Bytes()}))
	equal("the length sent", a.do(verbs.SendRequest{Buffer: content}).Len, size)
	equal("the length received", b.done(0).Len, size)
	b.holds(sink.Bytes(), content)

	clear(content)
	equal("the length read", a.do(verbs.SendRequest{Op: verbs.OpRead, Buffer: content, Remote: sink.Remote()}).Len, size)
	a.holds(content, sink.Bytes())
}

func messageOneByteTooLongIsRefusedAtThePost(r *rig) {
	limits := r.node(0).limits
	a, b := connect(r.node(0).end(verbs.QueuePairConfig{MaxBuffers: limits.MaxBuffers}), r.node(0).rc())
	// One piece, listed many times over, makes up the length.
	size := limits.MaxMessage / limits.MaxBuffers
	request := verbs.SendRequest{Buffer: a.blank(size + limits.MaxMessage%limits.MaxBuffers + 1)}
	for range limits.MaxBuffers - 1 {
		request.More = append(request.More, request.Buffer[:size])
	}
	refused(a.qp.PostSend(request), verbs.ErrLimit, limits.MaxMessage)
	a.reaches(b)
}

func registrationNeedsNoLockedMemory(r *rig) {
	r.needSoftware("locks what is registered")
	a, b := r.pair(0)
	defer limitLockedMemory(64 << 10)()
	memory := make([]byte, scaled(16<<20, 1<<30))
	remote := b.expose(memory, verbs.RemoteWrite)
	a.write(remote.Slice(remote.Len-100, remote.Len), pattern(100, 1))
	b.holds(memory[len(memory)-100:], pattern(100, 1))
}
