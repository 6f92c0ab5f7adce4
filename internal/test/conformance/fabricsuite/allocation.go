package fabricsuite

import (
	"fmt"
	"math"
	"runtime/debug"
	"slices"
	"testing"

	"github.com/weft-rdma/weft/fabric"
	"github.com/weft-rdma/weft/internal/test/testnet"
	"github.com/weft-rdma/weft/verbs"
)

// RunAlone runs the tests that watch the whole process, beside which no other may run.
func RunAlone(t *testing.T, env testnet.Env) {
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("the race detector allocates")
	}
	run(t, env, []behaviour{{"OperationsAllocateNothing", reliable, operationsAllocateNothing}})
}

func operationsAllocateNothing(f *fixture) {
	a, b := f.pair(fabric.Config{})
	largest := long
	if isBrief(f.net.Env) {
		largest = 3 * eager
	}
	remote := f.alloc(f.far, largest).Remote()
	for _, s := range []style{{f, false, false}, {f, false, true}, {f, true, false}, {f, true, true}} {
		check := func(op fabric.Op, size int, run func()) {
			f.wantNoAllocation(fmt.Sprintf("a %v of %d bytes (posted %t, registered %t)", op, size, s.posted, s.registered), run)
		}
		for _, size := range []int{8, 1000, largest} {
			out, in := s.buffer(a, make([]byte, size)), s.buffer(b, make([]byte, size))
			check(fabric.OpSend, size, func() {
				f.post(b, fabric.OpRecv, 0, in)
				s.do(a, fabric.Operation{Op: fabric.OpSend, Buffer: out})
				f.done(b)
			})
			if f.patient() {
				check(fabric.OpRecv, size, func() {
					f.post(a, fabric.OpSend, 0, out)
					_, err := b.Recv(f.ctx, in)
					f.must(err)
					f.done(a)
				})
			}
			for _, op := range []fabric.Op{fabric.OpWrite, fabric.OpRead} {
				check(op, size, func() { s.do(a, fabric.Operation{Op: op, Buffer: out, Remote: remote}) })
			}
		}
		if f.can(verbs.CanAtomic64) {
			check(fabric.OpFetchAdd, 8, func() { s.do(a, fabric.Operation{Op: fabric.OpFetchAdd, Remote: remote}) })
		}
	}
	if f.protocol != fabric.Plain {
		f.optionsAllocateNothing(a, b)
	}
}

func (f *fixture) optionsAllocateNothing(a, b *fabric.Endpoint) {
	counter, err := f.near.NewCounter()
	f.must(err)
	out, in, tag := make([]byte, 1000), make([]byte, 2000), uint64(0)
	more := [][]byte{out}
	f.wantNoAllocation("tagged messages with options", func() {
		tag += 2
		f.start(a, fabric.Operation{Op: fabric.OpSendTagged, Tag: tag, Buffer: out, Flags: fabric.Inject | fabric.Silent, Counter: counter})
		f.start(a, fabric.Operation{Op: fabric.OpSendTagged, Tag: tag + 1, Buffer: out, More: more, Flags: fabric.Delivered | fabric.Silent})
		f.must(f.try(b, fabric.Operation{Op: fabric.OpRecvTagged, Tag: tag + 1, Buffer: in, Peer: a.Addr()}))
		f.must(f.try(b, fabric.Operation{Op: fabric.OpRecvTagged, Ignore: math.MaxUint64, Buffer: in}))
		f.must(a.Flush(f.ctx))
	})
	f.wantNoAllocation("a multi-receive", func() {
		f.post(b, fabric.OpRecvMulti, 0, in)
		for range 2 {
			f.must(a.SendTo(f.ctx, out, b.Addr()))
			f.done(b)
		}
		f.done(b)
	})
}

func (f *fixture) wantNoAllocation(what string, run func()) {
	// Queues fill at first, and another process may join the address at any time.
	var allocations float64
	for range 12 {
		if allocations = testing.AllocsPerRun(20, run); allocations == 0 {
			return
		}
	}
	f.Errorf("%v allocations for %s", allocations, what)
}
