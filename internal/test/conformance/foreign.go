package conformance

import (
	"errors"
	"net/netip"
	"strings"
	"sync/atomic"
	"time"

	"github.com/weft-rdma/weft/internal/driver"
	"github.com/weft-rdma/weft/internal/test/testnet"
	"github.com/weft-rdma/weft/verbs"
)

// These test what package driver has for programs in C.
var foreign = group{software: true, tests: []test{
	amendedRegionKeepsItsKeyAtAnotherAddress, amendedRegionMovesToAnotherDomain, foreignDomainNamesWindowsAsAsked,
	foreignCheckFailsAReceive, foreignCheckRefusesAPeer, droppedCompletionsLeaveThoseOfOthers, disownedQueuePairCannotOverrun,
	heldDialKeepsThePeerWaiting, keptReceivesOutlastADisconnection,
}}

// No other test may take the port meanwhile.
var lateListener = group{software: true, alone: true, tests: []test{dialWithGraceFindsALateListener}}

var errGone = errors.New("the memory is gone")

// foreignPair returns a connection whose second end's memory fails its check once gone is set.
func (r *rig) foreignPair(needs verbs.Capabilities) (a, b *end, gone *atomic.Bool) {
	n, gone := r.node(needs), new(atomic.Bool)
	driver.Unwrap(n.domain).(driver.ForeignDomain).MakeForeign(func([]byte, [][]byte) error {
		if gone.Load() {
			return errGone
		}
		return nil
	})
	a, b = connect(r.node(needs).rc(), n.rc())
	return a, b, gone
}

func (e *end) foreign() driver.ForeignQueuePair { return driver.Unwrap(e.qp).(driver.ForeignQueuePair) }

func amend(region *verbs.Region, to *verbs.Domain, address uint64) {
	check(driver.Unwrap(region).(driver.ForeignRegion).Amend(driver.Unwrap(to).(driver.Domain), region.Bytes(), address, driver.RemoteRead))
}

func amendedRegionKeepsItsKeyAtAnotherAddress(r *rig) {
	a, b := r.pair(0)
	region := b.region(pattern(256, 1), 0)
	before := region.Remote()
	amend(region, b.domain, 4096)
	sameBytes("the read", a.read(verbs.Remote{Addr: 4096 + 64, Len: 64, Key: before.Key}), pattern(256, 1)[64:128])
	trespass(a, b, verbs.OpRead, before, verbs.StatusRemoteAccess, "bounds")
}

func amendedRegionMovesToAnotherDomain(r *rig) {
	a, b := r.pair(0)
	region, other := b.region(pattern(64, 1), verbs.RemoteRead), must(b.device.NewDomain())
	amend(region, other, region.Remote().Addr)
	refused(other.Close(), verbs.ErrBusy)
	trespass(a, b, verbs.OpRead, region.Remote(), verbs.StatusRemoteAccess, "domain")
	check(region.Close())
	check(other.Close())
}

func foreignDomainNamesWindowsAsAsked(r *rig) {
	a, b, _ := r.foreignPair(verbs.CanWindows)
	window := must(b.domain.NewWindow(verbs.QueuePairWindow))
	name := verbs.Remote{Addr: 8, Len: 64, Key: window.Remote().Key ^ 0x80}
	b.do(verbs.SendRequest{Op: verbs.OpBind, Window: window, Buffer: b.region(pattern(64, 1), verbs.BindWindows).Bytes(), Access: verbs.RemoteRead, Remote: name})
	sameBytes("the window", a.read(name), pattern(64, 1))
}

func foreignCheckFailsAReceive(r *rig) {
	a, b, gone := r.foreignPair(0)
	a.reaches(b)
	buffer := b.expect(1, 64)
	gone.Store(true)
	a.post(verbs.SendRequest{Buffer: a.buffer(pattern(64, 1))})
	b.failed(1, verbs.StatusLocalProtection, errGone)
	b.holds(buffer, make([]byte, 64))
}

func foreignCheckRefusesAPeer(r *rig) {
	a, b, gone := r.foreignPair(0)
	remote := b.region(pattern(64, 1), verbs.RemoteRead).Remote()
	sameBytes("the read", a.read(remote), pattern(64, 1))
	gone.Store(true)
	trespass(a, b, verbs.OpRead, remote, verbs.StatusRemoteAccess, errGone.Error())
}

func droppedCompletionsLeaveThoseOfOthers(r *rig) {
	dropped := r.node(0).rc()
	kept := dropped.end(verbs.QueuePairConfig{SendQueue: dropped.cq})
	for id, e := range []*end{dropped, kept} {
		e.expect(uint64(id), 8)
		e.moveTo(verbs.StateError)
	}
	dropped.foreign().DropCompletions()
	kept.failed(1, verbs.StatusFlushed)
	kept.quiet()
}

func disownedQueuePairCannotOverrun(r *rig) {
	n := r.node(0)
	e := n.end(verbs.QueuePairConfig{SendQueue: n.queue(1)})
	e.expect(1, 8)
	e.expect(2, 8)
	e.foreign().Disown()
	check(e.qp.Close())
	e.quiet()
	check(e.cq.Close())
}

func keptReceivesOutlastADisconnection(r *rig) {
	a, b := r.pair(0)
	b.foreign().KeepReceives(true)
	b.expect(1, 8)
	check(a.conn.Close())
	refused(b.ended(), verbs.ErrDisconnected)
	b.expect(2, 8)
	b.quiet()
	b.foreign().KeepReceives(false)
	b.failed(1, verbs.StatusFlushed)
	b.failed(2, verbs.StatusFlushed)
}

func heldDialKeepsThePeerWaiting(r *rig) {
	a, b := r.ends(0, verbs.QueuePairConfig{})
	confirmer, ok := driver.Unwrap(a.qp).(driver.Confirmer)
	if !ok {
		r.Skip("the device's connections need no confirmation")
	}
	a.foreign().PrepareDial(driver.DialPlan{Local: netip.AddrPortFrom(testnet.Addr(a.device), 1234), Hold: true})
	listener := b.listen(verbs.ListenConfig{})
	a.conn = must(a.qp.Connect(a.ctx, listener.URL(), verbs.ConnConfig{}))
	request := must(listener.Next(b.ctx))
	equal("the dialer's number", driver.Unwrap(request).(driver.NumberedRequest).PeerQueuePair(), a.qp.Number())
	equal("whether the dialer's port is 1234", strings.HasSuffix(request.RemoteURL(), ":1234"), true)
	b.conn = must(request.Accept(b.qp, verbs.ConnConfig{}))
	check(a.conn.Wait(a.ctx))
	b.timesOut(b.conn.Wait)
	confirmer.Confirm()
	check(b.conn.Wait(b.ctx))
	b.reaches(a)
}

func dialWithGraceFindsALateListener(r *rig) {
	a, b := r.ends(0, verbs.QueuePairConfig{})
	listener := b.listen(verbs.ListenConfig{})
	url := listener.URL()
	check(listener.Close())
	a.foreign().PrepareDial(driver.DialPlan{Grace: time.Minute})
	a.conn = must(a.qp.Connect(a.ctx, url, verbs.ConnConfig{}))
	a.timesOut(a.conn.Wait)
	b.conn = must(must(must(b.device.Listen(url, verbs.ListenConfig{})).Next(b.ctx)).Accept(b.qp, verbs.ConnConfig{}))
	check(a.conn.Wait(a.ctx))
	a.reaches(b)
}
