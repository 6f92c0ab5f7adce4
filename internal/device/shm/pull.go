package shm

import (
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"github.com/weft-rdma/weft/internal/device/soft"
	"github.com/weft-rdma/weft/internal/driver"
)

// A write from a shared region takes one copy, which its target makes. The writer
// offers the region as a source, and once the target has mapped that, a record
// says only where the bytes are.

const (
	// maxSources is how many sources a connection has each way: the bits of controls.sources.
	maxSources = 64
	// Fewer bytes than minPull are quicker through the ring.
	minPull = 4096
	// The last bytes of a write go through the ring, so that they are placed only
	// once those before them are known to be good.
	tailSize = 64
	// A turn ends, and so tells the writer how far it is, once it has pulled this much.
	pullTurn = 256 << 10
)

// A source is a region that has been offered to the peer.
type source struct {
	region  *sharedRegion
	offered uint64 // the position after that record
}

// A pull is the payload of a kindPull record.
type pull struct {
	offset       uint64
	source, size uint32
}

const pullSize = int(unsafe.Sizeof(pull{}))

// pullFor returns the next part of the write s as a pull, whose size is 0 if it must go through the ring.
func (c *channel) pullFor(s *soft.Send) pull {
	if s.Len-c.sent < minPull || !c.pipe.device.direct || s.Flags&driver.Detachable != 0 {
		return pull{}
	}
	part := s.From(c.sent)
	part = part[:min(len(part), s.Len-c.sent-tailSize, turnBytes)]
	region, _ := c.SharedAt(part).(*sharedRegion)
	if region == nil {
		return pull{}
	}
	i := slices.IndexFunc(c.sources, func(s source) bool { return s.region == region })
	if i < 0 {
		c.offerSource(region)
	} else if int64(c.pipe.out[requests].consumed-c.sources[i].offered) >= 0 && c.pipe.peer.sources.Load()&(1<<i) != 0 {
		return pull{region.offset(part), uint32(i), uint32(c.Faults.Shorten(len(part)))}
	}
	return pull{}
}

// putPull sends a part of s as a pull, with the header r, and reports whether there was room.
func (c *channel) putPull(s *soft.Send, r *record, from pull) bool {
	r.kind, r.start, r.size = kindPull, uint32(c.sent), uint32(pullSize)
	payload, ok := c.pipe.put(requests, r)
	if ok {
		*(*pull)(unsafe.Pointer(&payload[0])) = from
		s.Started, s.Lent, c.sent = true, true, c.sent+int(from.size)
		c.Count.BytesSent += uint64(from.size)
	}
	return ok
}

// offerSource gives region the number of one that has closed, or a new one, if there is any.
func (c *channel) offerSource(region *sharedRegion) {
	i := slices.IndexFunc(c.sources, func(s source) bool { return s.region.header == nil })
	if i < 0 {
		i = len(c.sources)
	}
	if i < maxSources && region.offer(&c.pipe, requests, kindSource, uint32(i)) {
		c.sources = slices.Replace(c.sources, i, min(i+1, len(c.sources)), source{region, c.pipe.out[requests].position})
	}
}

// adoptSource maps a source, and tells the peer whether it could.
func (c *channel) adoptSource(r *record, payload []byte) {
	if c.peerSources == nil {
		c.peerSources = make([]*mapping, maxSources)
	}
	c.peerSources[r.key].close()
	if c.peerSources[r.key] = c.pipe.device.mapOffered(r, payload); c.peerSources[r.key] != nil {
		c.pipe.own.sources.Or(1 << r.key)
	} else {
		c.pipe.own.sources.And(^(1 << r.key))
	}
}

var (
	errBadPull      = errors.New("a write's bytes are in no region that was offered")
	errSourceClosed = fmt.Errorf("%w: the buffer's region was closed before the request was done", driver.StatusLocalProtection)
)

// executePull copies part of a write out of the peer's region.
func (c *channel) executePull(r *record, from pull) (bool, error) {
	var m *mapping
	if from.source < uint32(len(c.peerSources)) {
		m = c.peerSources[from.source]
	}
	if m == nil || m.part(from.offset, uint64(from.size)) == nil || uint64(r.start)+uint64(from.size) >= uint64(r.length) {
		c.pipe.corrupt(errBadPull)
		return false, nil
	}
	if !c.mayPull(m) {
		return false, nil
	}
	memory, err := c.Reach(r.key, r.address, int(r.length), driver.RemoteWrite)
	if err != nil {
		return false, err
	}
	if from.size >= pullTurn { // what came before need not wait that long
		c.pipe.publish()
	}
	memory = memory[r.start:][:from.size]
	if copy(memory, m.data[from.offset:]); !c.mayPull(m) {
		clear(memory) // the peer's program may have had its buffer back
		return false, nil
	}
	c.Count.BytesReceived += uint64(from.size)
	c.pulled += int(from.size)
	return true, nil
}

// mayPull reports whether the peer's write from m is still under way.
func (c *channel) mayPull(m *mapping) bool {
	closed := m.currentGeneration() == 0
	if c.pipe.peer.ending.Load() != 0 {
		return false
	}
	if closed {
		c.refuse(driver.StatusLocalProtection, fmt.Errorf("%w: it closed the region from which it was writing", driver.ErrAborted))
	}
	return !closed
}
