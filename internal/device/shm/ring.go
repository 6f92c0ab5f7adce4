package shm

import (
	"errors"
	"sync/atomic"
	"unsafe"
)

// The memory of a pipe is the controls of both ends and four rings: the dialer's
// requests and responses, and then the listener's. All is in this machine's byte order.
const (
	controlsSize = 512
	ringSize     = 256 << 10
	pipeSize     = controlsSize + 4*ringSize

	// Positions count bytes, from just short of where they wrap.
	firstPosition = 1<<64 - 8*ringSize

	// maxChunk is the most payload in a record: small enough that the reader
	// copies one while the writer copies the next.
	maxChunk = 32 << 10

	// A reader rings whenever it passes a multiple of roomStep. A writer that lacks
	// room is more than that ahead of it, and so need not ask.
	roomStep = ringSize / 4
	// A ring that nobody polls goes back to its start once it is empty and has passed
	// rewindAt, so that thousands of them fit the caches and keep to one page each.
	rewindAt = 2 << 10
)

// controls is what one end tells the other: a pair of cache lines that changes
// with each record, and a pair that seldom does.
type controls struct {
	consumed [2]atomic.Uint64 // of the other end's requests and responses, from firstPosition
	_        [112]byte
	ending   atomic.Uint32 // an ending, or 0
	denies   atomic.Uint32 // the remote rights that its queue pair refuses
	sources  atomic.Uint64 // a bit for each source of the other end's that it has mapped
	slot     atomic.Uint32 // the pipe's bit in its doorbell, or 0 while it needs none set
	_        [108]byte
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
	kindSource   // the same, for writes from it
	kindPull     // part of a write, whose bytes are in a source
)

// The flags of a record.
const (
	flagImmediate = 1 << iota
	flagInvalidate
	flagSolicited
	flagAwaited // the writer waits for word that it was consumed
)

// A record is a header and size bytes, padded to a multiple of the header's size.
//
// A reader watches the next record itself, so that a short one costs the two
// caches one exchange. It is there once its first word has the stamp of its lap.
type record struct {
	kind          kind
	flags         uint8
	size          uint32
	length, start uint32 // of the whole message, and of this part in it
	key           uint32
	immediate     uint32
	address       uint64
}

const recordSize = int(unsafe.Sizeof(record{}))

// The first word of a header has the kind, the flags, the stamp and the size, from its low end.
const stampMask = 0xFFFF << 16

func stampAt(position uint64) uint64 { return (position/ringSize&0x7FFF | 0x8000) << 16 }

type circle [ringSize]byte

func (g *circle) header(position uint64) *record {
	return (*record)(unsafe.Pointer(&g[position%ringSize]))
}

func (g *circle) word(position uint64) *uint64 { return (*uint64)(unsafe.Pointer(g.header(position))) }

// setRest copies all but the first word.
func (r *record) setRest(from *record) {
	r.length, r.start, r.key, r.immediate, r.address = from.length, from.start, from.key, from.immediate, from.address
}

func (r *record) last() bool { return r.start+r.size == r.length }

func footprint(size int) uint64 { return uint64(recordSize+size+63) &^ 63 }

// A writer is the producer's side of a ring.
type writer struct {
	data      *circle
	position  uint64
	consumed  uint64 // as the reader last said
	published uint64
	firstWord uint64 // of the record at published, which hides those behind it
	// The rest of that header. The reader polls its cache line, and would take that back between stores.
	first record
}

func newWriter(memory []byte) writer {
	return writer{data: (*circle)(memory), position: firstPosition, consumed: firstPosition, published: firstPosition}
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
		w.add(uint64(kindSkip), skipped)
		at = 0
	}
	h := &w.first
	if w.position != w.published {
		h = w.data.header(at)
	}
	h.setRest(r)
	w.add(uint64(r.kind)|uint64(r.flags)<<8|uint64(r.size)<<32, need)
	return w.data[int(at)+recordSize:][:r.size], true
}

// wantsRewind reports whether the ring is far enough in for a rewind, and r short enough to follow one.
func (w *writer) wantsRewind(r *record) bool {
	return w.position == w.published && w.position%ringSize >= rewindAt && footprint(int(r.size)) <= rewindAt
}

// rewind skips the rest of the ring, if that is empty.
func (w *writer) rewind() {
	if w.consumed == w.position {
		w.add(uint64(kindSkip), ringSize-w.position%ringSize)
	}
}

func (w *writer) add(word, footprint uint64) {
	if word |= stampAt(w.position); w.position == w.published {
		w.firstWord = word
	} else {
		*w.data.word(w.position) = word
	}
	w.position += footprint
}

// publish shows the reader all that has been put, and reports whether there was any.
func (w *writer) publish() bool {
	if w.published == w.position {
		return false
	}
	if next := w.data.word(w.position); *next&stampMask == stampAt(w.position) {
		*next = 0 // old payload that looks like a record
	}
	w.data.header(w.published).setRest(&w.first)
	atomic.StoreUint64(w.data.word(w.published), w.firstWord)
	w.published = w.position
	return true
}

// The peer can write anything anywhere at any time, so each thing is read once, and checked.
var (
	errBadPosition = errors.New("a position is outside its ring")
	errBadRecord   = errors.New("a record does not fit its ring or its message")
)

// update takes the reader's word of what it has consumed, and reports whether that can be true.
func (w *writer) update(consumed uint64) bool {
	if consumed-w.consumed > w.published-w.consumed {
		return false
	}
	w.consumed = consumed
	return true
}

// A reader is the consumer's side of a ring.
type reader struct {
	data     *circle
	position uint64
}

func newReader(memory []byte) reader { return reader{(*circle)(memory), firstPosition} }

func (rd *reader) ready() bool {
	return atomic.LoadUint64(rd.data.word(rd.position))&stampMask == stampAt(rd.position)
}

// peek copies the header of the next record to r, and returns its payload. If there is none, r's kind is 0.
func (rd *reader) peek(r *record) ([]byte, error) {
	for r.kind = 0; ; {
		at := rd.position % ringSize
		word := atomic.LoadUint64(rd.data.word(at))
		if word&stampMask != stampAt(rd.position) {
			return nil, nil
		}
		if kind(word) == kindSkip && at > 0 {
			rd.position += ringSize - at
			continue
		}
		*r = *rd.data.header(at)
		r.kind, r.flags, r.size = kind(word), uint8(word>>8), uint32(word>>32)
		if r.kind <= kindSkip || r.size > maxChunk || footprint(int(r.size)) > ringSize-at {
			return nil, errBadRecord
		}
		return rd.data[int(at)+recordSize:][:r.size], nil
	}
}

// advance moves past the record that peek gave.
func (rd *reader) advance(r *record) { rd.position += footprint(int(r.size)) }
