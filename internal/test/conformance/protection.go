package conformance

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/weft-rdma/weft/verbs"
)

var protection = group{tests: []test{
	wrongKeyIsRefused, keyOfAnotherDomainIsRefused, keyOfAClosedRegionIsRefused, accessOutOfBoundsIsRefused,
	wrappingAddressIsRefused, missingRightIsRefused, misalignedAtomicIsRefused, longWriteThatEndsOutOfBoundsIsRefused,
	queuePairDeniesWhatARegionGrants, messageLongerThanItsReceiveFailsBothEnds, failureFlushesTheRequestsBehindIt,
	nothingLandsBehindARefusedWrite, unregisteredBufferIsRefusedAtThePost,
}}

// rights maps the node's one-sided operations to the right that each needs.
func (n *node) rights() map[verbs.Op]verbs.Access {
	rights := map[verbs.Op]verbs.Access{verbs.OpWrite: verbs.RemoteWrite, verbs.OpRead: verbs.RemoteRead}
	if n.can(verbs.CanAtomic64) {
		rights[verbs.OpFetchAdd], rights[verbs.OpCompareSwap] = verbs.RemoteAtomic, verbs.RemoteAtomic
	}
	return rights
}

var trespassing = pattern(8, 99)

// trespass checks that a's access of 8 bytes fails at both ends, and that b names the cause.
func trespass(a, b *end, op verbs.Op, at verbs.Remote, status verbs.Status, cause string) {
	b.expect(7, 8)
	local := a.buffer(trespassing)
	a.turnedDown(verbs.SendRequest{Op: op, Buffer: local, Remote: at, Value: 1}, status, fmt.Sprintf("%#x", at.Key))
	a.holds(local, trespassing)
	if !b.isAdapter() {
		event := b.event(verbs.EventQueuePairFailed)
		equal("the event's queue pair", event.QueuePair, b.qp)
		refused(event.Err, status, cause)
	}
	b.refusedWith(7, verbs.StatusFlushed, cause)
	a.inState(verbs.StateError)
	b.inState(verbs.StateError)
}

// trespassEachWay tries each one-sided operation on the place that aim picks, in memory that must stay as it is.
func (r *rig) trespassEachWay(cause string, aim func(owner *node, memory []byte, right verbs.Access) verbs.Remote) {
	client, owner := r.node(0), r.node(0)
	memory := owner.buffer(pattern(256, 1))
	for op, right := range client.rights() {
		a, b := connect(client.rc(), owner.rc())
		at := aim(owner, memory[64:128], right)
		content := slices.Clone(memory)
		owner.settle()
		trespass(a, b, op, at, verbs.StatusRemoteAccess, cause)
		owner.holds(memory, content)
	}
}

func (n *node) expose(memory []byte, access verbs.Access) verbs.Remote {
	return must(n.domain.Register(memory, access)).Remote()
}

func wrongKeyIsRefused(r *rig) {
	for _, flipped := range []uint32{1, 1 << 31} {
		r.trespassEachWay("key", func(owner *node, memory []byte, right verbs.Access) verbs.Remote {
			remote := owner.expose(memory, right)
			remote.Key ^= flipped
			return remote
		})
	}
}

func keyOfAnotherDomainIsRefused(r *rig) {
	if r.node(0).limits.OneDomain {
		r.Skip("to peers, the device's domains are one")
	}
	r.trespassEachWay("domain", func(owner *node, memory []byte, right verbs.Access) verbs.Remote {
		return r.nodeOn(owner.device).expose(memory, right)
	})
}

func keyOfAClosedRegionIsRefused(r *rig) {
	r.trespassEachWay("key", func(owner *node, memory []byte, right verbs.Access) verbs.Remote {
		region := must(owner.domain.Register(memory, right))
		defer region.Close()
		return region.Remote()
	})
}

func accessOutOfBoundsIsRefused(r *rig) {
	for _, shift := range []int64{-8, 56, 64} {
		r.trespassEachWay("bounds", func(owner *node, memory []byte, right verbs.Access) verbs.Remote {
			// iWARP checks each segment alone, so if a fault splits the write, its start may land.
			if owner.limits.Instrumented && !owner.can(verbs.CanConfirm) {
				copy(memory[56:63], trespassing)
			}
			remote := owner.expose(memory[:63], right)
			remote.Addr += uint64(shift)
			return remote
		})
	}
}

func wrappingAddressIsRefused(r *rig) {
	r.trespassEachWay("bounds", func(owner *node, memory []byte, right verbs.Access) verbs.Remote {
		return verbs.Remote{Addr: math.MaxUint64 - 7, Len: 8, Key: owner.expose(memory, right).Key}
	})
}

func missingRightIsRefused(r *rig) {
	r.trespassEachWay("right", func(owner *node, memory []byte, right verbs.Access) verbs.Remote {
		return owner.expose(memory, allRights&^right)
	})
}

func misalignedAtomicIsRefused(r *rig) {
	for _, op := range []verbs.Op{verbs.OpFetchAdd, verbs.OpCompareSwap} {
		a, b := r.pair(verbs.CanAtomic64)
		target := b.region(make([]byte, 16), verbs.RemoteAtomic)
		trespass(a, b, op, target.Remote().Slice(4, 12), verbs.StatusRemoteInvalidRequest, "aligned")
		b.holds(target.Bytes(), make([]byte, 16))
	}
}

