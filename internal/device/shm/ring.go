package shm

import (
	"errors"
	"sync/atomic"
	"unsafe"
)

// The memory of a pipe is a page of controls and four rings: the dialer's
// requests and responses, and then the listener's. All is in this machine's byte order.
const (
	controlsSize = 4096
	ringSize     = 256 << 10
	pipeSize     = controlsSize + 4*ringSize

	// Positions count bytes, from just short of where they wrap.
	firstPosition = 1<<64 - 8*ringSize

	// maxChunk is the most payload in a record: small enough that the reader
	// copies one while the writer copies the next.
	maxChunk = 32 << 10
)

// controls is what one end tells the other. It fills two pairs of cache lines.
type controls struct {
	written  [2]atomic.Uint64 // of this end's requests and responses, from firstPosition
	consumed [2]atomic.Uint64 // of the other end's
	ending   atomic.Uint32    // an ending, or 0
	starved  atomic.Uint32    // 1 while a request waits for a receive
	denies   atomic.Uint32    // the remote rights that its queue pair refuses
	_        [84]byte
	bell     atomic.Uint32 // 1 if this end wants a byte on the socket; who sends it clears this
	_        [124]byte
}

// The two rings of a direction.
const (
	requests = iota
	responses
)

type kind uint8

// The kinds of record.
const (
	kindSkip kind = 1 + iota // the ring goes on at its start
	kindSend
	kindWrite
	kindRead
	kindFetchAdd
	kindCompareSwap
	kindDatagram
	kindData     // a response: part of what was read
	kindOriginal // a response: what an atomic found
	kindRegion   // a response: a region that may be mapped
)

// The flags of a record.
const (
	flagImmediate = 1 << iota
	flagInvalidate
	flagSolicited
)

// A record is a header and size bytes, padded to a multiple of the header's size.
type record struct {
	kind          kind
	flags         uint8
	_             uint16
	size          uint32
	length, start uint32 // of the whole message, and of this part in it
	key           uint32
	immediate     uint32
	address       uint64
}

const recordSize = int(unsafe.Sizeof(record{}))

func (r *record) last() bool { return r.start+r.size == r.length }

func footprint(size int) uint64 { return uint64(recordSize+size+recordSize-1) &^ uint64(recordSize-1) }

// A writer is the producer's side of a ring.
type writer struct {
	data     []byte
	position uint64
	consumed uint64 // as the reader last said
}

// put adds the record r, and returns the place for its payload, or false if there is no room.
func (w *writer) put(r *record) ([]byte, bool) {
	at, need := w.position%ringSize, footprint(int(r.size))
	skipped := uint64(0)
	if at+need > ringSize {
		skipped = ringSize - at
	}
	if w.position+skipped+need-w.consumed > ringSize {
		return nil, false
	}
	if skipped > 0 {
		*(*record)(unsafe.Pointer(&w.data[at])) = record{kind: kindSkip}
		at = 0
	}
	*(*record)(unsafe.Pointer(&w.data[at])) = *r
	w.position += skipped + need
	return w.data[int(at)+recordSize:][:r.size], true
}

// The peer can write anything anywhere at any time, so each thing is read once, and checked.
var (
	errBadPosition = errors.New("a position is outside its ring")
	errBadRecord   = errors.New("a record does not fit its ring or its message")
)

// update takes the reader's word of what it has consumed, and reports whether that is news.
func (w *writer) update(consumed uint64) (bool, error) {
	advance := consumed - w.consumed
	if advance > w.position-w.consumed {
		return false, errBadPosition
	}
	w.consumed = consumed
	return advance > 0, nil
}

// A reader is the consumer's side of a ring.
type reader struct {
	data     []byte
	position uint64
}

// peek copies the header of the next record before written to r, and returns its
// payload. If there is none, r's kind is 0.
func (rd *reader) peek(written uint64, r *record) ([]byte, error) {
	for r.kind = 0; rd.position != written; {
		at, ready := rd.position%ringSize, written-rd.position
		if ready > ringSize || ready%uint64(recordSize) != 0 {
			return nil, errBadPosition
		}
		*r = *(*record)(unsafe.Pointer(&rd.data[at]))
		if r.kind == kindSkip && ringSize-at < ready {
			rd.position += ringSize - at
			continue
		}
		if r.kind <= kindSkip || r.size > maxChunk || footprint(int(r.size)) > min(ready, ringSize-at) {
			return nil, errBadRecord
		}
		return rd.data[int(at)+recordSize:][:r.size], nil
	}
	return nil, nil
}

// advance moves past the record that peek gave.
func (rd *reader) advance(r *record) { rd.position += footprint(int(r.size)) }
