package fabricsuite

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/weft-rdma/weft/fabric"
	"github.com/weft-rdma/weft/internal/fabric/arith"
	"github.com/weft-rdma/weft/verbs"
)

var atomics = []behaviour{
	{"EveryAtomicOnEveryTypeMatchesTheManual", weftOnly, everyAtomicMatchesTheManual},
	{"AtomicsChangeLongArrays", weftOnly, atomicsChangeLongArrays},
	{"NativeAndEmulatedAtomicsExcludeEachOther", weftOnly, atomicsExcludeEachOther},
	{"ARefusedAtomicLeavesMemoryAlone", weftOnly, refusedAtomicLeavesMemory},
	{"AMalformedAtomicIsRefusedAtOnce", weftOnly, malformedAtomicIsRefused},
	{"AtomicsKeepTheirPlaceAmongReadsAndWrites", weftOnly, atomicsKeepTheirPlace},
	{"APlainConnectionHasOnlyTheDevicesAtomics", plain, plainHasOnlyNativeAtomics},
}

// A patron is an endpoint that works on the far domain's memory. Its host makes no call but in settle.
type patron struct {
	*fixture
	e, host *fabric.Endpoint
}

func (f *fixture) newPatron() patron {
	e, host := f.pair(fabric.Config{})
	return patron{f, e, host}
}

func (p patron) do(op fabric.Operation) error { return p.try(p.e, op) }

// all posts operations at once, and waits for them to succeed.
func (p patron) all(ops ...fabric.Operation) {
	p.Helper()
	for _, op := range ops {
		p.start(p.e, op)
	}
	for range ops {
		p.done(p.e)
	}
}

// settle orders the test's own accesses to the host's memory with the patron's.
func (p patron) settle() {
	p.Helper()
	p.pass(p.e, p.host, nil)
}

// hosted returns a region of the host's with a copy of values.
func hosted[T fabric.Number](p patron, values []T) *fabric.Region {
	region := p.alloc(p.far, len(arith.Bytes(values)))
	copy(fabric.Numbers[T](region.Bytes()), values)
	p.settle()
	return region
}

// A definition is an operation as fi_atomic(3) writes it: the new value of addr.
type definition[T any] func(addr, buf, compare T) T

func choose[T any](condition bool, yes, no T) T {
	if condition {
		return yes
	}
	return no
}

func definitions[T fabric.Number]() map[fabric.AtomicOp]definition[T] {
	return map[fabric.AtomicOp]definition[T]{
		fabric.Min:                  func(addr, buf, _ T) T { return choose(buf < addr, buf, addr) },
		fabric.Max:                  func(addr, buf, _ T) T { return choose(buf > addr, buf, addr) },
		fabric.Sum:                  func(addr, buf, _ T) T { return addr + buf },
		fabric.Product:              func(addr, buf, _ T) T { return addr * buf },
		fabric.LogicalOr:            func(addr, buf, _ T) T { return choose[T](addr == 0 && buf == 0, 0, 1) },
		fabric.LogicalAnd:           func(addr, buf, _ T) T { return choose[T](addr == 0 || buf == 0, 0, 1) },
		fabric.LogicalXor:           func(addr, buf, _ T) T { return choose[T](addr != 0 && buf == 0 || addr == 0 && buf != 0, 1, 0) },
		fabric.Load:                 func(addr, _, _ T) T { return addr },
		fabric.Store:                func(_, buf, _ T) T { return buf },
		fabric.SwapIfEqual:          func(addr, buf, compare T) T { return choose(compare == addr, buf, addr) },
		fabric.SwapIfNotEqual:       func(addr, buf, compare T) T { return choose(compare != addr, buf, addr) },
		fabric.SwapIfLessOrEqual:    func(addr, buf, compare T) T { return choose(compare <= addr, buf, addr) },
		fabric.SwapIfLess:           func(addr, buf, compare T) T { return choose(compare < addr, buf, addr) },
		fabric.SwapIfGreaterOrEqual: func(addr, buf, compare T) T { return choose(compare >= addr, buf, addr) },
		fabric.SwapIfGreater:        func(addr, buf, compare T) T { return choose(compare > addr, buf, addr) },
	}
}

