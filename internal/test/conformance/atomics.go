package conformance

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/weft-rdma/weft/verbs"
)

var atomics = group{tests: []test{
	fetchAddReturnsTheOldValueAndWraps, compareSwapStoresOnlyOnAMatch, atomicsOfManyPeersAreEachAppliedOnce,
}}

func word(b []byte) uint64 { return binary.NativeEndian.Uint64(b) }

func wordBytes(value uint64) []byte { return binary.NativeEndian.AppendUint64(nil, value) }

func (e *end) atomic(request verbs.SendRequest) uint64 {
	request.Buffer = e.blank(8)
	equal("the atomic's length", e.do(request).Len, 8)
	return word(request.Buffer)
}

func (e *end) fetchAdd(at verbs.Remote, value uint64) uint64 {
	return e.atomic(verbs.SendRequest{Op: verbs.OpFetchAdd, Remote: at, Value: value})
}

func fetchAddReturnsTheOldValueAndWraps(r *rig) {
	a, b := r.pair(verbs.CanAtomic64)
	target := b.region(guarded(wordBytes(0x0102030405060708)), verbs.RemoteAtomic)
	at := target.Remote().Slice(guard, guard+8)
	equal("the first result", a.fetchAdd(at, 0xF8), 0x0102030405060708)
	equal("the second result", a.fetchAdd(at, math.MaxUint64), 0x0102030405060800)
	b.holds(target.Bytes(), guarded(wordBytes(0x01020304050607FF)))
}

func compareSwapStoresOnlyOnAMatch(r *rig) {
	a, b := r.pair(verbs.CanAtomic64)
	target := b.region(wordBytes(5), verbs.RemoteAtomic)
	swap := verbs.SendRequest{Op: verbs.OpCompareSwap, Remote: target.Remote(), Compare: 5 | 1<<40, Value: 1 << 63}
	equal("the result of a miss", a.atomic(swap), 5)
	b.holds(target.Bytes(), wordBytes(5))
	swap.Compare = 5
	equal("the result of a match", a.atomic(swap), 5)
	b.holds(target.Bytes(), wordBytes(1<<63))
}

func atomicsOfManyPeersAreEachAppliedOnce(r *rig) {
	const peers, each = 4, 120
	server := r.node(verbs.CanAtomic64)
	counter := server.region(wordBytes(0), verbs.RemoteAtomic)
	tickets := make([]uint64, peers*each)
	r.together(peers, func(peer int) {
		a, _ := connect(r.node(0).rc(), server.rc())
		results := a.blank(8 * each)
		for i := range uint64(each) {
			a.post(verbs.SendRequest{ID: i, Op: verbs.OpFetchAdd, Value: 1, Buffer: results[8*i:][:8], Remote: counter.Remote()})
		}
		for i := range each {
			a.done(uint64(i))
			tickets[peer*each+i] = word(results[8*i:])
		}
	})
	slices.Sort(tickets)
	for i, ticket := range tickets {
		equal("the ticket", ticket, uint64(i))
	}
	server.holds(counter.Bytes(), wordBytes(peers*each))
}
