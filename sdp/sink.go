package sdp

import (
	"github.com/weft-rdma/weft/internal/base/clock"
	wire "github.com/weft-rdma/weft/internal/wire/sdp"
	"github.com/weft-rdma/weft/verbs"
)

// minFetch is the least that is worth a round trip of its own.
const minFetch = 256 << 10

// A sink is the end of zero-copy transfers that reads.
type sink struct {
	key  uint32
	addr uint64
	left int // bytes on offer

	lease      lease // held while a read is under way
	fetching   int   // its length, until its reader has woken
	fetched    bool  // it has succeeded
	fetcher    wait
	unreported int // bytes that the peer does not know to be read
	declining  bool
	declineAt  clock.Time
}

// open reports whether a reader may take from the offer.
func (k *sink) open() bool { return k.left > 0 && !k.declining && k.fetching == 0 }

// advertised handles a SrcAvail.
func (c *Conn) advertised(m *wire.Message) {
	k, inline := &c.sink, len(m.Payload)
	k.key, k.addr, k.left = m.Key, m.Addr+uint64(inline), int(min(m.Size-uint32(inline), 1<<31-1))
	if c.schedule(&k.declineAt, offerTime); c.closing.closed || c.config.ZeroCopySize < 0 {
		c.decline()
	}
}

// decline has the rest of the offer sent as data.
func (c *Conn) decline() { c.sink.declining = c.sink.left > 0 }

func (c *Conn) sendDecline() {
	c.sink.left, c.sink.declining = 0, false
	c.send(wire.Message{MID: wire.SendSm})
}

func (c *Conn) mayFetch(room int) bool {
	return room >= min(c.sink.left, minFetch) && c.hasTimeToTransfer(c.readDeadline)
}

// fetch reads from the offer into p, and returns how much.
func (c *Conn) fetch(p []byte) int {
	s, k := c.stack, &c.sink
	p = p[:min(len(p), k.left, maxOffer)]
	if !k.lease.begin(c, p, verbs.LocalWrite) {
		c.decline()
		return 0
	}
	k.fetching, k.declineAt = len(p), 0
	remote := verbs.Remote{Addr: k.addr, Len: uint64(len(p)), Key: k.key}
	k.fetched = false
	c.post(verbs.SendRequest{Op: verbs.OpRead, Buffer: p, Remote: remote}, flight{then: (*Conn).fetchEnded})
	c.advance()
	ended := func() bool { return !k.lease.held }
	s.await(&k.fetcher, &c.readDeadline, ended)
	until := s.now.Add(graceTime)
	if s.await(&k.fetcher, &until, ended); !ended() {
		c.abort(errAbandoned)
	}
	if k.fetching = 0; !k.fetched {
		return 0
	}
	return len(p)
}

func (c *Conn) fetchEnded() {
	k := &c.sink
	k.lease.end(c)
	k.addr, k.left, k.unreported, k.fetched = k.addr+uint64(k.fetching), k.left-k.fetching, k.unreported+k.fetching, true
	if k.declining = k.declining && k.left > 0; k.left > 0 {
		c.schedule(&k.declineAt, offerTime)
	}
	k.fetcher.Raise()
}

func (c *Conn) sendReadReport() {
	n := c.sink.unreported
	c.sink.unreported = 0
	c.send(wire.Message{MID: wire.RdmaRdCompl, Size: uint32(n)})
}
