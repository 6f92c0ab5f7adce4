package conformance

import (
	"bytes"
	"slices"
	"time"

	"github.com/weft-rdma/weft/verbs"
)

var transfers = group{tests: []test{
	sendsOfEverySizeArrive, writesOfEverySizeLand, readsOfEverySizeReturn, emptyRequestsNeedNoBufferOrKey,
	emptyWriteDeliversItsImmediate, immediateDataArrives, buffersAreGatheredAndScattered, inlineDataIsCopiedAtThePost,
	fenceWaitsForEarlierReads, unsignaledRequestsCompleteOnlyOnFailure, bothDirectionsStreamInOrder,
	readsBeyondMaxReadsWaitTheirTurn, targetThatMakesNoCallStillServes, heldBackSendLeavesWithNoPoll,
	sendShowsTheWritesBeforeIt, manyGoroutinesShareAQueuePair,
}}

// sizes are those at which packets and their padding begin and end.
func (n *node) sizes() []int {
	mtu := n.mtu()
	return []int{1, 2, 3, 4, 5, 64, mtu - 1, mtu, mtu + 1, 2*mtu - 1, 2 * mtu, 2*mtu + 1, 3 * mtu, 65*mtu + 3, sized(1<<19, 3<<20, 3<<20) + 5}
}

const guard = 16

// guarded returns content between two runs of zeros.
func guarded(content []byte) []byte {
	return slices.Concat(make([]byte, guard), content, make([]byte, guard))
}

func sendsOfEverySizeArrive(r *rig) {
	a, b := r.pair(0)
	for i, size := range a.sizes() {
		id, content, memory := uint64(i), pattern(size, i), b.blank(size+2*guard)
		check(b.qp.PostRecv(verbs.RecvRequest{ID: id, Buffer: memory[guard:]}))
		equal("the send's length", a.do(verbs.SendRequest{ID: id, Buffer: a.buffer(content)}).Len, size)
		equal("the completion", b.done(id), verbs.Completion{ID: id, Op: verbs.OpRecv, Len: size, QueuePair: b.qp.Number()})
		b.holds(memory, guarded(content))
	}
}

func writesOfEverySizeLand(r *rig) {
	a, b := r.pair(0)
	for i, size := range a.sizes() {
		content, target := pattern(size, i), b.region(make([]byte, size+2*guard), verbs.RemoteWrite)
		a.write(target.Remote().Slice(guard, guard+uint64(size)), content)
		b.holds(target.Bytes(), guarded(content))
	}
	b.quiet()
}

func readsOfEverySizeReturn(r *rig) {
	a, b := r.pair(0)
	for i, size := range a.sizes() {
		content, memory := pattern(size+2, i), a.blank(size+2*guard)
		source := b.region(content, verbs.RemoteRead).Remote().Slice(1, 1+uint64(size))
		c := a.do(verbs.SendRequest{Op: verbs.OpRead, Buffer: memory[guard:][:size], Remote: source})
		equal("the read's length", c.Len, size)
		a.holds(memory, guarded(content[1:][:size]))
	}
	b.quiet()
}

func emptyRequestsNeedNoBufferOrKey(r *rig) {
	a, b := r.pair(0)
	check(b.qp.PostRecv(verbs.RecvRequest{ID: 9}))
	for _, op := range []verbs.Op{verbs.OpSend, verbs.OpWrite, verbs.OpRead} {
		equal("the length", a.do(verbs.SendRequest{Op: op}).Len, 0)
	}
	equal("the length received", b.done(9).Len, 0)
}

func emptyWriteDeliversItsImmediate(r *rig) {
	a, b := r.pair(verbs.CanImmediate)
	check(b.qp.PostRecv(verbs.RecvRequest{ID: 9}))
	a.do(verbs.SendRequest{Op: verbs.OpWrite, Flags: verbs.WithImmediate, Immediate: 0xDEADBEEF})
	equal("the completion", b.done(9), verbs.Completion{
		ID: 9, Op: verbs.OpRecvWrite, QueuePair: b.qp.Number(), Flags: verbs.WithImmediate, Immediate: 0xDEADBEEF,
	})
}

