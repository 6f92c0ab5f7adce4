package conformance

import (
	"time"

	"github.com/weft-rdma/weft/internal/test/testnet"
	"github.com/weft-rdma/weft/verbs"
)

var silence = group{virtual: true, tests: []test{
	requestToADeadPeerFailsInTheTimeThatWasSet, keepAliveFindsAPeerThatDiedWhileIdle, idleConnectionStaysUp,
	keepAliveCanBeTurnedOff, connectionOutlastsAShortOutage, unreachablePeerEndsADialOrResolution,
	unansweredRequestIsRejectedInTheEnd, acceptanceThatIsNeverConfirmedFails, closeDoesNotWaitLongForADeadPeer,
	restartedPeerFailsOldConnectionsAndTakesNewOnes, sendWaitsForAReceiveLongerThanItsTimeout,
	eachEndKeepsASilentPeerForItsOwnTime,
}}

// takes checks the virtual time that work takes.
func takes(least, most time.Duration, work func()) {
	start := time.Now()
	work()
	if took := time.Since(start); took < least || took > most {
		fail("it took %v, want from %v to %v", took, least, most)
	}
}

func requestToADeadPeerFailsInTheTimeThatWasSet(r *rig) {
	const timeout = 4096 << 14 // a time that the wire can express
	a, b := r.ends(0, verbs.QueuePairConfig{})
	connectWith(a, b, verbs.ConnConfig{Timeout: timeout, Retries: 2})
	a.reaches(b)
	r.net.Isolate(b.device)
	for _, e := range []*end{a, b} {
		takes(3*timeout, 4*timeout, func() {
			refused(e.attempt(verbs.SendRequest{Op: verbs.OpRead}, verbs.StatusRetryExceeded).Err, verbs.ErrUnreachable)
		})
		refused(e.ended(), verbs.ErrUnreachable)
	}
}

func eachEndKeepsASilentPeerForItsOwnTime(r *rig) {
	const short, long = 4096 << 18, 4096 << 26 // 1.1 s and 4.6 min, which the wire can express
	hasty, patient := verbs.ConnConfig{Timeout: short, Retries: 1, KeepAlive: short}, verbs.ConnConfig{Timeout: long, Retries: 2}
	for _, dialerIsHasty := range []bool{false, true} {
		r.net.Wire.SetFilter(nil)
		dialer, acceptor := hasty, patient
		if !dialerIsHasty {
			dialer, acceptor = patient, hasty
		}
		o := r.offer(dialer)
		o.b.conn = must(o.Accept(o.b.qp, acceptor))
		check(o.a.conn.Wait(r.ctx))
		o.a.reaches(o.b)
		first, second := o.a, o.b
		if !dialerIsHasty {
			first, second = o.b, o.a
		}
		r.net.Isolate(o.a.device)
		takes(short, 5*short, func() { refused(first.ended(), verbs.ErrUnreachable) })
		takes(3*long-time.Minute, 3*long+time.Minute, func() { refused(second.ended(), verbs.ErrUnreachable) })
	}
}

func keepAliveFindsAPeerThatDiedWhileIdle(r *rig) {
	a, b := r.pair(0)
	a.expect(1, 8)
	time.Sleep(time.Minute)
	r.net.Isolate(b.device)
	takes(5*time.Second, 30*time.Second, func() { refused(a.ended(), verbs.ErrUnreachable, testnet.Addr(b.device)) })
	refused(a.failed(1, verbs.StatusFlushed).Err, verbs.ErrUnreachable)
	refused(a.event(verbs.EventQueuePairFailed).Err, verbs.ErrUnreachable)
	refused(b.ended(), verbs.ErrUnreachable)
}

func idleConnectionStaysUp(r *rig) {
	a, b := r.pair(0)
	b.expect(1, 0)
	time.Sleep(30 * time.Minute)
	b.quiet()
	a.do(verbs.SendRequest{})
	b.done(1)
	b.reaches(a)
}

