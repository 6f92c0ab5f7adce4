package fabricsuite

import "github.com/weft-rdma/weft/fabric"

// Each operation registers a slice for itself, and must not depend on another's registration of the same bytes.
var overlaps = []behaviour{
	{"WritesShareASlice", reliable, eachOverlap(writesShareASlice)},
	{"ReadsShareASlice", reliable, eachOverlap(readsShareASlice)},
	{"ReceivesShareASlice", reliable, eachOverlap(receivesShareASlice)},
	{"WritesShareARegionWithLongSends", weftOnly, eachOverlap(writesShareARegionWithLongSends)},
}

// sharedSize is so large that the first operation ends while an adapter, which works by itself, still needs the bytes of the last.
func (f *fixture) sharedSize() int {
	if f.near.Device().Attributes().Adapter != "" {
		return 1 << 20
	}
	return long
}

// A stretch is a part of the shared bytes.
type stretch struct{ from, to int }

func (s stretch) of(memory []byte) []byte { return memory[s.from:s.to] }

func (s stretch) at(region *fabric.Region) fabric.Remote {
	return region.Remote().Slice(uint64(s.from), uint64(s.to))
}

// eachOverlap runs check with equal stretches, and with ones that nest or cross. Each set covers all the bytes.
func eachOverlap(check func(*fixture, []stretch)) func(*fixture) {
	return func(f *fixture) {
		all, eighth := f.sharedSize(), f.sharedSize()/8
		check(f, []stretch{{0, all}, {0, all}, {0, all}, {0, all}})
		check(f, []stretch{{0, 7 * eighth}, {eighth, all}, {eighth, 7 * eighth}, {1, 6 * eighth}, {2 * eighth, all - 1}})
	}
}

// allDone awaits count operations that must succeed.
func (f *fixture) allDone(e *fabric.Endpoint, count int) {
	f.Helper()
	for range count {
		f.done(e)
	}
}

// access starts a read or a write of each stretch, between local and the same place in remote.
func (f *fixture) access(e *fabric.Endpoint, op fabric.Op, stretches []stretch, local []byte, remote *fabric.Region) {
	f.Helper()
	for _, s := range stretches {
		f.start(e, fabric.Operation{Op: op, Buffer: s.of(local), Remote: s.at(remote)})
	}
}

func writesShareASlice(f *fixture, stretches []stretch) {
	slice, target := pattern(1, f.sharedSize()), f.alloc(f.far, f.sharedSize())
	a, b := f.pair(fabric.Config{})
	f.access(a, fabric.OpWrite, stretches, slice, target)
	f.allDone(a, len(stretches))
	f.pass(a, b, []byte("written"))
	f.wantBytes(target.Bytes(), slice)
}

func readsShareASlice(f *fixture, stretches []stretch) {
	slice, source := make([]byte, f.sharedSize()), f.alloc(f.far, f.sharedSize())
	copy(source.Bytes(), pattern(2, f.sharedSize()))
	a, _ := f.pair(fabric.Config{})
	f.access(a, fabric.OpRead, stretches, slice, source)
	f.allDone(a, len(stretches))
	f.wantBytes(slice, source.Bytes())
}

func receivesShareASlice(f *fixture, stretches []stretch) {
	slice, source := make([]byte, f.sharedSize()), pattern(3, f.sharedSize())
	a, b := f.pair(fabric.Config{})
	for _, s := range stretches {
		f.post(b, fabric.OpRecv, 0, s.of(slice))
	}
	for _, batch := range [][]stretch{stretches[:1], stretches[1:]} { // so the first receive ends before the rest begin
		for _, s := range batch {
			f.post(a, fabric.OpSend, 0, s.of(source))
		}
		f.allDone(b, len(batch))
		f.allDone(a, len(batch))
	}
	f.wantBytes(slice, source)
}

func writesShareARegionWithLongSends(f *fixture, stretches []stretch) {
	region, target := f.alloc(f.near, f.sharedSize()), f.alloc(f.far, f.sharedSize())
	source, received := region.Bytes(), make([]byte, f.sharedSize())
	copy(source, pattern(4, f.sharedSize()))
	a, b := f.pair(fabric.Config{})
	f.pass(a, b, []byte("connected"))
	for _, s := range stretches {
		f.post(b, fabric.OpRecv, 0, s.of(received))
		f.post(a, fabric.OpSend, 0, s.of(source))
	}
	f.access(a, fabric.OpWrite, stretches, source, target)
	f.allDone(b, len(stretches))
	f.allDone(a, 2*len(stretches))
	f.pass(a, b, []byte("written"))
	f.wantBytes(received, source)
	f.wantBytes(target.Bytes(), source)
}
