package extended

import (
	"errors"
	"fmt"
)

// An AtomicHeader starts the body of an Atomic.
type AtomicHeader struct {
	Addr     uint64
	Key      uint32
	Size     uint16 // bytes at Addr
	Op, Type uint8
	Fetches  bool // the Result is to have the old values
}

const (
	// AtomicHeaderSize is the length of an encoded AtomicHeader.
	AtomicHeaderSize = 20
	// MaxAtomic is the largest Size.
	MaxAtomic = MaxShort / 2
	// MaxAtomics is how many Atomics may await their Results.
	MaxAtomics = 64
)

// Append adds h to a frame.
func (h *AtomicHeader) Append(b []byte) []byte {
	b = be.AppendUint16(be.AppendUint32(be.AppendUint64(b, h.Addr), h.Key), h.Size)
	return append(b, h.Op, h.Type, bit(h.Fetches, 1), 0, 0, 0)
}

// Parse fills h from the body of an Atomic, and returns its inputs.
func (h *AtomicHeader) Parse(body []byte) ([]byte, error) {
	if len(body) < AtomicHeaderSize {
		return nil, errors.New("an atomic is shorter than its header")
	}
	*h = AtomicHeader{be.Uint64(body), be.Uint32(body[8:]), be.Uint16(body[12:]), body[14], body[15], body[16]&1 != 0}
	if h.Size > MaxAtomic {
		return nil, fmt.Errorf("an atomic has %d bytes, and the limit is %d", h.Size, MaxAtomic)
	}
	return body[AtomicHeaderSize:], nil
}

// A Refusal is why an Atomic was not carried out.
type Refusal = uint32

// The refusals.
const (
	BadKey Refusal = 1 + iota
	OutOfBounds
	NoRight
	Misaligned
)