func keepAliveCanBeTurnedOff(r *rig) {
	a, b := r.ends(0, verbs.QueuePairConfig{})
	connectWith(a, b, verbs.ConnConfig{KeepAlive: verbs.Forever})
	time.Sleep(time.Second)
	packets := r.tap(nil, nil)
	time.Sleep(30 * time.Minute)
	equal("the number of packets", len(packets.seen()), 0)
	a.reaches(b)
}

func connectionOutlastsAShortOutage(r *rig) {
	a, b := r.pair(0)
	target := b.region(make([]byte, 1<<20), verbs.RemoteWrite)
	a.post(verbs.SendRequest{Op: verbs.OpWrite, Buffer: a.buffer(pattern(1<<20, 1)), Remote: target.Remote()})
	r.net.Isolate(b.device)
	time.Sleep(10 * time.Second)
	r.net.Wire.SetFilter(nil)
	takes(0, 3*time.Second, func() { a.done(0) })
	b.holds(target.Bytes(), pattern(1<<20, 1))
}

func unreachablePeerEndsADialOrResolution(r *rig) {
	const nobody, patience = "10.255.0.1:7471", 25 * time.Second
	a := r.node(0).rc()
	takes(patience, patience+time.Second, func() {
		refused(errorOf(a.qp.Dial(r.ctx, nobody, verbs.ConnConfig{})), verbs.ErrUnreachable, nobody)
	})
	a.need(verbs.CanUD)
	takes(patience, patience+time.Second, func() {
		refused(errorOf(a.device.Resolve(r.ctx, nobody, nil)), verbs.ErrUnreachable, nobody)
	})
}

func unansweredRequestIsRejectedInTheEnd(r *rig) {
	o := r.offer(verbs.ConnConfig{ConnectTimeout: verbs.Forever})
	takes(time.Minute, 75*time.Second, func() { refused(o.a.conn.Wait(r.ctx), verbs.ErrRejected) })
	refused(errorOf(o.Accept(o.b.qp, verbs.ConnConfig{})), verbs.ErrState, "in time")
}

func acceptanceThatIsNeverConfirmedFails(r *rig) {
	o := r.offer(verbs.ConnConfig{})
	r.net.Isolate(o.a.device)
	conn := must(o.Accept(o.b.qp, verbs.ConnConfig{ConnectTimeout: 3 * time.Second}))
	o.b.post(verbs.SendRequest{ID: 1})
	takes(3*time.Second, 4*time.Second, func() { refused(conn.Wait(r.ctx), verbs.ErrUnreachable) })
	o.b.failed(1, verbs.StatusFlushed)
}

func closeDoesNotWaitLongForADeadPeer(r *rig) {
	a, b := r.pair(0)
	r.net.Isolate(b.device)
	a.post(verbs.SendRequest{})
	for _, closeIt := range []func() error{a.conn.Close, a.qp.Close, a.device.Close, b.device.Close} {
		takes(0, time.Second, func() { check(closeIt()) })
	}
}

func restartedPeerFailsOldConnectionsAndTakesNewOnes(r *rig) {
	a, b := r.pair(0)
	r.net.Isolate(b.device)
	check(b.device.Close())
	r.net.Wire.SetFilter(nil)
	reborn := r.nodeOn(r.net.OpenAt(b.limits.Addrs[0]))
	fresh, peer := connect(a.rc(), reborn.rc())
	a.attempt(verbs.SendRequest{}, verbs.StatusRetryExceeded)
	fresh.reaches(peer)
}

func sendWaitsForAReceiveLongerThanItsTimeout(r *rig) {
	a, b := r.pair(verbs.CanRetryRNR)
	a.post(verbs.SendRequest{ID: 1})
	time.Sleep(time.Minute)
	if tries := a.device.Counters().RNRsReceived; tries > 60*100 {
		fail("the send was tried %d times in a minute, which is no idle wait", tries)
	}
	b.expect(2, 0)
	takes(0, 3*time.Second, func() { a.done(1) })
	b.done(2)
}
