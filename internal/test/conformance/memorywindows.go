package conformance

import (
	"github.com/weft-rdma/weft/verbs"
)

var memoryWindows = group{tests: []test{
	windowLendsPartOfARegion, windowKeepsToItsBoundsAndRights, unboundWindowGrantsNothing, localInvalidationEndsABinding,
	sendWithInvalidateEndsABinding, sendCannotInvalidateARegion, queuePairWindowServesOnlyItsBinder,
	queuePairWindowMustBeInvalidatedBeforeItIsBoundAgain, domainWindowServesAnyPeerUntilTheNextBind,
	domainWindowCannotBeInvalidated, boundWindowKeepsItsRegionOpen, bindNeedsARegionThatAllowsIt, sendBehindABindCarriesItsKey,
}}

// A loan is bytes 64 to 128 of b's region, lent to a.
type loan struct {
	a, b   *end
	region *verbs.Region
	window *verbs.Window
	remote verbs.Remote
}

func (r *rig) lend(kind verbs.WindowType, access verbs.Access) *loan {
	a, b := r.pair(verbs.CanWindows)
	l := &loan{a: a, b: b, region: b.region(pattern(256, 1), verbs.BindWindows|verbs.LocalWrite), window: must(b.domain.NewWindow(kind))}
	b.do(l.bind(access))
	l.remote = l.window.Remote()
	return l
}

func (l *loan) bind(access verbs.Access) verbs.SendRequest {
	return verbs.SendRequest{Op: verbs.OpBind, Window: l.window, Buffer: l.region.Bytes()[64:128], Access: access}
}

func (l *loan) readable(by *end) { sameBytes("the window", by.read(l.remote), pattern(256, 1)[64:128]) }

func (l *loan) over() { trespass(l.a, l.b, verbs.OpRead, l.remote, verbs.StatusRemoteAccess, "key") }

var windowTypes = []verbs.WindowType{verbs.QueuePairWindow, verbs.DomainWindow}

func windowLendsPartOfARegion(r *rig) {
	for _, kind := range windowTypes {
		l := r.lend(kind, remoteRights)
		l.readable(l.a)
		want := pattern(256, 1)
		l.a.write(l.remote, pattern(64, 2))
		copy(want[64:], pattern(64, 2))
		if l.a.can(verbs.CanAtomic64) {
			copy(want[64:], wordBytes(l.a.fetchAdd(l.remote, 3)+3))
		}
		l.b.holds(l.region.Bytes(), want)
	}
}

func windowKeepsToItsBoundsAndRights(r *rig) {
	for _, kind := range windowTypes {
		l := r.lend(kind, verbs.RemoteRead)
		trespass(l.a, l.b, verbs.OpWrite, l.remote, verbs.StatusRemoteAccess, "right")
		if l.b.isAdapter() { // weft has no part in the bounds, and Soft-RoCE checks only those of the region
			continue
		}
		l = r.lend(kind, verbs.RemoteWrite)
		trespass(l.a, l.b, verbs.OpWrite, l.remote.Slice(57, 64), verbs.StatusRemoteAccess, "bounds")
		l.b.holds(l.region.Bytes(), pattern(256, 1))
	}
}

func unboundWindowGrantsNothing(r *rig) {
	a, b := r.pair(verbs.CanWindows)
	remote := b.region(make([]byte, 8), allRights).Remote()
	remote.Key = must(b.domain.NewWindow(verbs.DomainWindow)).Remote().Key
	trespass(a, b, verbs.OpRead, remote, verbs.StatusRemoteAccess, "key")
}

func localInvalidationEndsABinding(r *rig) {
	l := r.lend(verbs.QueuePairWindow, verbs.RemoteRead)
	l.b.do(verbs.SendRequest{Op: verbs.OpInvalidate, Remote: l.remote})
	l.over()
}

func sendWithInvalidateEndsABinding(r *rig) {
	for _, size := range []int{0, 10_000} {
		l := r.lend(verbs.QueuePairWindow, verbs.RemoteRead)
		received := l.b.expect(1, size)
		l.a.do(verbs.SendRequest{Buffer: l.a.buffer(pattern(size, 2)), Flags: verbs.WithInvalidate, Remote: l.remote})
		c := l.b.done(1)
		equal("the flags", c.Flags, verbs.WithInvalidate)
		equal("the key", c.Immediate, l.remote.Key)
		l.b.holds(received, pattern(size, 2))
		l.over()
	}
}

