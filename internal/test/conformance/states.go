package conformance

import (
	"errors"
	"net/netip"
	"time"

	"github.com/weft-rdma/weft/internal/test/testnet"
	"github.com/weft-rdma/weft/verbs"
)

var states = group{tests: []test{
	stepsOutOfOrderAreRefused, queryReturnsTheAttributesInForce, firstPacketRaisesEstablished, errorStateFlushesEverything,
	drainingFinishesWhatHasStartedAndHoldsTheRest, resetDropsRequestsAndAllowsReuse, failedQueuePairConnectsAgainAfterReset,
	everyPathMTUCarriesMessages, queuePairCanTalkToItself, connectingByHandIsRefusedUnlessClaimed,
}}

var byHand = group{lossless: true, tests: []test{
	wrongQueuePairNumberIsExplained, wrongMTUIsExplained, peerThatIsNotReadyIsExplained, wrongLocalAddressIsRefused,
}}

func stepsOutOfOrderAreRefused(r *rig) {
	a, b := r.ends(verbs.CanConnectByHand, verbs.QueuePairConfig{})
	path := b.toward(verbs.QueuePairAttributes{})
	forbids := func(from verbs.State, targets ...verbs.State) {
		check(a.qp.Modify(from, path))
		for _, to := range append(targets, verbs.StateSendError, 99) {
			refused(a.qp.Modify(to, path), verbs.ErrState, from, to)
			a.inState(from)
		}
		if from < verbs.StateReadyToSend {
			refused(a.qp.PostSend(verbs.SendRequest{}), verbs.ErrState, from)
		}
	}
	a.inState(verbs.StateInit)
	forbids(verbs.StateReset, verbs.StateReadyToReceive, verbs.StateReadyToSend, verbs.StateDraining)
	refused(a.qp.PostRecv(verbs.RecvRequest{}), verbs.ErrState, "reset")
	forbids(verbs.StateInit, verbs.StateReadyToSend, verbs.StateDraining)
	forbids(verbs.StateReadyToReceive, verbs.StateInit, verbs.StateReadyToReceive, verbs.StateDraining)
	forbids(verbs.StateReadyToSend, verbs.StateInit, verbs.StateReadyToReceive)
	forbids(verbs.StateDraining, verbs.StateInit, verbs.StateReadyToReceive)
	forbids(verbs.StateError, verbs.StateInit, verbs.StateReadyToReceive, verbs.StateReadyToSend, verbs.StateDraining)
}

func queryReturnsTheAttributesInForce(r *rig) {
	want := verbs.QueuePairAttributes{
		Deny: verbs.RemoteAtomic, TrafficClass: 0x20, MTU: 512, RecvPSN: 77, SendPSN: 77, MaxInboundReads: 3, MaxReads: 2,
		RNRDelay: 1280 * time.Microsecond, Timeout: 4096 << 18, Retries: 5, RNRRetries: verbs.None,
	}
	a, b := r.joined(0, verbs.RC, want)
	want = b.toward(want)
	want.Local, want.PKey = testnet.PathTo(a.device).Remote, a.limits.PKey
	_, got := a.qp.Query()
	equal("the set of attributes", got, want)
	a.reaches(b)
}

func firstPacketRaisesEstablished(r *rig) {
	a, b := r.ends(verbs.CanConnectByHand, verbs.QueuePairConfig{})
	check(a.qp.Ready(b.toward(verbs.QueuePairAttributes{})))
	check(b.qp.Modify(verbs.StateReadyToReceive, a.toward(verbs.QueuePairAttributes{})))
	a.reaches(b)
	a.reaches(b)
	equal("the event's queue pair", b.event(verbs.EventEstablished).QueuePair, b.qp)
	b.noEvent()
	check(b.qp.Modify(verbs.StateReadyToSend, verbs.QueuePairAttributes{}))
	b.reaches(a)
}

func errorStateFlushesEverything(r *rig) {
	n := r.node(0)
	receives := n.queue(0)
	a, b := connect(n.end(verbs.QueuePairConfig{RecvQueue: receives}), r.node(0).rc())
	a.moveTo(verbs.StateDraining)
	for i := range uint64(6) {
		if i == 3 {
			a.moveTo(verbs.StateError)
		}
		a.expect(i, 8)
		a.post(verbs.SendRequest{ID: i, Flags: verbs.Unsignaled})
	}
	for _, a.cq = range []*verbs.CompletionQueue{a.cq, receives} {
		for i := range uint64(6) {
			a.failed(i, verbs.StatusFlushed, "error state")
		}
	}
	refused(b.ended(), b.abortion())
}

func drainingFinishesWhatHasStartedAndHoldsTheRest(r *rig) {
	a, b := r.pair(verbs.CanRetryRNR)
	content := pattern(300_000, 1)
	a.post(verbs.SendRequest{ID: 1, Buffer: a.buffer(content)})
	b.turnsAway()
	a.moveTo(verbs.StateDraining)
	a.post(verbs.SendRequest{ID: 2, Op: verbs.OpWrite})
	a.noEvent()

	received := b.expect(1, len(content))
	equal("the event's queue pair", a.event(verbs.EventDrained).QueuePair, a.qp)
	a.done(1)
	b.done(1)
	b.holds(received, content)
	b.reaches(a)
	a.quiet()
	a.moveTo(verbs.StateReadyToSend)
	a.done(2)
}