func everyAtomicMatchesTheManual(f *fixture) {
	p := f.newPatron()
	for i, check := range []func(patron){
		checkIntegers[int8], checkIntegers[uint8], checkIntegers[int16], checkIntegers[uint16], checkIntegers[int32],
		checkIntegers[uint32], checkIntegers[int64], checkIntegers[uint64], checkFloats[float32], checkFloats[float64],
	} {
		if !f.net.Env.Secondary || i%3 == 0 {
			check(p)
		}
	}
}

func checkIntegers[T int8 | uint8 | int16 | uint16 | int32 | uint32 | int64 | uint64](p patron) {
	manual := definitions[T]()
	manual[fabric.BitOr] = func(addr, buf, _ T) T { return addr | buf }
	manual[fabric.BitAnd] = func(addr, buf, _ T) T { return addr & buf }
	manual[fabric.BitXor] = func(addr, buf, _ T) T { return addr ^ buf }
	manual[fabric.SwapMasked] = func(addr, buf, compare T) T { return buf&compare | addr&^compare }
	top := T(1) << (8*len(arith.Bytes(make([]T, 1))) - 1)
	checkAgainst(p, manual, []T{0, 0x35, top - 1, top, ^T(0)})
}

func checkFloats[T float32 | float64](p patron) {
	checkAgainst(p, definitions[T](), []T{0, T(math.Copysign(0, -1)), 0.1, -2.5, T(math.Inf(1)), T(math.NaN())})
}

// checkAgainst tries each operation on an array of every three of the values, and
// on single numbers, some of which are the device's to change.
func checkAgainst[T fabric.Number](p patron, manual map[fabric.AtomicOp]definition[T], values []T) {
	var addr, buf, compare []T
	n := len(values)
	for i := range n * n * n {
		addr, buf, compare = append(addr, values[i%n]), append(buf, values[i/n%n]), append(compare, values[i/n/n])
	}
	region, size := hosted(p, slices.Repeat(addr, int(fabric.SwapMasked)+1)), len(arith.Bytes(addr[:1]))
	results := map[fabric.AtomicOp][]T{}
	var ops []fabric.Operation
	for op := range manual {
		results[op] = make([]T, len(addr))
		cuts := []int{0, n, n + 1, n + 2, len(addr)} // the single ones are equal to their Compare, and not
		for i, end := range cuts[1:] {
			start := cuts[i]
			a := fabric.Atomic[T]{Op: op, Results: results[op][start:end]}
			a.Remote = region.Remote().Slice(uint64((int(op)*len(addr)+start)*size), region.Remote().Len)
			a.Operands, a.Compare = choose(op == fabric.Load, nil, buf[start:end]), choose(op >= fabric.SwapIfEqual, compare[start:end], nil)
			ops = append(ops, a.Operation())
		}
	}
	p.all(ops...)
	p.settle()
	for op, defined := range manual {
		p.wantBytes(arith.Bytes(results[op]), arith.Bytes(addr))
		for i, got := range fabric.Numbers[T](region.Bytes())[int(op)*len(addr):][:len(addr)] {
			// As text, a NaN equals another, and -0 is not 0.
			if want := defined(addr[i], buf[i], compare[i]); (got != want || got == 0) && fmt.Sprint(got) != fmt.Sprint(want) {
				p.Fatalf("%v of the %T %v with %v, compared with %v, left %v, want %v", op, got, addr[i], buf[i], compare[i], got, want)
			}
		}
	}
}

