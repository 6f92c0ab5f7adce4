package arith_test

import (
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/weft-rdma/weft/internal/fabric/arith"
)

// Package fabric's conformance suite holds each operation on each type against fi_atomic(3).

func TestTypesHaveTheirNumbersOnTheWire(t *testing.T) {
	type celsius float32
	types := []arith.Type{
		arith.TypeOf[int8](), arith.TypeOf[uint8](), arith.TypeOf[int16](), arith.TypeOf[uint16](), arith.TypeOf[int32](),
		arith.TypeOf[uint32](), arith.TypeOf[int64](), arith.TypeOf[uint64](), arith.TypeOf[celsius](), arith.TypeOf[float64](),
	}
	for want, size := range []int{1, 1, 2, 2, 4, 4, 8, 8, 4, 8} {
		if got := types[want]; int(got) != want || got.Size() != size {
			t.Errorf("type %d of %d bytes is %d of %d", want, size, got, got.Size())
		}
	}
}

func TestOperationsHaveTheirNumbersOnTheWire(t *testing.T) {
	for number, want := range []struct {
		op              arith.Op
		name            string
		inputs          int
		floats, reduces bool
	}{
		{arith.Sum, "sum", 1, true, true}, {arith.Product, "product", 1, true, true},
		{arith.Min, "min", 1, true, true}, {arith.Max, "max", 1, true, true},
		{arith.LogicalOr, "logical or", 1, true, true}, {arith.LogicalAnd, "logical and", 1, true, true},
		{arith.LogicalXor, "logical xor", 1, true, true}, {arith.BitOr, "bit or", 1, false, true},
		{arith.BitAnd, "bit and", 1, false, true}, {arith.BitXor, "bit xor", 1, false, true},
		{arith.Load, "load", 0, true, false}, {arith.Store, "store", 1, true, false},
		{arith.SwapIfEqual, "swap if equal", 2, true, false}, {arith.SwapIfNotEqual, "swap if not equal", 2, true, false},
		{arith.SwapIfLessOrEqual, "swap if less or equal", 2, true, false}, {arith.SwapIfLess, "swap if less", 2, true, false},
		{arith.SwapIfGreaterOrEqual, "swap if greater or equal", 2, true, false}, {arith.SwapIfGreater, "swap if greater", 2, true, false},
		{arith.SwapMasked, "masked swap", 2, false, false},
	} {
		op, got := arith.Op(number), want
		got.op, got.name, got.inputs, got.reduces = op, op.String(), arith.Inputs(op), arith.Reduces(op)
		if got.floats = arith.Check(op, arith.Float32) == nil; got != want || arith.Check(op, arith.Uint64) != nil {
			t.Errorf("operation %d is %+v, want %+v", number, got, want)
		}
	}
}

func TestWhatIsUnknownIsNamed(t *testing.T) {
	for want, err := range map[string]error{"AtomicOp(19)": arith.Check(19, arith.Int8), "number 10": arith.Check(arith.Sum, 10)} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("the error is %v, want one with %q", err, want)
		}
	}
}

func TestApplyChangesOnlyItsTarget(t *testing.T) {
	memory, old := []int16{9, 1, 2, 3, 9}, make([]int16, 3)
	unaligned := append([]byte{0}, arith.Bytes([]int16{-4, -5, -6, 1, 0, 3})...)[1:]
	arith.Apply(arith.SwapIfEqual, arith.Int16, arith.Bytes(memory[1:4]), unaligned, arith.Bytes(old))
	if !slices.Equal(memory, []int16{9, -4, 2, -6, 9}) || !slices.Equal(old, []int16{1, 2, 3}) {
		t.Errorf("the memory is %v, and the old values %v", memory, old)
	}
}

func TestApplyLosesNoUpdate(t *testing.T) {
	sumAtOnce[uint8](t)
	sumAtOnce[int16](t)
	sumAtOnce[uint32](t)
	sumAtOnce[float32](t)
	sumAtOnce[float64](t)
}

func sumAtOnce[T arith.Number](t *testing.T) {
	workers, each := 3, 5001
	total := make([]T, 2)
	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			ones, old := arith.Bytes([]T{1, 1}), arith.Bytes(make([]T, 2))
			for range each {
				arith.Apply(arith.Sum, arith.TypeOf[T](), arith.Bytes(total), ones, old)
			}
		})
	}
	if running.Wait(); total[0] != T(workers*each) || total[1] != total[0] {
		t.Errorf("the sums of %T are %v, want %v", total, total, T(workers*each))
	}
}
