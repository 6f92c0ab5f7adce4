package soft

import (
	"encoding/binary"
	"sync/atomic"
	"unsafe"
)

// FlagSize is how many of a write's last bytes Place stores after all the others.
const FlagSize = 8

// Place copies the last piece of a write to the start of dst. Programs poll a
// write's last byte or word, as adapters let them, so whoever sees that must see
// the rest, and all earlier writes. A plain copy stores in any order, and some bytes twice.
func Place(dst, src []byte) {
	body := max(0, len(src)-FlagSize)
	copy(dst, src[:body])
	dst, src = dst[body:len(src)], src[body:]
	for len(src) > 0 {
		// An atomic store is a release: every earlier store is seen before it.
		switch at, n := unsafe.Pointer(&dst[0]), len(src); {
		case n == 8 && uintptr(at)%8 == 0:
			atomic.StoreUint64((*uint64)(at), binary.NativeEndian.Uint64(src))
			return
		case n == 4 && uintptr(at)%4 == 0:
			atomic.StoreUint32((*uint32)(at), binary.NativeEndian.Uint32(src))
			return
		}
		fence()
		dst[0], dst, src = src[0], dst[1:], src[1:]
	}
}

// fence keeps later stores behind earlier ones. Go has no atomic byte, but on
// arm64 nothing passes a store-release that a load-acquire follows.
func fence() {
	var word atomic.Uint32
	word.Store(1)
	word.Load()
}