func immediateDataArrives(r *rig) {
	a, b := r.pair(verbs.CanImmediate)
	for _, size := range []int{1, a.mtu(), 2*a.mtu() + 1} {
		content, target := pattern(size, size), b.region(make([]byte, size), verbs.RemoteWrite)
		received, unused := b.expect(1, size), b.expect(2, size)
		request := verbs.SendRequest{Buffer: a.buffer(content), Flags: verbs.WithImmediate, Immediate: 0x01020304}
		a.do(request)
		want := verbs.Completion{ID: 1, Op: verbs.OpRecv, Len: size, QueuePair: b.qp.Number(), Flags: verbs.WithImmediate, Immediate: 0x01020304}
		equal("the send's arrival", b.done(1), want)
		b.holds(received, content)

		request.Op, request.Remote, request.Immediate = verbs.OpWrite, target.Remote(), 0
		a.do(request)
		want.ID, want.Op, want.Immediate = 2, verbs.OpRecvWrite, 0
		equal("the write's arrival", b.done(2), want)
		b.holds(target.Bytes(), content)
		b.holds(unused, make([]byte, size))
	}
}

// pieces cuts content at the given places, into buffers of separate regions.
func (n *node) pieces(content []byte, cuts ...int) (buffers [][]byte) {
	start := 0
	for _, cut := range append(cuts, len(content)) {
		buffers, start = append(buffers, n.buffer(content[start:cut])), cut
	}
	return buffers
}

func buffersAreGatheredAndScattered(r *rig) {
	a, b := r.pair(0)
	mtu := a.mtu()
	content, zeros := pattern(3*mtu+7, 1), make([]byte, 3*mtu+7)
	for _, cuts := range [][]int{{1, 1, mtu + 2}, {0, mtu, 2 * mtu}, {mtu - 1, len(content), len(content)}} {
		from, into := a.pieces(content, cuts...), b.pieces(zeros, 5, 2*mtu, 2*mtu)
		check(b.qp.PostRecv(verbs.RecvRequest{Buffer: into[0], More: into[1:]}))
		a.do(verbs.SendRequest{Buffer: from[0], More: from[1:]})
		equal("the length", b.done(0).Len, len(content))
		sameBytes("the receive", slices.Concat(into...), content)

		target := b.region(zeros, remoteRights)
		a.do(verbs.SendRequest{Op: verbs.OpWrite, Buffer: from[0], More: from[1:], Remote: target.Remote()})
		b.holds(target.Bytes(), content)

		back := a.pieces(zeros, cuts...)
		list := slices.Clone(back[1:])
		a.post(verbs.SendRequest{Op: verbs.OpRead, Buffer: back[0], More: list, Remote: target.Remote()})
		clear(list) // the list is the caller's again at once
		a.done(0)
		sameBytes("the read", slices.Concat(back...), content)
	}
}

func inlineDataIsCopiedAtThePost(r *rig) {
	a, b := r.pair(0)
	const count = 50
	size := min(64, a.limits.MaxInline)
	target, scratch := b.region(make([]byte, count*size), verbs.RemoteWrite), make([]byte, size)
	var received [][]byte
	for i := range count {
		received = append(received, b.expect(uint64(i), size))
	}
	for i := range count {
		copy(scratch, pattern(size, i))
		send := verbs.SendRequest{Flags: verbs.Inline, Buffer: scratch[:size/2], More: [][]byte{scratch[size/2:]}}
		write := send
		write.Op, write.Remote = verbs.OpWrite, target.Remote().Slice(uint64(i*size), uint64((i+1)*size))
		a.post(write, send)
		clear(scratch)
	}
	for i := range count {
		b.done(uint64(i))
		b.holds(received[i], pattern(size, i))
		b.holds(target.Bytes()[i*size:][:size], pattern(size, i))
	}
}

func fenceWaitsForEarlierReads(r *rig) {
	a, b := r.pair(0)
	content := pattern(40*a.mtu(), 1)
	source, copied, relay := b.region(content, verbs.RemoteRead), b.expect(3, len(content)), a.blank(len(content))
	a.post(verbs.SendRequest{ID: 1, Op: verbs.OpRead, Buffer: relay, Remote: source.Remote()},
		verbs.SendRequest{ID: 2, Buffer: relay, Flags: verbs.Fence},
		verbs.SendRequest{ID: 4, Op: verbs.OpRead, Buffer: a.blank(8), Remote: source.Remote(), Flags: verbs.Fence})
	a.done(1)
	a.done(2)
	a.done(4)
	b.done(3)
	b.holds(copied, content)
}

func unsignaledRequestsCompleteOnlyOnFailure(r *rig) {
	a, b := r.pair(0)
	content := pattern(300, 1)
	target, back := b.region(make([]byte, len(content)), remoteRights), a.blank(len(content))
	write := verbs.SendRequest{ID: 1, Op: verbs.OpWrite, Flags: verbs.Unsignaled, Buffer: a.buffer(content), Remote: target.Remote()}
	a.post(write, verbs.SendRequest{ID: 2, Op: verbs.OpRead, Flags: verbs.Unsignaled, Buffer: back, Remote: target.Remote()})
	a.do(verbs.SendRequest{ID: 3, Op: verbs.OpWrite})
	a.holds(back, content)

	write.Remote.Key++
	a.turnedDown(write, verbs.StatusRemoteAccess)
}

