package fabricsuite

import (
	"runtime/debug"
	"slices"
	"testing"

	"github.com/weft-rdma/weft/fabric"
	"github.com/weft-rdma/weft/internal/testnet"
	"github.com/weft-rdma/weft/verbs"
)

// RunAlone runs the tests that watch the whole process, beside which no other may run.
func RunAlone(t *testing.T, env testnet.Env) {
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("the race detector allocates")
	}
	run(t, env, []behaviour{{"OperationsAllocateNothing", both, operationsAllocateNothing}})
}

func operationsAllocateNothing(f *fixture) {
	a, b := f.pair(fabric.Config{})
	remote := f.alloc(f.far, long).Remote()
	for _, s := range []style{{f, false, false}, {f, false, true}, {f, true, false}, {f, true, true}} {
		check := func(op fabric.Op, size int, run func()) {
			// Queues fill at first, and another process may join the address at any time.
			var allocations float64
			for range 12 {
				if allocations = testing.AllocsPerRun(20, run); allocations == 0 {
					return
				}
			}
			f.Errorf("a %v of %d bytes allocates %v times (posted %t, registered %t)", op, size, allocations, s.posted, s.registered)
		}
		for _, size := range []int{8, 1000, long} {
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
		if f.can(verbs.CanAtomics) {
			check(fabric.OpFetchAdd, 8, func() { s.do(a, fabric.Operation{Op: fabric.OpFetchAdd, Remote: remote}) })
		}
	}
}
