package fabricsuite

import (
	"time"

	"github.com/weft-rdma/weft/fabric"
)

// These count round trips, packets and registrations, on a simulated network.
var costs = []behaviour{
	{"ManyReadsShareTheirRoundTrips", reliable, readsShareRoundTrips},
	{"ALoneSendLeavesAtOnceAndABurstTogether", weftOnly, burstsLeaveTogether},
	{"AMessageInARegionIsNeverRegisteredAgain", reliable, regionIsRegisteredOnce},
}

func (f *fixture) needFaultlessSimulation() {
	if f.needVirtualTime(); f.net.Env.Faults != "" {
		f.Skip("faults have costs of their own")
	}
}

func readsShareRoundTrips(f *fixture) {
	f.needFaultlessSimulation()
	const total = 4 << 20
	f.near, f.far = f.domainOn(f.net.OpenFaulty("delay=1ms")), f.domainOn(f.net.OpenFaulty("delay=1ms"))
	a, _ := f.pair(fabric.Config{})
	source, buffer := f.alloc(f.far, total).Remote(), make([]byte, total)
	timeOf := func(size int) time.Duration {
		start := time.Now()
		for at := 0; at < total; at += size {
			f.start(a, fabric.Operation{Op: fabric.OpRead, Buffer: buffer[at:][:size], Remote: source.Slice(uint64(at), total)})
		}
		f.allDone(a, total/size)
		return time.Since(start)
	}
	timeOf(total) // which connects, and opens any window
	if one, many := timeOf(total), timeOf(16<<10); many > 2*one {
		f.Fatalf("one read took %v, and 256 of the same bytes %v", one, many)
	}
}

func burstsLeaveTogether(f *fixture) {
	if f.needFaultlessSimulation(); f.slotted() {
		f.Skip("credits have packets of their own")
	}
	const burst = 100
	a, b := f.pair(fabric.Config{})
	f.pass(a, b, nil)
	time.Sleep(10 * time.Millisecond)
	sent := func() uint64 { return f.near.Device().Counters().PacketsSent }
	before, message := sent(), make([]byte, 8)
	if f.post(a, fabric.OpSend, 0, message); sent() != before+1 {
		f.Fatalf("%d packets left with a lone send", sent()-before)
	}
	for range burst - 1 {
		f.post(a, fabric.OpSend, 0, message)
	}
	time.Sleep(time.Millisecond + 10*time.Microsecond) // with no call that could send them
	start := time.Now()
	for range burst {
		f.must(f.try(b, fabric.Operation{Op: fabric.OpRecv, Buffer: make([]byte, 8)}))
	}
	if late, packets := time.Since(start), sent()-before; late > 0 || packets > burst/10 {
		f.Fatalf("%d sends took %d packets, and the last was %v late", burst, packets, late)
	}
}

func regionIsRegisteredOnce(f *fixture) {
	if f.needVirtualTime(); !f.slotted() {
		f.Skip("only a device that passes for an adapter counts registrations")
	}
	a, b := f.pair(fabric.Config{})
	out, in := f.alloc(f.near, huge), f.alloc(f.far, huge)
	registrations := func(out, in []byte, remote fabric.Remote) int32 {
		ours, theirs := f.net.CountRegistrations(out), f.net.CountRegistrations(in)
		for _, size := range []int{eager + 1, long, huge - 1} {
			copy(out[1:], pattern(size, size))
			f.post(b, fabric.OpRecv, 0, in[:size])
			f.must(f.try(a, fabric.Operation{Buffer: out[1:][:size]}))
			f.wantBytes(in[:f.done(b).Len], out[1:][:size])
			f.must(f.try(a, fabric.Operation{Op: fabric.OpWrite, Buffer: out[:size], Remote: remote}))
			f.must(f.try(a, fabric.Operation{Op: fabric.OpRead, Buffer: out[:size], Remote: remote}))
		}
		return ours.Load() + theirs.Load()
	}
	if count := registrations(out.Bytes(), in.Bytes(), in.Remote()); count > 0 {
		f.Fatalf("parts of regions were registered %d times", count)
	}
	if registrations(make([]byte, huge), make([]byte, huge), in.Remote()) == 0 {
		f.Fatal("no registration of plain slices was counted")
	}
}
