package fabricsuite

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
	"strconv"

	"github.com/weft-rdma/weft/fabric"
	"github.com/weft-rdma/weft/verbs"
)

var transfers = []behaviour{
	{"MessagesOfEverySizeArriveWhole", reliable, messagesArriveWhole},
	{"WritesAndReadsOfEverySizeMoveOnlyTheirBytes", reliable, writesAndReadsMoveTheirBytes},
	{"AtomicsReturnWhatWasThere", reliable, atomicsReturnWhatWasThere},
	{"LongAndShortMessagesKeepTheirOrder", reliable, messagesKeepTheirOrder},
	{"AWriteIsInPlaceBeforeALaterMessage", reliable, writeIsInPlaceFirst},
	{"TruncationTellsTheLengthAndSparesTheConnection", weftOnly, truncationSparesTheConnection},
	{"TruncationNeverOverrunsTheBuffer", plain, truncationNeverOverruns},
	{"AMissingRightIsAnAccessError", both, missingRightIsAnAccessError},
	{"InvalidOperationsAreRefusedAndCostNothing", both, invalidOperationsAreRefused},
	{"AFullQueueRefusesUntilOneCompletes", both, fullQueueRefuses},
	{"ASharedQueueNamesEachEndpoint", both, sharedQueueNamesEachEndpoint},
}

const huge = 3<<20 + 3

var sizes = []int{0, 1, 255, 256, 257, eager - 1, eager, eager + 1, eager + 16, eager + 17, long, huge}

// A style is one of the ways to start an operation and to give it memory.
type style struct {
	*fixture
	posted, registered bool
}

// everyStyle calls check with each style and size. The two styles that differ
// in both respects are enough for the largest size, which RDM moves as MSG does.
func (f *fixture) everyStyle(check func(s style, size int)) {
	for _, s := range []style{{f, false, false}, {f, false, true}, {f, true, false}, {f, true, true}} {
		for _, size := range sizes {
			if size < huge || s.posted == s.registered && f.kind == fabric.MSG {
				check(s, size)
			}
		}
	}
}

// buffer returns a copy of content, which is in the middle of a region if the style says so.
func (s style) buffer(e *fabric.Endpoint, content []byte) []byte {
	if !s.registered {
		return bytes.Clone(content)
	}
	b := s.alloc(e.Domain(), len(content)+6).Bytes()[3:]
	return b[:copy(b, content)]
}

// do carries out op, and returns what its completion would hold.
func (s style) do(e *fabric.Endpoint, op fabric.Operation) (c fabric.Completion) {
	s.Helper()
	if op = s.aimed(e, op); s.posted {
		op.ID = 1<<63 + 7
		s.must(e.Post(op))
		length := len(op.Buffer)
		if op.Op == fabric.OpFetchAdd || op.Op == fabric.OpCompareSwap {
			length = 8
		}
		if c = s.done(e); c.ID != op.ID || c.Op != op.Op || c.Endpoint != e || c.Peer != op.Peer || c.Len != length {
			s.Fatalf("a %v of %d bytes completed as %+v", op.Op, len(op.Buffer), c)
		}
		return c
	}
	if op.Peer.IsValid() {
		c, err := e.Do(s.ctx, op)
		s.must(err)
		return c
	}
	switch op.Op {
	case fabric.OpWrite:
		c.Err = e.Write(s.ctx, op.Buffer, op.Remote)
	case fabric.OpRead:
		c.Err = e.Read(s.ctx, op.Buffer, op.Remote)
	case fabric.OpFetchAdd:
		c.Value, c.Err = e.FetchAdd(s.ctx, op.Remote, op.Value)
	case fabric.OpCompareSwap:
		c.Value, c.Err = e.CompareSwap(s.ctx, op.Remote, op.Compare, op.Value)
	default:
		c.Err = e.Send(s.ctx, op.Buffer)
	}
	s.must(c.Err)
	return c
}

func messagesArriveWhole(f *fixture) {
	a, b := f.pair(fabric.Config{})
	f.everyStyle(func(s style, size int) {
		a, b = b, a
		want := pattern(size, size)
		out, in := s.buffer(a, want), s.buffer(b, make([]byte, size+1))
		var n int
		if s.posted || !f.patient() {
			f.post(b, fabric.OpRecv, size, in)
			s.do(a, fabric.Operation{Op: fabric.OpSend, Buffer: out})
			n = f.done(b).Len
		} else {
			f.together(
				func() error { return a.SendTo(f.ctx, out, b.Addr()) },
				func() (err error) { n, err = b.Recv(f.ctx, in); return err })
		}
		f.wantBytes(in[:n], want)
		f.wantBytes(in[n:], []byte{0})
	})
}