func resetDropsRequestsAndAllowsReuse(r *rig) {
	a, b := r.ends(0, verbs.QueuePairConfig{})
	link := func(psn uint32) {
		if a.can(verbs.CanConnectByHand) {
			join(a, b, verbs.QueuePairAttributes{SendPSN: psn, RecvPSN: psn})
			return
		}
		a.moveTo(verbs.StateInit)
		b.moveTo(verbs.StateInit)
		connect(a, b)
	}
	link(0)
	a.reaches(b)
	dropped := a.expect(1, 100)
	if !a.can(verbs.CanRetryRNR) {
		a.moveTo(verbs.StateDraining) // so that the send stays
	}
	a.post(verbs.SendRequest{ID: 2})
	a.moveTo(verbs.StateReset)
	b.moveTo(verbs.StateReset)
	a.quiet()
	link(1 << 22)
	a.reaches(b)
	b.reaches(a)
	a.holds(dropped, make([]byte, 100))
}

func failedQueuePairConnectsAgainAfterReset(r *rig) {
	a, b := r.pair(0)
	for range 3 {
		trespass(a, b, verbs.OpWrite, verbs.Remote{}, verbs.StatusRemoteAccess, "key")
		refused(errorOf(a.qp.Connect(r.ctx, a.conn.RemoteURL(), verbs.ConnConfig{})), verbs.ErrState, "reset")
		for _, e := range []*end{a, b} {
			e.moveTo(verbs.StateReset)
			e.moveTo(verbs.StateInit)
		}
		connect(a, b)
		a.reaches(b)
		b.reaches(a)
	}
}

func everyPathMTUCarriesMessages(r *rig) {
	client, server := r.node(verbs.CanConnectByHand), r.node(0)
	for mtu := 256; mtu <= client.limits.MTU; mtu *= 2 {
		a, b := client.rc(), server.rc()
		join(a, b, verbs.QueuePairAttributes{MTU: mtu})
		content := pattern(200*mtu+1, mtu)
		target := b.region(make([]byte, len(content)), remoteRights).Remote()
		a.write(target, content)
		sameBytes("the read", a.read(target), content)
	}
}

func queuePairCanTalkToItself(r *rig) {
	a := r.node(verbs.CanConnectByHand).rc()
	check(a.qp.Ready(a.toward(verbs.QueuePairAttributes{})))
	target := a.region(make([]byte, 50_000), remoteRights).Remote()
	a.write(target, pattern(50_000, 1))
	sameBytes("the read", a.read(target), pattern(50_000, 1))
}

func connectingByHandIsRefusedUnlessClaimed(r *rig) {
	a, b := r.ends(0, verbs.QueuePairConfig{})
	err := a.qp.Ready(b.toward(verbs.QueuePairAttributes{}))
	if a.can(verbs.CanConnectByHand) {
		check(err)
		return
	}
	refused(err, errors.ErrUnsupported, "by hand")
	connect(a, b)
	a.reaches(b)
}

// impatient are attributes with which silence soon fails a request.
var impatient = verbs.QueuePairAttributes{Timeout: 20 * time.Millisecond, Retries: 1}

func wrongQueuePairNumberIsExplained(r *rig) {
	a, b := r.ends(verbs.CanConnectByHand, verbs.QueuePairConfig{})
	check(a.qp.Ready(b.toward(impatient)))
	check(b.qp.Close())
	refused(a.attempt(verbs.SendRequest{}, verbs.StatusRetryExceeded, "RemoteQP").Err, verbs.ErrUnreachable)
	if a.isAdapter() {
		return
	}
	refused(a.attempt(verbs.SendRequest{}, verbs.StatusFlushed).Err, verbs.ErrUnreachable, "drop counters")
	r.until("DropUnknownQueuePair rises", func() bool { return b.device.Counters().DropUnknownQueuePair > 0 })
}

func peerThatIsNotReadyIsExplained(r *rig) {
	a, b := r.ends(verbs.CanConnectByHand, verbs.QueuePairConfig{})
	check(a.qp.Ready(b.toward(impatient)))
	a.attempt(verbs.SendRequest{}, verbs.StatusRetryExceeded, "ready to receive")
	r.until("DropWrongState rises", func() bool { return b.isAdapter() || b.device.Counters().DropWrongState > 0 })
}

func wrongMTUIsExplained(r *rig) {
	r.needSoftware("does not explain a wrong MTU")
	for _, mtus := range [][2]int{{256, 512}, {512, 256}} {
		for _, op := range []verbs.Op{verbs.OpSend, verbs.OpWrite, verbs.OpRead} {
			a, b := r.ends(verbs.CanConnectByHand, verbs.QueuePairConfig{})
			check(a.qp.Ready(b.toward(verbs.QueuePairAttributes{MTU: mtus[0]})))
			check(b.qp.Ready(a.toward(verbs.QueuePairAttributes{MTU: mtus[1]})))
			b.expect(1, 2000)
			request := verbs.SendRequest{Op: op, Buffer: a.blank(2000), Remote: b.expose(make([]byte, 2000), remoteRights)}
			if op == verbs.OpRead {
				a.attempt(request, verbs.StatusBadResponse, "MTU", mtus[0])
				positive("DropBadLength", a.device.Counters().DropBadLength)
				continue
			}
			a.attempt(request, verbs.StatusRemoteInvalidRequest, "MTU", mtus[0])
			refused(b.event(verbs.EventQueuePairFailed).Err, verbs.StatusRemoteInvalidRequest, "MTU", mtus[1])
			positive("DropBadLength", b.device.Counters().DropBadLength)
		}
	}
}

func wrongLocalAddressIsRefused(r *rig) {
	a, b := r.ends(verbs.CanConnectByHand, verbs.QueuePairConfig{})
	foreign := netip.MustParseAddr("192.0.2.1")
	refused(a.qp.Ready(b.toward(verbs.QueuePairAttributes{Local: foreign})), verbs.ErrInvalid, "Local", foreign)
	refused(a.qp.Ready(verbs.QueuePairAttributes{}), verbs.ErrInvalid, "Remote")
	a.inState(verbs.StateInit)
}
