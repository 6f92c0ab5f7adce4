package transfer

import (
	"encoding/binary"

	"github.com/weft-rdma/weft/fabric"
)

// The ring that a receiver gives each sender.
const (
	ringSlots = 16
	slotSize  = 256 << 10
)

// A ringWriter is the sender's end of the stream. It fills a copy of the receiver's ring.
type ringWriter struct {
	session *session
	welcome
	memory []byte
	sent   int // slots so far
	used   int // bytes in the slot at hand
}

func (w *ringWriter) offset() int { return w.sent % w.slots * w.slotSize() }

// space returns room for the next bytes, at least one, which count once advance is called.
func (w *ringWriter) space() ([]byte, error) {
	if w.used == w.slotSize() {
		if err := w.flush(); err != nil {
			return nil, err
		}
	}
	return w.memory[w.offset():][w.used:w.slotSize()], nil
}

func (w *ringWriter) advance(n int) { w.used += n }

func (w *ringWriter) write(b []byte) error {
	for len(b) > 0 {
		space, err := w.space()
		if err != nil {
			return err
		}
		n := copy(space, b)
		w.advance(n)
		b = b[n:]
	}
	return nil
}

// ship sends the slot at hand.
func (w *ringWriter) ship() {
	low, high := w.offset(), w.offset()+w.used
	w.session.post(fabric.Operation{Op: fabric.OpWrite, Buffer: w.memory[low:high], Remote: w.ring.Slice(uint64(low), uint64(high))})
	w.session.send(binary.BigEndian.AppendUint32([]byte{messageFilled}, uint32(w.used))...)
	w.sent, w.used = w.sent+1, 0
}

// flush is ship, and then waits until the next slot is free at both ends.
func (w *ringWriter) flush() error {
	if w.ship(); w.sent < w.slots {
		return nil
	}
	if _, err := await(w.session, w.session.written); err != nil {
		return err
	}
	_, err := await(w.session, w.session.turns)
	return err
}

// A ringReader is the receiver's end of the stream.
type ringReader struct {
	session *session
	memory  []byte
	taken   int    // slots so far
	rest    []byte // what is unread of the slot at hand
}

// next returns from one to limit bytes in place, which are valid until the next call.
func (r *ringReader) next(limit int64) ([]byte, error) {
	if len(r.rest) == 0 {
		if r.taken > 0 {
			r.session.send(messageFreed)
		}
		size, err := await(r.session, r.session.turns)
		if err != nil {
			return nil, err
		}
		if size < 1 || size > slotSize {
			return nil, violation("it put %d bytes in a slot of %d", size, slotSize)
		}
		r.rest = r.memory[r.taken%ringSlots*slotSize:][:size]
		r.taken++
	}
	b := r.rest[:min(limit, int64(len(r.rest)))]
	r.rest = r.rest[len(b):]
	return b, nil
}

// Read copies, so that the sender cannot change a record once it has been checked.
func (r *ringReader) Read(into []byte) (int, error) {
	b, err := r.next(int64(len(into)))
	return copy(into, b), err
}
