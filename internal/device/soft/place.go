package soft

import (
	"encoding/binary"
	"sync/atomic"
	"unsafe"
)

// FlagSize is how many of a write's last bytes Place stores after all the others.
const FlagSize = 8

// A flag holds back what may be a write's last FlagSize bytes until all have
// come, since a word that is stored in two parts can be seen half written.
type flag struct {
	bytes [FlagSize]byte
	held  uint8
}

// store puts piece at memory[at:], behind the bytes held, except for what falls in
// the last FlagSize bytes of memory. The last piece has all of those placed.
func (f *flag) store(memory []byte, at int, piece []byte, last bool) {
	held := f.bytes[:min(int(f.held), at)]
	memory, f.held = memory[at-len(held):], 0
	switch {
	case len(held) > 0:
	case last:
		Place(memory, piece)
		return
	case len(piece)+FlagSize <= len(memory):
		copy(memory, piece)
		return
	}
	body := memory[:max(0, len(memory)-FlagSize)]
	n := copy(body, held)
	piece = piece[copy(body[n:], piece):]
	n = copy(f.bytes[:], held[n:])
	if n += copy(f.bytes[n:], piece); last {
		Place(memory[len(body):], f.bytes[:n])
	} else {
		f.held = uint8(n)
	}
}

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
