// Package arith is the arithmetic of atomics and reductions, as libfabric's
// fi_atomic(3) defines it.
package arith

import (
	"fmt"
	"unsafe"
)

// Number is what the operations work on.
type Number interface {
	~int8 | ~uint8 | ~int16 | ~uint16 | ~int32 | ~uint32 | ~int64 | ~uint64 | ~float32 | ~float64
}

// A Type names a Number. The values are on the wire.
type Type uint8

// The types.
const (
	Int8 Type = iota
	Uint8
	Int16
	Uint16
	Int32
	Uint32
	Int64
	Uint64
	Float32
	Float64
)

// TypeOf returns the Type of T.
func TypeOf[T Number]() Type {
	one := T(1)
	size := unsafe.Sizeof(one)
	if one/2 != 0 {
		return Float32 + Type(size/8)
	}
	signed := [...]Type{1: Int8, 2: Int16, 4: Int32, 8: Int64}[size]
	if -one < 0 {
		return signed
	}
	return signed + 1
}

// Size returns the bytes in one value of a Type that has passed [Check].
func (t Type) Size() int { return int([...]uint8{1, 1, 2, 2, 4, 4, 8, 8, 4, 8}[t]) }

// An Op makes a new value from the old. The values are on the wire.
type Op uint8

// The operations. Package fabric describes them.
const (
	Sum Op = iota
	Product
	Min
	Max
	LogicalOr
	LogicalAnd
	LogicalXor
	BitOr
	BitAnd
	BitXor
	Load
	Store
	SwapIfEqual
	SwapIfNotEqual
	SwapIfLessOrEqual
	SwapIfLess
	SwapIfGreaterOrEqual
	SwapIfGreater
	SwapMasked
)

var names = [...]string{
	"sum", "product", "min", "max", "logical or", "logical and", "logical xor", "bit or", "bit and", "bit xor",
	"load", "store", "swap if equal", "swap if not equal", "swap if less or equal", "swap if less",
	"swap if greater or equal", "swap if greater", "masked swap",
}

func (o Op) String() string {
	if int(o) >= len(names) {
		return fmt.Sprintf("AtomicOp(%d)", uint8(o))
	}
	return names[o]
}

// Inputs returns how many arrays op takes: none, the operands, or also the values to compare.
func Inputs(op Op) int {
	switch {
	case op == Load:
		return 0
	case op >= SwapIfEqual:
		return 2
	}
	return 1
}

// Reduces reports whether op is associative and commutative.
func Reduces(op Op) bool { return op < Load }

// Check returns an error unless op is defined on t.
func Check(op Op, t Type) error {
	switch {
	case op > SwapMasked:
		return fmt.Errorf("there is no %v", op)
	case t > Float64:
		return fmt.Errorf("there is no type of number %d", t)
	case t >= Float32 && (op >= BitOr && op <= BitXor || op == SwapMasked):
		return fmt.Errorf("%q is only for integers", op)
	}
	return nil
}

// Combine returns what op leaves where old was.
func Combine[T Number](op Op, old, operand, compare T) T {
	switch op {
	case Sum:
		return old + operand
	case Product:
		return old * operand
	case LogicalOr:
		return truth[T](old != 0 || operand != 0)
	case LogicalAnd:
		return truth[T](old != 0 && operand != 0)
	case LogicalXor:
		return truth[T]((old != 0) != (operand != 0))
	case BitOr:
		return T(uint64(old) | uint64(operand))
	case BitAnd:
		return T(uint64(old) & uint64(operand))
	case BitXor:
		return T(uint64(old) ^ uint64(operand))
	case SwapMasked:
		return T(uint64(operand)&uint64(compare) | uint64(old)&^uint64(compare))
	}
	if replaces(op, old, operand, compare) {
		return operand
	}
	return old
}

func replaces[T Number](op Op, old, operand, compare T) bool {
	switch op {
	case Min:
		return operand < old
	case Max:
		return operand > old
	case SwapIfEqual:
		return compare == old
	case SwapIfNotEqual:
		return compare != old
	case SwapIfLessOrEqual:
		return compare <= old
	case SwapIfLess:
		return compare < old
	case SwapIfGreaterOrEqual:
		return compare >= old
	case SwapIfGreater:
		return compare > old
	}
	return op == Store
}

func truth[T Number](b bool) T {
	if b {
		return 1
	}
	return 0
}

// Bytes returns the memory of values.
func Bytes[T Number](values []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(unsafe.Sizeof(T(0))))
}