func sendCannotInvalidateARegion(r *rig) {
	a, b := r.pair(verbs.CanWindows)
	region := b.region(make([]byte, 8), allRights)
	b.expect(1, 0)
	if send := (verbs.SendRequest{Flags: verbs.WithInvalidate, Remote: region.Remote()}); a.isAdapter() {
		a.post(send) // which may be acknowledged before the key is looked at
	} else {
		a.turnedDown(send, verbs.StatusRemoteAccess, "invalidate")
	}
	b.refusedWith(1, verbs.StatusRemoteAccess, "invalidate")
	other, _ := connect(a.rc(), b.rc())
	other.read(region.Remote())
}

func queuePairWindowServesOnlyItsBinder(r *rig) {
	l := r.lend(verbs.QueuePairWindow, verbs.RemoteRead)
	a, b := connect(l.a.rc(), l.b.rc())
	trespass(a, b, verbs.OpRead, l.remote, verbs.StatusRemoteAccess, "another queue pair")
	l.readable(l.a)
}

func queuePairWindowMustBeInvalidatedBeforeItIsBoundAgain(r *rig) {
	l := r.lend(verbs.QueuePairWindow, verbs.RemoteRead)
	l.b.do(verbs.SendRequest{Op: verbs.OpInvalidate, Remote: l.remote})
	l.b.do(l.bind(verbs.RemoteRead))
	old := l.remote
	l.remote = l.window.Remote()
	equal("whether the key is the old one", l.remote.Key == old.Key, false)
	l.readable(l.a)
	l.b.attempt(l.bind(verbs.RemoteRead), verbs.StatusBindFailed, "invalidate")
}

func domainWindowServesAnyPeerUntilTheNextBind(r *rig) {
	l := r.lend(verbs.DomainWindow, verbs.RemoteRead)
	other, _ := connect(l.a.rc(), l.b.rc())
	l.readable(other)
	l.b.do(l.bind(verbs.RemoteRead))
	l.over()

	l.a, l.b = connect(l.a.rc(), l.b.rc())
	l.remote = l.window.Remote()
	l.readable(l.a)
	l.b.do(verbs.SendRequest{Op: verbs.OpBind, Window: l.window})
	l.remote.Key = l.window.Remote().Key
	l.over()
	check(l.region.Close())
}

func domainWindowCannotBeInvalidated(r *rig) {
	l := r.lend(verbs.DomainWindow, verbs.RemoteRead)
	l.b.attempt(verbs.SendRequest{Op: verbs.OpInvalidate, Remote: l.remote}, verbs.StatusBindFailed)
}

func boundWindowKeepsItsRegionOpen(r *rig) {
	l := r.lend(verbs.QueuePairWindow, verbs.RemoteRead)
	refused(l.region.Close(), verbs.ErrBusy, "window")
	refused(l.region.Reset(nil, 0), verbs.ErrBusy, "window")
	l.readable(l.a)
	check(l.window.Close())
	check(l.region.Close())
	l.over()
}

func bindNeedsARegionThatAllowsIt(r *rig) {
	a, _ := r.pair(verbs.CanWindows)
	bind := verbs.SendRequest{Op: verbs.OpBind, Window: must(a.domain.NewWindow(verbs.DomainWindow)), Buffer: a.blank(8), Access: verbs.RemoteWrite}
	refused(a.qp.PostSend(bind), verbs.ErrNotRegistered, verbs.BindWindows)
	bind.Buffer = a.region(make([]byte, 8), verbs.BindWindows).Bytes()
	refused(a.qp.PostSend(bind), verbs.ErrNotRegistered, verbs.LocalWrite)
	bind.Access = verbs.LocalWrite
	refused(a.qp.PostSend(bind), verbs.ErrInvalid, "remote")
	bind.Access, bind.Window = verbs.RemoteRead, must(r.nodeOn(a.device).domain.NewWindow(verbs.DomainWindow))
	refused(a.qp.PostSend(bind), verbs.ErrInvalid, "domain")
	bind.Window = nil
	refused(a.qp.PostSend(bind), verbs.ErrInvalid, "Window")
}

func sendBehindABindCarriesItsKey(r *rig) {
	l := r.lend(verbs.DomainWindow, 0)
	for range 20 {
		encoded := l.a.expect(1, verbs.RemoteSize)
		l.b.post(l.bind(verbs.RemoteRead))
		l.b.post(verbs.SendRequest{ID: 2, Buffer: l.b.buffer(must(l.window.Remote().MarshalBinary()))})
		l.a.done(1)
		check(l.remote.UnmarshalBinary(encoded))
		l.readable(l.a)
		l.b.done(0)
		l.b.done(2)
	}
}