func writesAndReadsMoveTheirBytes(f *fixture) {
	a, b := f.pair(fabric.Config{})
	f.everyStyle(func(s style, size int) {
		target, want := f.alloc(f.far, size+2), pattern(size, size)
		inside := target.Remote().Slice(1, uint64(size)+2)
		s.do(a, fabric.Operation{Op: fabric.OpWrite, Buffer: s.buffer(a, want), Remote: inside})
		back := s.buffer(a, make([]byte, size))
		s.do(a, fabric.Operation{Op: fabric.OpRead, Buffer: back, Remote: inside})
		f.wantBytes(back, want)
		f.pass(a, b, nil)
		f.wantBytes(target.Bytes(), slices.Concat([]byte{0}, want, []byte{0}))
	})
}

func atomicsReturnWhatWasThere(f *fixture) {
	if !f.can(verbs.CanAtomic64) {
		f.Skip("the device has no atomics")
	}
	a, b := f.pair(fabric.Config{})
	for _, s := range []style{{fixture: f}, {fixture: f, posted: true}} {
		target := f.alloc(f.far, 16)
		for _, step := range []struct {
			op                    fabric.Op
			value, compare, found uint64
		}{
			{fabric.OpFetchAdd, 5, 0, 0},
			{fabric.OpCompareSwap, 9, 4, 5},
			{fabric.OpCompareSwap, 1<<64 - 1, 5, 5},
			{fabric.OpFetchAdd, 3, 0, 1<<64 - 1},
		} {
			op := fabric.Operation{Op: step.op, Remote: target.Remote().Slice(8, 16), Value: step.value, Compare: step.compare}
			if found := s.do(a, op).Value; found != step.found {
				f.Fatalf("%+v found %d", step, found)
			}
		}
		f.pass(a, b, nil)
		f.wantBytes(target.Bytes(), binary.NativeEndian.AppendUint64(make([]byte, 8), 2))
	}
}

func messagesKeepTheirOrder(f *fixture) {
	a, b := f.pair(fabric.Config{})
	const count = 100
	message := func(i int) []byte { return pattern(i, []int{20_000, 1, 0, eager + 1, 300}[i%5]) }
	buffers := make([][]byte, count)
	for i := range count {
		buffers[i] = make([]byte, 20_000)
		f.post(b, fabric.OpRecv, i, buffers[i])
	}
	for i := range count {
		f.post(a, fabric.OpSend, i, message(i))
	}
	for i := range count {
		c := f.done(b)
		if c.ID != uint64(i) {
			f.Fatalf("receive %d completed in place %d", c.ID, i)
		}
		f.wantBytes(buffers[i][:c.Len], message(i))
		f.done(a)
	}
}

func writeIsInPlaceFirst(f *fixture) {
	a, b := f.pair(fabric.Config{})
	for i := range 10 {
		target, want := f.alloc(f.far, long), pattern(i, long)
		f.post(b, fabric.OpRecv, i, nil)
		f.start(a, fabric.Operation{Op: fabric.OpWrite, Buffer: want, Remote: target.Remote()})
		f.post(a, fabric.OpSend, i, nil)
		f.done(b)
		f.wantBytes(target.Bytes(), want)
	}
}

var truncations = []struct{ length, room int }{{8, 4}, {1, 0}, {eager + 1, 0}, {1 << 20, 1 << 10}, {long, long - 1}}

func truncationSparesTheConnection(f *fixture) {
	a, b := f.pair(fabric.Config{})
	for _, c := range truncations {
		message, buffer := pattern(1, c.length), make([]byte, c.room+8)
		f.post(a, fabric.OpSend, 0, message)
		n, err := b.Recv(f.ctx, buffer[:c.room])
		f.wantError(err, fabric.ErrTruncated)
		if cut, ok := errors.AsType[*fabric.TruncatedError](err); !ok || cut.Len != c.length || n != c.room {
			f.Fatalf("%+v: got %d bytes and %v", c, n, err)
		}
		f.wantBytes(buffer, slices.Concat(message[:c.room], make([]byte, 8)))
		f.done(a)

		clear(buffer) // and now the receive is first
		f.post(b, fabric.OpRecv, 0, buffer[:c.room])
		f.must(a.SendTo(f.ctx, message, b.Addr()))
		f.wantError(f.next(b).Err, fabric.ErrTruncated, strconv.Itoa(c.length))
		f.wantBytes(buffer, slices.Concat(message[:c.room], make([]byte, 8)))
		f.pass(a, b, message[:min(c.length, long)])
	}
}