func longWriteThatEndsOutOfBoundsIsRefused(r *rig) {
	a, b := r.pair(0)
	size := 3 * a.mtu()
	memory := b.blank(size + guard)
	write := verbs.SendRequest{Op: verbs.OpWrite, Buffer: a.buffer(pattern(size+1, 1)), Remote: b.expose(memory[:size], verbs.RemoteWrite)}
	a.turnedDown(write, verbs.StatusRemoteAccess)
	if a.unconfirmed(write) { // each segment may be judged alone, so those in bounds may have landed
		memory = memory[size:]
	}
	b.holds(memory, make([]byte, len(memory)))
}

func queuePairDeniesWhatARegionGrants(r *rig) {
	client, owner := r.node(0), r.node(0)
	target := owner.region(make([]byte, 8), remoteRights)
	for op, right := range client.rights() {
		b := owner.rc()
		err := b.qp.Modify(verbs.StateInit, verbs.QueuePairAttributes{Deny: right})
		if b.isAdapter() && errors.Is(err, errors.ErrUnsupported) {
			r.Skip(err)
		}
		check(err)
		a, _ := connect(client.rc(), b)
		trespass(a, b, op, target.Remote(), verbs.StatusRemoteInvalidRequest, "denies")
		owner.holds(target.Bytes(), make([]byte, 8))
	}
}

func messageLongerThanItsReceiveFailsBothEnds(r *rig) {
	for _, room := range []int{0, 4, 10_000} {
		a, b := r.pair(0)
		memory := b.blank(room + guard)
		check(b.qp.PostRecv(verbs.RecvRequest{ID: 1, Buffer: memory[:room]}))
		words := []any{"receive"}
		if a.can(verbs.CanConfirm) { // otherwise the request is gone when the refusal comes
			words = append(words, room+1)
		}
		if send := (verbs.SendRequest{Buffer: a.buffer(pattern(room+1, 1))}); a.isAdapter() && !a.isMute() {
			a.post(send)
			a.failedSomehow(0) // some blame the request, and some the receiver
		} else {
			a.turnedDown(send, verbs.StatusRemoteInvalidRequest, words...)
		}
		b.refusedWith(1, verbs.StatusLocalLength, room)
		b.holds(memory[room:], make([]byte, guard))
	}
}

func failureFlushesTheRequestsBehindIt(r *rig) {
	a, b := r.pair(0)
	target := b.region(make([]byte, 16), verbs.RemoteWrite)
	good, data := target.Remote(), a.buffer(pattern(8, 1))
	bad := verbs.SendRequest{ID: 2, Op: verbs.OpWrite, Buffer: data}
	behind := verbs.Unsignaled
	if a.unconfirmed(bad) {
		bad.Op = verbs.OpRead
	}
	if a.isMute() { // which may judge a read only when its turn to be answered comes
		behind |= verbs.Fence
	}
	a.post(verbs.SendRequest{ID: 1, Op: verbs.OpWrite, Buffer: data, Remote: good}, bad,
		verbs.SendRequest{ID: 3, Op: verbs.OpWrite, Buffer: data, Remote: good.Slice(8, 16), Flags: behind})
	a.done(1)
	if a.isMute() {
		a.failedSomehow(2)
		a.failedSomehow(3)
	} else {
		a.failed(2, verbs.StatusRemoteAccess)
		refused(a.failed(3, verbs.StatusFlushed).Err, verbs.StatusRemoteAccess)
	}
	b.holds(target.Bytes(), append(pattern(8, 1), make([]byte, 8)...))
	a.attempt(verbs.SendRequest{ID: 4}, verbs.StatusFlushed)
}

func nothingLandsBehindARefusedWrite(r *rig) {
	a, b := r.pair(0)
	target, data := b.region(make([]byte, 8), verbs.RemoteWrite), a.buffer(pattern(8, 1))
	a.post(verbs.SendRequest{Op: verbs.OpWrite, Buffer: data}, verbs.SendRequest{Op: verbs.OpWrite, Buffer: data, Remote: target.Remote()})
	if cause := a.ended(); !a.isMute() {
		refused(cause, verbs.StatusRemoteAccess)
	}
	if cause := b.ended(); !b.isAdapter() {
		refused(cause, verbs.StatusRemoteAccess)
	}
	b.holds(target.Bytes(), make([]byte, 8))
}

func unregisteredBufferIsRefusedAtThePost(r *rig) {
	a, b := r.pair(0)
	memory := make([]byte, 32)
	readOnly := must(a.domain.Register(memory[:16], 0)).Bytes()
	foreign := r.nodeOn(a.device).blank(8)
	for _, buffer := range [][]byte{memory[16:], memory[8:17], foreign} {
		refused(a.qp.PostSend(verbs.SendRequest{Buffer: buffer}), verbs.ErrNotRegistered)
		refused(a.qp.PostSend(verbs.SendRequest{Buffer: readOnly, More: [][]byte{buffer}}), verbs.ErrNotRegistered)
		refused(a.qp.PostRecv(verbs.RecvRequest{Buffer: buffer}), verbs.ErrNotRegistered)
	}
	refused(a.qp.PostRecv(verbs.RecvRequest{Buffer: readOnly}), verbs.ErrNotRegistered, verbs.LocalWrite)
	refused(a.qp.PostSend(verbs.SendRequest{Op: verbs.OpRead, Buffer: readOnly}), verbs.ErrNotRegistered, verbs.LocalWrite)
	a.reaches(b)
}
