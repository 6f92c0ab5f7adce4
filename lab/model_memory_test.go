package lab_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/weft-rdma/weft/verbs"
)

const (
	guardSize = 64
	blank     = 0xA5
)

var (
	blanks = bytes.Repeat([]byte{blank}, 1<<18)
	noise  = func() []byte {
		b := make([]byte, 1<<19)
		_, _ = rand.NewChaCha8([32]byte{}).Read(b) // which never fails
		return b
	}()
)

// content returns size bytes that no other call is likely to return.
func (d dice) content(size int) []byte { return noise[d.IntN(len(noise)-size):][:size:size] }

// A buffer is memory between two guards. It is blank except while it is lent to
// weft, so a late write shows here, and a late read shows at the peer.
type buffer struct {
	bytes, guarded []byte
	name           string
}

func (w *world) newBuffer(name string, size int) *buffer {
	b := &buffer{guarded: bytes.Clone(blanks[:size+2*guardSize]), name: name}
	b.bytes = b.guarded[guardSize:][:size]
	w.locked(func() { w.buffers = append(w.buffers, b) })
	return b
}

func (b *buffer) takeBack() { copy(b.bytes, blanks) }

// holds reports whether the buffer has data, and nothing after it.
func (b *buffer) holds(data []byte) bool {
	return bytes.HasPrefix(b.bytes, data) && bytes.HasPrefix(blanks, b.bytes[len(data):])
}

func (b *buffer) check() error {
	if bytes.HasPrefix(blanks, b.guarded) {
		return nil
	}
	at := slices.IndexFunc(b.guarded, func(c byte) bool { return c != blank }) - guardSize
	return fmt.Errorf("%s: byte %d of %d changed, which was not weft's to touch", b.name, at, len(b.bytes))
}

const (
	targetSize = 16 << 10
	allRights  = verbs.RemoteRead | verbs.RemoteWrite | verbs.RemoteAtomic
)

// A target is a region that one peer reads and changes, with the log of what that asked for.
type target struct {
	*buffer
	remote   verbs.Remote
	log      []*access
	closedAs []byte // its bytes when the region was closed under traffic, or nil
}

type access struct {
	op             verbs.Op
	at, size       int
	data           []byte // written, or found
	value, compare uint64
	remote         verbs.Remote
	fenced         bool
	forbidden      bool // by its key or bounds
	outcome        outcome
}

type outcome int

const (
	pending outcome = iota
	succeeded
	failed // which may have had some or all of its effect
	withdrawn
)

func (w *world) newTarget(name string) *target {
	t := &target{buffer: w.newBuffer(name, targetSize)}
	w.locked(func() { w.targets = append(w.targets, t) })
	return t
}

// plan logs a random access, which the caller posts.
func (t *target) plan(d dice, mayBeForbidden bool) *access {
	a := &access{op: pick(d, verbs.OpWrite, verbs.OpWrite, verbs.OpRead, verbs.OpRead, verbs.OpFetchAdd, verbs.OpCompareSwap)}
	if a.isAtomic() {
		a.at, a.size, a.value, a.compare = 8*d.IntN(3), 8, d.Uint64(), binary.NativeEndian.Uint64(blanks)
		if len(t.log) > 0 && d.oneIn(2) {
			a.compare = t.log[len(t.log)-1].value
		}
	} else {
		a.size = d.size()
		a.at = pick(d, 0, d.IntN(targetSize-a.size), d.IntN(targetSize-a.size), targetSize-a.size)
		a.data = d.content(a.size)
	}
	a.remote = t.remote.Slice(uint64(a.at), uint64(a.at+a.size))
	if a.forbidden = mayBeForbidden && a.size > 0 && d.oneIn(40); a.forbidden {
		if d.oneIn(3) {
			a.remote.Key ^= 1 << d.IntN(8)
		} else {
			a.remote.Addr = t.remote.Addr + uint64(pick(d, -8, targetSize-a.size+8))
		}
	}
	// A read may see a later change, unless that is fenced.
	a.fenced = a.op != verbs.OpRead && slices.ContainsFunc(t.log, func(earlier *access) bool {
		return earlier.op == verbs.OpRead && earlier.outcome == pending && earlier.at < a.at+a.size && a.at < earlier.at+earlier.size
	})
	t.log = append(t.log, a)
	return a
}

func (a *access) isAtomic() bool { return a.op == verbs.OpFetchAdd || a.op == verbs.OpCompareSwap }

// end notes how a ended, and what it found.
func (a *access) end(err error, found []byte) {
	if a.outcome = failed; err == nil {
		a.outcome = succeeded
	}
	if a.op != verbs.OpWrite {
		a.data = bytes.Clone(found)
	}
}

// replay carries the log out on plain memory, which must agree with each result and with the region.
func (t *target) replay() error {
	defer t.takeBack()
	model, unsure := bytes.Clone(blanks[:targetSize]), make([]bool, targetSize)
	differs := func(at int, found []byte) bool {
		if bytes.HasPrefix(model[at:], found) {
			return false
		}
		for i, c := range found {
			if model[at+i] != c && !unsure[at+i] {
				return true
			}
		}
		return false
	}
	for i, a := range t.log {
		switch {
		case a.forbidden && a.outcome == succeeded:
			return fmt.Errorf("%s: forbidden access %d, a %v, succeeded", t.name, i, a.op)
		case a.forbidden || a.outcome == withdrawn || a.outcome != succeeded && a.op == verbs.OpRead:
		case a.outcome != succeeded:
			for i := range a.size {
				unsure[a.at+i] = true
			}
		case a.op != verbs.OpWrite && differs(a.at, a.data):
			return fmt.Errorf("%s: access %d, a %v of %d bytes at %d, found the wrong bytes", t.name, i, a.op, a.size, a.at)
		default:
			a.apply(model[a.at:])
		}
	}
	if t.closedAs != nil && !bytes.Equal(t.closedAs, t.bytes) {
		return errors.New(t.name + ": the region changed after it was closed")
	}
	if differs(0, t.bytes) {
		return errors.New(t.name + ": the region is not as its accesses left it")
	}
	return nil
}

func (a *access) apply(memory []byte) {
	switch order := binary.NativeEndian; {
	case a.op == verbs.OpWrite:
		copy(memory, a.data)
	case a.op == verbs.OpFetchAdd:
		order.PutUint64(memory, order.Uint64(a.data)+a.value)
	case a.op == verbs.OpCompareSwap && order.Uint64(a.data) == a.compare:
		order.PutUint64(memory, a.value)
	}
}