func truncationNeverOverruns(f *fixture) {
	for _, c := range truncations {
		a, b := f.pair(fabric.Config{})
		buffer := make([]byte, c.room+8)
		f.post(b, fabric.OpRecv, 0, buffer[:c.room])
		f.post(a, fabric.OpSend, 0, pattern(1, c.length))
		f.wantError(f.next(b).Err, fabric.ErrTruncated)
		f.wantBytes(buffer[c.room:], make([]byte, 8))
		f.next(a)
	}
}

func missingRightIsAnAccessError(f *fixture) {
	a, _ := f.pair(fabric.Config{})
	readOnly, err := f.far.Alloc(8, fabric.RemoteRead)
	f.must(err)
	f.must(a.Write(f.ctx, nil, fabric.Remote{}))
	_ = a.Write(f.ctx, []byte("intruder"), readOnly.Remote()) // some devices tell only the next operation
	f.wantError(f.asRefusal(a.Read(f.ctx, make([]byte, 8), readOnly.Remote())), fabric.ErrAccess)
	f.must(readOnly.Close())
	f.wantBytes(readOnly.Bytes(), make([]byte, 8))
}

func invalidOperationsAreRefused(f *fixture) {
	a, b := f.pair(fabric.Config{})
	remote := f.alloc(f.far, 16).Remote()
	for _, op := range []fabric.Operation{
		{Op: 99},
		{Op: fabric.OpWrite, Buffer: make([]byte, 17), Remote: remote},
		{Op: fabric.OpRead, Buffer: make([]byte, 17), Remote: remote},
		{Op: fabric.OpFetchAdd, Remote: remote.Slice(1, 16)},
		{Op: fabric.OpFetchAdd, Remote: remote.Slice(0, 7)},
		{Op: fabric.OpCompareSwap, Buffer: make([]byte, 8), Remote: remote},
	} {
		f.wantError(a.Post(op), fabric.ErrInvalid)
	}
	f.pass(b, a, []byte("still here"))
}

func fullQueueRefuses(f *fixture) {
	config := fabric.Config{SendDepth: 2, RecvDepth: 3}
	a, b := f.endpoint(f.near, config), f.endpoint(f.far, config)
	for i := range config.SendDepth {
		f.post(a, fabric.OpSend, i, nil)
	}
	for i := range config.RecvDepth {
		f.post(b, fabric.OpRecv, i, nil)
	}
	f.wantError(a.Post(fabric.Operation{Op: fabric.OpSend}), fabric.ErrQueueFull)
	f.wantError(b.Post(fabric.Operation{Op: fabric.OpRecv}), fabric.ErrQueueFull)
	f.join(a, b)
	f.done(a)
	f.done(b)
	f.post(a, fabric.OpSend, 2, nil)
	f.post(b, fabric.OpRecv, 3, nil)
}

func sharedQueueNamesEachEndpoint(f *fixture) {
	const ends, each = 5, 220 // more than any queue's first size
	queue, err := f.far.NewCompletionQueue()
	f.must(err)
	_, err = f.near.NewEndpoint(fabric.Config{Queue: queue})
	f.wantError(err, fabric.ErrInvalid, "another domain")
	seen := map[*fabric.Endpoint]uint64{}
	var b *fabric.Endpoint
	for range ends {
		a := f.endpoint(f.near, fabric.Config{})
		b = f.endpoint(f.far, fabric.Config{Queue: queue})
		seen[b] = 0
		for i := range each {
			f.post(b, fabric.OpRecv, i, nil)
			f.post(a, fabric.OpSend, i, nil)
		}
		f.join(a, b)
	}
	for range ends * each {
		c := f.done(b)
		if due, ok := seen[c.Endpoint]; !ok || c.ID != due {
			f.Fatalf("got %+v where %d was due", c, due)
		}
		seen[c.Endpoint]++
	}
	var spare [1]fabric.Completion
	if n, err := queue.Poll(spare[:]); n != 0 || err != nil {
		f.Fatalf("an empty queue gave %d completions and %v", n, err)
	}
	f.must(queue.Close())
	_, err = queue.Poll(spare[:])
	f.wantError(err, fabric.ErrClosed)
	f.wantError(b.Post(fabric.Operation{}), fabric.ErrClosed, "queue")
}
