package faults

import (
	"fmt"

	"github.com/weft-rdma/weft/internal/base/clock"
	"github.com/weft-rdma/weft/internal/link"
)

const (
	maxHeldBytes = 64 << 20
	chunkSize    = 512 << 10
	// overhead is charged for each held, so that tiny packets are bounded too.
	overhead = 128
)

var errFull = fmt.Errorf("faults: packet dropped: %d MiB are held already; use a shorter delay", maxHeldBytes>>20)

// A held is a run of packets whose bytes are in a store.
type held struct {
	link.Datagram
	chunk *chunk
	due   clock.Time
}

type chunk struct {
	data  []byte
	users int
}

// A store keeps copies of packets. They are freed in about the order they came,
// so it fills one chunk at a time and reuses each once it is empty.
type store struct {
	bytes   int
	current *chunk
	spare   []*chunk
}

// keep copies d, unless the store is full.
func (s *store) keep(d link.Datagram) (h held, ok bool) {
	size := len(d.Data)
	if s.bytes+size+overhead > maxHeldBytes {
		return held{}, false
	}
	s.bytes += size + overhead
	if s.current == nil || len(s.current.data)+size > chunkSize {
		s.current = s.emptyChunk()
	}
	c := s.current
	c.users++
	c.data = append(c.data, d.Data...)
	end := len(c.data)
	d.Data = c.data[end-size : end : end]
	return held{Datagram: d, chunk: c}, true
}

func (s *store) emptyChunk() *chunk {
	last := len(s.spare) - 1
	if last < 0 {
		return &chunk{data: make([]byte, 0, chunkSize)}
	}
	c := s.spare[last]
	s.spare = s.spare[:last]
	return c
}

func (s *store) free(h *held) {
	s.bytes -= len(h.Data) + overhead
	c := h.chunk
	if c.users--; c.users > 0 {
		return
	}
	c.data = c.data[:0]
	if c != s.current {
		s.spare = append(s.spare, c)
	}
}