func atomicsChangeLongArrays(f *fixture) {
	// It takes more records than may await their answers.
	p, count := f.newPatron(), 70*512+3
	old, operands, compare, want := make([]int32, count), make([]int32, count), make([]int32, count), make([]int32, count+1)
	for i := range old {
		old[i], operands[i], compare[i] = int32(i), int32(3*i), int32(i&^1)
		want[i] = choose(i%2 == 0, operands[i], old[i]) + operands[i]
	}
	region, results := hosted(p, append(old, 0)), make([]int32, count)
	p.all(
		fabric.Atomic[int32]{Op: fabric.SwapIfEqual, Remote: region.Remote(), Operands: operands, Compare: compare, Results: results}.Operation(),
		fabric.Atomic[int32]{Op: fabric.Sum, Remote: region.Remote(), Operands: operands}.Operation(),
	)
	p.settle()
	p.wantBytes(arith.Bytes(results), arith.Bytes(old))
	p.wantBytes(region.Bytes(), arith.Bytes(want))
}

func atomicsExcludeEachOther(f *fixture) {
	const each = 40
	patrons := []patron{f.newPatron(), f.newPatron(), f.newPatron()}
	p := patrons[0]
	region := hosted(p, make([]uint64, 2))
	counter, tickets := &fabric.Numbers[uint64](region.Bytes())[0], make([][]uint64, len(patrons)+1)
	tasks := []func() error{times(each, func() error { // the memory's owner joins in
		time.Sleep(10 * time.Microsecond)
		tickets[len(patrons)] = append(tickets[len(patrons)], atomic.AddUint64(counter, 1)-1)
		return nil
	})}
	for i, p := range patrons {
		tasks = append(tasks, times(each, func() error {
			count := 1 + (i+len(tickets[i]))%2 // only one number is the device's work
			a := fabric.Atomic[uint64]{Op: fabric.Sum, Remote: region.Remote(), Operands: []uint64{1, 0}[:count], Results: make([]uint64, count)}
			err := p.do(a.Operation())
			tickets[i] = append(tickets[i], a.Results[0])
			return err
		}))
	}
	p.together(tasks...)
	for want, got := range slices.Sorted(slices.Values(append(slices.Concat(tickets...), atomic.LoadUint64(counter)))) {
		if got != uint64(want) {
			p.Fatalf("the values that were fetched, in order, have %d in place of %d", got, want)
		}
	}
}

func refusedAtomicLeavesMemory(f *fixture) {
	p := f.newPatron()
	content := pattern(1, 16)
	region := hosted(p, content)
	unentitled, err := p.far.Register(region.Bytes(), fabric.RemoteRead|fabric.RemoteWrite)
	p.must(err)
	closed := p.alloc(p.far, 16)
	p.must(closed.Close())
	at := region.Remote()
	for _, c := range []struct {
		cause string
		at    fabric.Remote
	}{
		{"has that key", closed.Remote()},
		{"lacks the right", unentitled.Remote()},
		{"beyond the region", fabric.Remote{Addr: at.Addr + 16, Len: 16, Key: at.Key}},
		{"beyond the region", fabric.Remote{Addr: at.Addr - 8, Len: 16, Key: at.Key}},
	} {
		results := []uint64{7, 7}
		p.wantError(p.do(fabric.Atomic[uint64]{Op: fabric.Store, Remote: c.at, Operands: []uint64{1, 2}, Results: results}.Operation()), fabric.ErrAccess, c.cause)
		p.wantBytes(arith.Bytes(results), arith.Bytes([]uint64{7, 7}))
		p.wantError(f.newPatron().do(fabric.Operation{Op: fabric.OpFetchAdd, Remote: c.at, Value: 1}), fabric.ErrAccess)
	}
	straddling := fabric.Remote{Addr: at.Addr + 8, Len: 16, Key: at.Key}
	p.wantError(p.do(fabric.Atomic[uint64]{Op: fabric.Store, Remote: straddling, Operands: []uint64{1, 2}}.Operation()), fabric.ErrAccess, "beyond the region")
	p.settle() // on the connection that was refused
	p.wantBytes(region.Bytes(), content)
}

