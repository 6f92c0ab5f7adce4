package arith

import (
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/cpu"
)

// Apply changes each value of target atomically, and stores the old ones in
// results. The target is aligned. Inputs is as many arrays of its length as op takes.
func Apply(op Op, t Type, target, inputs, results []byte) {
	appliers[t](op, target, inputs, results)
}

var appliers = [...]func(Op, []byte, []byte, []byte){
	apply[int8], apply[uint8], apply[int16], apply[uint16], apply[int32],
	apply[uint32], apply[int64], apply[uint64], apply[float32], apply[float64],
}

func apply[T Number](op Op, target, inputs, results []byte) {
	size := int(unsafe.Sizeof(T(0)))
	for at := 0; at < len(target); at += size {
		var in [2]T
		for i := range Inputs(op) {
			copy(Bytes(in[i:i+1]), inputs[i*len(target)+at:])
		}
		old := [1]T{update((*T)(unsafe.Pointer(&target[at])), op, in[0], in[1])}
		copy(results[at:], Bytes(old[:]))
	}
}

// narrow makes changes of 8 and 16 bits atomic among themselves. Go has no such
// instructions, and to swap a whole word would touch the bytes beside them.
var narrow sync.Mutex

func update[T Number](at *T, op Op, operand, compare T) (old T) {
	for {
		switch unsafe.Sizeof(old) {
		case 8:
			word := (*uint64)(unsafe.Pointer(at))
			before := atomic.LoadUint64(word)
			old = cast[T](before)
			if after := cast[uint64](Combine(op, old, operand, compare)); after == before || atomic.CompareAndSwapUint64(word, before, after) {
				return old
			}
		case 4:
			word := (*uint32)(unsafe.Pointer(at))
			before := atomic.LoadUint32(word)
			old = cast[T](before)
			if after := cast[uint32](Combine(op, old, operand, compare)); after == before || atomic.CompareAndSwapUint32(word, before, after) {
				return old
			}
		default:
			narrow.Lock()
			old = *at
			if after := Combine(op, old, operand, compare); after != old {
				*at = after
			}
			narrow.Unlock()
			return old
		}
	}
}

// cast gives the bits of from another type of the same size.
func cast[To, From Number](from From) To { return *(*To)(unsafe.Pointer(&from)) }

// SwapWire converts values between this machine's byte order and the wire's, which is little-endian.
func SwapWire(t Type, values []byte) {
	if cpu.IsBigEndian {
		for value := range slices.Chunk(values, t.Size()) {
			slices.Reverse(value)
		}
	}
}
