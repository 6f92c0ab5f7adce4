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
	endedByFault ending = 3 // as if its process had died
)

// A channel carries the traffic of an RC queue pair.
type channel struct {
	*reliable.QueuePair
	pipe   pipe
	ending ending // what to tell the peer, if it is to blame

	sent         int    // bytes of the request at the cursor
	fetched      int    // bytes of the oldest read
	owed         uint64 // the position after the program's last send that completed in the ring, or 0
	mapped       map[uint32]*mapping
	sources      []source
	peerRNRDelay time.Duration

	answered    int // bytes of the read that is being answered
	pulled      int // bytes in this turn
	starvedAt   clock.Time
	rnrTimer    clock.Timer
	rnrRetries  int                      // for the peer's sends
	denied      driver.Access            // as the peer has been told
	offered     map[*sharedRegion]uint32 // the generation of each one's handle
	peerSources []*mapping
}

func (c *channel) Admit(driver.Op, driver.Flags) error { return nil }

func (c *channel) service() bool {
	p := &c.pipe
	worked := c.Fetching > 0 && p.in[responses].ready() && c.takeResponses()
	// The peer's count is in a cache line that it writes, so it is read only if a request waits for it.
	if !p.closed && c.Sends.Len() > 0 && p.reclaim(requests) {
		worked = true
		c.confirm()
	}
	if !p.closed && c.starvedAt == 0 && p.in[requests].ready() {
		worked = c.takeRequests() || worked
	} else if !worked {
		return false
	}
	p.publish() // also without work, since it may have passed a skip
	return worked
}

func (c *channel) peerLeft(e ending) {
	status, cause := driver.Status(e>>8), soft.Cause(e>>16)
	for i := 0; status != driver.StatusSuccess && i < min(c.Cursor+1, c.Sends.Len()); i++ {
		switch s := c.Sends.At(i); {
		case s.Done || !s.Started:
		case status == driver.StatusLocalProtection:
			c.FailRequest(i, errSourceClosed)
			return
		case status == driver.StatusRNRRetryExceeded:
			c.FailRequest(i, soft.NotReady(driver.Count(c.Attributes.RNRRetries)+1, c.peerRNRDelay))
			return
		case status >= driver.StatusRemoteInvalidRequest && status <= driver.StatusRemoteOperation:
			c.FailRequest(i, s.Refused(status, cause))
			return
		}
	}
	switch e {
	case endedInOrder:
		c.Stop(driver.ErrDisconnected)
	case endedByFault:
		c.lose(errCut)
	default:
		c.Stop(driver.ErrAborted)
	}
}

var errCut = fmt.Errorf("%w: the connection was cut by a fault", driver.ErrUnreachable)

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

var errLeftInRing = fmt.Errorf("%w: it ended before it had taken them", driver.ErrUndelivered)

func (c *channel) HangUp(cause error) {
	if errors.Is(cause, driver.ErrClosed) {
		c.ending = endedInOrder
	}
	if p := &c.pipe; c.owed != 0 && !p.closed && (p.remote.gone || p.peer.ending.Load() != 0) &&
		int64(c.owed-p.peer.consumed[requests].Load()-firstPosition) > 0 {
		c.BeginDelivery()
		c.EndDelivery(errLeftInRing)
	}
	c.pipe.close(cmp.Or(c.ending, endedBadly))
	c.Timers.Cancel(&c.rnrTimer)
	c.closeMappings()
}
