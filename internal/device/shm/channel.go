package shm

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/weft-rdma/weft/internal/base/clock"
	"github.com/weft-rdma/weft/internal/device/reliable"
	"github.com/weft-rdma/weft/internal/device/soft"
	"github.com/weft-rdma/weft/internal/driver"
)

// An ending is how one end left: one of these, and above that the status and the
// cause, a byte each, of the request that it did not consume.
type ending uint32

const (
	endedInOrder ending = 1
	endedBadly   ending = 2
)

// A channel carries the traffic of an RC queue pair.
type channel struct {
	*reliable.QueuePair
	pipe   *pipe
	ending ending // what to tell the peer, if it is to blame
	cut    bool   // by a fault, so the peer is told nothing

	sent         int // bytes of the request at the cursor
	fetched      int // bytes of the oldest read
	mapped       map[uint32]*mapping
	peerRNRDelay time.Duration

	watchdog clock.Timer
	watching bool
	stalls   int       // looks in a row that found no progress
	watched  [2]uint64 // how far the peer had come when the watchdog was set

	received   int // bytes of the send under way
	answered   int // bytes of the read that is being answered
	starvedAt  clock.Time
	rnrTimer   clock.Timer
	rnrRetries int                    // for the peer's sends
	denied     driver.Access          // as the peer has been told
	lent       map[soft.Shared]uint32 // the term of each one's deed
}

func (c *channel) Admit(driver.Op, driver.Flags) error { return nil }

func (c *channel) service() bool {
	p := c.pipe
	// The ending is read first, so that all which the peer did before it is seen.
	ending := ending(p.peer.ending.Load())
	if ending == 0 && !p.in[responses].ready() {
		if c.lendNext() {
			return true
		}
		if !p.in[requests].ready() && p.peer.consumed[requests].Load()+firstPosition == p.out[requests].consumed {
			return false
		}
	}
	worked := c.takeResponses()
	if !p.closed && p.reclaim(requests) {
		worked = true
		c.confirm()
	}
	worked = !p.closed && c.starvedAt == 0 && c.takeRequests() || worked
	switch {
	case worked:
		p.publish()
	case ending != 0 && !p.closed:
		c.peerLeft(ending)
		return true
	}
	return worked || p.closed
}

func (c *channel) peerLeft(e ending) {
	status, cause := driver.Status(e>>8), soft.Cause(e>>16)
	for i := 0; status != driver.StatusSuccess && i < min(c.Cursor+1, c.Sends.Len()); i++ {
		switch s := c.Sends.At(i); {
		case s.Done || !s.Started:
		case status == driver.StatusRNRRetryExceeded:
			c.FailRequest(i, soft.NotReady(driver.Count(c.Attributes.RNRRetries)+1, c.peerRNRDelay))
			return
		case status >= driver.StatusRemoteInvalidRequest && status <= driver.StatusRemoteOperation:
			c.FailRequest(i, s.Refused(status, cause))
			return
		}
	}
	if e == endedInOrder {
		c.Stop(driver.ErrDisconnected)
	} else {
		c.Stop(driver.ErrAborted)
	}
}

func (c *channel) lose(err error) {
	if errors.Is(err, driver.ErrUnreachable) && c.Sends.Len() > 0 {
		c.FailRequest(0, fmt.Errorf("%w: %w", driver.StatusRetryExceeded, err))
	} else {
		c.FailAside(err)
	}
}

// refuse ends the connection over the request that is next in the ring.
func (c *channel) refuse(status driver.Status, err error) {
	c.ending = endedBadly | ending(status)<<8 | ending(soft.CauseOf(err))<<16
	c.FailAside(err)
}

func (c *channel) HangUp(cause error) {
	if errors.Is(cause, driver.ErrClosed) {
		c.ending = endedInOrder
	}
	c.pipe.publish()
	if !c.cut {
		c.pipe.own.ending.Store(uint32(cmp.Or(c.ending, endedBadly)))
	}
	c.pipe.close()
	c.Timers.Cancel(&c.watchdog)
	c.Timers.Cancel(&c.rnrTimer)
	c.forgetMappings()
}

// barks is how often the watchdog looks within the time that the peer may take.
const barks = 8

// watch starts the watchdog, which notices a peer that lives but has stopped.
func (c *channel) watch() {
	c.watching, c.watched = true, c.peerProgress()
	c.Timers.Set(&c.watchdog, clock.Now().Add(c.Patience()/barks))
}

func (c *channel) peerProgress() [2]uint64 {
	return [2]uint64{c.pipe.out[requests].consumed, c.pipe.in[responses].position}
}

func (c *channel) bark() {
	c.watching = false
	if c.service(); c.pipe.closed {
		return
	}
	out := &c.pipe.out[requests]
	if c.stalls++; out.position == out.consumed || c.watched != c.peerProgress() || c.pipe.peer.starved.Load() != 0 {
		c.stalls = 0
	}
	switch {
	case out.position == out.consumed:
	case c.stalls < barks:
		c.watch()
	default:
		c.lose(fmt.Errorf("%w: it has taken nothing for %v: its process may be stopped", driver.ErrUnreachable, c.Patience().Round(time.Millisecond)))
	}
}