func bothDirectionsStreamInOrder(r *rig) {
	const count = 100
	a, b := r.pair(0)
	message := func(i int) []byte { return pattern(i*i, i) }
	received := map[*end][][]byte{}
	for _, e := range []*end{a, b} {
		for i := range count {
			received[e] = append(received[e], e.expect(uint64(i), count*count))
		}
	}
	r.together(2, func(side int) {
		e := []*end{a, b}[side]
		for i := range count {
			e.post(verbs.SendRequest{ID: uint64(i), Buffer: e.buffer(message(i))})
		}
		seen := map[verbs.Op]int{}
		for range 2 * count {
			c := e.next()
			check(c.Err)
			i := seen[c.Op]
			seen[c.Op]++
			equal("the ID", c.ID, uint64(i))
			if c.Op == verbs.OpRecv {
				sameBytes("the message", received[e][i][:c.Len], message(i))
			}
		}
	})
}

func readsBeyondMaxReadsWaitTheirTurn(r *rig) {
	const count, size = 100, 5000
	a, b := r.ends(0, verbs.QueuePairConfig{})
	connectWith(a, b, verbs.ConnConfig{MaxReads: 1, MaxInboundReads: 1})
	content, memory := pattern(count*size, 1), a.blank(count*size)
	source := b.region(content, verbs.RemoteRead).Remote()
	for i := range uint64(count) {
		a.post(verbs.SendRequest{ID: i, Op: verbs.OpRead, Buffer: memory[i*size:][:size], Remote: source.Slice(i*size, (i+1)*size)})
	}
	for i := range uint64(count) {
		a.done(i)
	}
	a.holds(memory, content)
}

func targetThatMakesNoCallStillServes(r *rig) {
	a, b := r.pair(0)
	target := b.region(make([]byte, 100_000), remoteRights).Remote()
	must(b.cq.Poll(make([]verbs.Completion, 1))) // a poller that goes away must be replaced
	for round := range 3 {
		content := pattern(int(target.Len), round)
		a.write(target, content)
		sameBytes("the read", a.read(target), content)
		if a.can(verbs.CanAtomic64) {
			equal("the word", a.fetchAdd(target, 1), word(content))
		}
		time.Sleep(moment)
	}
}

func heldBackSendLeavesWithNoPoll(r *rig) {
	a, b := r.pair(0)
	buffer := a.blank(8)
	for round := range 4 {
		for i := range uint64(5) {
			b.expect(i, 8)
		}
		if round%2 == 1 {
			must(a.cq.Poll(make([]verbs.Completion, 1)))
		}
		start := time.Now()
		for range 5 {
			a.post(verbs.SendRequest{Buffer: buffer, Flags: verbs.Unsignaled})
		}
		for i := range uint64(5) {
			b.done(i)
		}
		if took := time.Since(start); a.limits.Simulated && r.net.Env.Faults == "" && took > 1100*time.Microsecond {
			fail("the sends took %v of virtual time, and may be held for a millisecond", took)
		}
		time.Sleep(moment)
	}
}

func sendShowsTheWritesBeforeIt(r *rig) {
	a, b := r.pair(0)
	content := pattern(200_000, 1)
	target := b.region(make([]byte, len(content)), verbs.RemoteWrite)
	b.expect(1, 0)
	a.post(verbs.SendRequest{Op: verbs.OpWrite, Buffer: a.buffer(content), Remote: target.Remote()}, verbs.SendRequest{})
	b.done(1)
	sameBytes("the memory", target.Bytes(), content)
}

func manyGoroutinesShareAQueuePair(r *rig) {
	goroutines, each := 8, sized(20, 200, 200)
	a, b := r.pair(0)
	content := pattern(goroutines*each, 1)
	source, target := a.buffer(content), b.region(make([]byte, len(content)), verbs.RemoteWrite)
	completed := make([]byte, len(content))
	r.together(goroutines, func(g int) {
		for i := range each {
			at := uint64(g*each + i)
			a.post(verbs.SendRequest{ID: at, Op: verbs.OpWrite, Buffer: source[at:][:1], Remote: target.Remote().Slice(at, at+1)})
			c := a.next()
			check(c.Err)
			completed[c.ID]++
		}
	})
	sameBytes("the counts of completions", completed, bytes.Repeat([]byte{1}, len(content)))
	a.reaches(b)
	b.holds(target.Bytes(), content)
}