func malformedAtomicIsRefused(f *fixture) {
	p := f.newPatron()
	region := hosted(p, make([]byte, 16))
	at, one, two := region.Remote(), []int32{1}, []int32{1, 2}
	type ints = fabric.Atomic[int32]
	ragged := ints{Op: fabric.Load, Remote: at, Results: two}.Operation()
	ragged.Buffer = ragged.Buffer[:5]
	for cause, op := range map[string]fabric.Operation{
		"no AtomicOp(99)":   ints{Op: 99, Remote: at, Operands: one}.Operation(),
		"only for integers": fabric.Atomic[float32]{Op: fabric.BitOr, Remote: at, Operands: []float32{1}}.Operation(),
		"needs Operands":    ints{Op: fabric.Sum, Remote: at}.Operation(),
		"as many Results":   ints{Op: fabric.Sum, Remote: at, Operands: one, Results: two}.Operation(),
		"in Compare":        ints{Op: fabric.SwapIfLess, Remote: at, Operands: two, Compare: one}.Operation(),
		"compares nothing":  ints{Op: fabric.Max, Remote: at, Operands: one, Compare: one}.Operation(),
		"no Operands":       ints{Op: fabric.Load, Remote: at, Operands: one, Results: one}.Operation(),
		"multiple of 4":     ints{Op: fabric.Sum, Remote: at.Slice(2, 16), Operands: one}.Operation(),
		"8 remote bytes":    ints{Op: fabric.Sum, Remote: at.Slice(12, 16), Operands: two}.Operation(),
		"whole numbers":     ragged,
		"Atomic.Operation":  {Op: fabric.OpAtomic, Remote: at},
	} {
		p.wantError(p.do(op), fabric.ErrInvalid, cause)
	}
	p.must(p.do(ints{Op: fabric.Sum, Remote: at, Operands: []int32{0}, Compare: []int32{}, Results: []int32{}}.Operation()))
	p.settle()
	p.wantBytes(region.Bytes(), make([]byte, 16))
}

func atomicsKeepTheirPlace(f *fixture) {
	p := f.newPatron()
	at := hosted(p, []uint64{0}).Remote()
	var ops []fabric.Operation
	var want []uint64
	const rounds = 10
	got := make([]uint64, 3*rounds)
	for i := range uint64(rounds) {
		seen, first := got[3*i:], []uint64{i + 2}
		ops = append(ops,
			fabric.Operation{Op: fabric.OpWrite, Flags: fabric.Fence, Buffer: arith.Bytes(first), Remote: at},
			fabric.Atomic[uint64]{Op: fabric.Product, Remote: at, Operands: []uint64{3}, Results: seen[:1]}.Operation(),
			fabric.Atomic[uint64]{Op: fabric.Sum, Remote: at, Operands: []uint64{1}, Results: seen[1:2]}.Operation(),
			fabric.Atomic[uint64]{Op: fabric.Product, Remote: at, Operands: []uint64{5}}.Operation(),
			fabric.Operation{Op: fabric.OpRead, Buffer: arith.Bytes(seen[2:3]), Remote: at},
		)
		want = append(want, first[0], 3*first[0], 5*(3*first[0]+1))
	}
	if p.all(ops...); !slices.Equal(got, want) {
		p.Fatalf("the operations saw %v, want %v", got, want)
	}
}

func plainHasOnlyNativeAtomics(f *fixture) {
	p := f.newPatron()
	region, old := hosted(p, []int64{5}), []int64{0}
	a := fabric.Atomic[int64]{Op: fabric.Max, Remote: region.Remote(), Operands: []int64{-7}, Results: old}
	f.wantError(p.do(a.Operation()), errors.ErrUnsupported, "extended")
	a.Op = fabric.Sum
	err, want := p.do(a.Operation()), []int64{5, -2}
	if !f.can(verbs.CanAtomic64) {
		f.wantError(err, errors.ErrUnsupported)
		err, want = nil, []int64{0, 5}
	}
	f.must(err)
	p.settle()
	if got := slices.Concat(old, fabric.Numbers[int64](region.Bytes())); !slices.Equal(got, want) {
		f.Fatalf("the result and the memory are %v, want %v", got, want)
	}
}
