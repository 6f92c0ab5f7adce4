package sdp

import (
	"math/bits"
	"sync"

	wire "github.com/weft-rdma/weft/internal/wire/sdp"
)

// A buffer is pooled memory, which a connection has only while data lies in it.
type buffer struct {
	bytes []byte
	read  int // how many of them a reader has had
	class int
}

// Each class holds a header, and twice the payload of the class before.
const minPayload = 256

var buffers [13]sync.Pool // up to maxBufferSize

// newBuffer returns an empty buffer with room for a header and the given payload.
func newBuffer(payload int) *buffer {
	class := bits.Len(uint(max(payload-1, 0) / minPayload))
	if b, ok := buffers[class].Get().(*buffer); ok {
		return b
	}
	return &buffer{bytes: make([]byte, 0, wire.HeaderSize+minPayload<<class), class: class}
}

func (b *buffer) room() []byte { return b.bytes[len(b.bytes):cap(b.bytes)] }

func (b *buffer) free() {
	if b != nil {
		b.bytes, b.read = b.bytes[:0], 0
		buffers[b.class].Put(b)
	}
}
