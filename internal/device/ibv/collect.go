package ibv

import (
	"slices"

	"github.com/weft-rdma/weft/internal/base/clock"
	"github.com/weft-rdma/weft/internal/device/ibv/rdma"
	"github.com/weft-rdma/weft/internal/driver"
)

// A lane is a completion queue of the adapter. Each queue of requests reserves
// its depth in one, so no lane overruns or is resized, which adapters do badly or
// not at all. Completions move from there to the program's queues when it polls
// or, if it does not, when the completion channel wakes the device.
type lane struct {
	cq         *rdma.CQ
	size, free int
	armed      bool
}

const firstLaneSize = 1023 // adapters add one, and round up to a power of two

// A poster is a queue of requests. The ID of each is the poster's serial, and 32 bits of its own.
type poster interface {
	completed(own uint32, wc *rdma.WC)
}

// A collector is what a device needs to take completions.
type collector struct {
	lanes      []*lane
	posters    map[uint32]poster
	lastSerial uint32
	batch      [32]rdma.WC
	troubled   []*queuePair // those that settle is to fail
	abandoning bool         // or all, since the adapter is lost
}

// enrol returns the upper half of p's IDs.
func (c *collector) enrol(p poster) uint64 {
	for c.lastSerial++; c.posters[c.lastSerial] != nil; {
		c.lastSerial++
	}
	c.posters[c.lastSerial] = p
	return uint64(c.lastSerial) << 32
}

// dismiss undoes enrol: completions that are still to come are dropped.
func (c *collector) dismiss(serial uint64) { delete(c.posters, uint32(serial>>32)) }

// reserve returns a lane with room for count more completions. Lanes grow fourfold, so there are few to poll.
func (d *device) reserve(count int) (*lane, error) {
	size := firstLaneSize
	if d.isSIW() {
		size = siwFirstLaneSize
	}
	for _, l := range d.lanes {
		if l.free >= count {
			l.free -= count
			return l, nil
		}
		size = max(size, 4*l.size+3)
	}
	size = max(count, min(size, int(d.limits.MaxCQE)))
	cq, err := d.context.NewCQ(size, d.channel)
	if err != nil {
		return nil, d.refused("make a completion queue", err)
	}
	l := &lane{cq: cq, size: size, free: size - count}
	d.lanes = append(d.lanes, l)
	d.Wake() // to arm it
	return l, nil
}

// unreserve undoes reserve, for a lane that may be nil.
func (d *device) unreserve(l *lane, count int) {
	if l == nil {
		return
	}
	if l.free += count; l.free == l.size && l != d.lanes[0] {
		d.closeLane(l)
	}
}

func (d *device) closeLane(l *lane) {
	d.lanes = slices.DeleteFunc(d.lanes, func(other *lane) bool { return other == l })
	d.janitor.free(l.cq.Close)
}

// collect hands the adapter's completions to their posters, and reports whether there were any.
func (d *device) collect() (found bool) {
	for _, l := range d.lanes {
		// No more than the lane holds, since posters post what they have held back.
		for n, left := len(d.batch), l.size; n == len(d.batch) && left > 0; left -= n {
			if n = l.cq.Poll(d.batch[:]); n < 0 {
				d.lose()
			}
			for i := range n {
				wc := &d.batch[i]
				if p := d.posters[uint32(wc.ID>>32)]; p != nil {
					p.completed(uint32(wc.ID), wc)
				}
				found = true
			}
		}
	}
	return found
}

// settle deals with the failures that have been noted. That takes completions, so it is never called from collect.
func (d *device) settle() {
	for d.unsettled() {
		if d.abandoning {
			d.abandoning = false
			d.abandon(d.lost, (*queuePair).fail)
		}
		if d.Overran {
			d.Overran = false
			for _, q := range d.queuePairs {
				if err := q.queueFailure(); err != nil {
					q.trouble(err, true)
				}
			}
		}
		troubled := d.troubled
		d.troubled = nil
		for _, q := range troubled {
			if q.troubled {
				q.fail(nil)
			}
		}
	}
}

func (d *device) unsettled() bool { return d.abandoning || d.Overran || len(d.troubled) > 0 }

// notified takes the notifications of the completion channel.
func (d *device) notified() {
	for cq := d.channel.Next(&d.scratch); cq != nil; cq = d.channel.Next(&d.scratch) {
		for _, l := range d.lanes {
			l.armed = l.armed && l.cq != cq
		}
	}
	d.collect()
	d.Wake() // to arm again, unless someone polls
}

func (d *device) Progress(now clock.Time) bool {
	found := d.collect()
	d.timers.Expire(now)
	d.settle()
	return found
}

func (d *device) Arm() bool {
	for _, l := range d.lanes {
		if !l.armed && l.cq.Arm() != nil {
			d.lose()
		}
		l.armed = true
	}
	return !d.Progress(clock.Now())
}

func (d *device) Deadline() clock.Time {
	if d.unsettled() {
		return 0
	}
	return d.timers.Next()
}

func (d *device) Flush() bool                    { return false }
func (d *device) Sleep(until clock.Time, _ bool) { d.alarm.Sleep(until, nil) }
func (d *device) Wake()                          { d.alarm.Wake() }

var _ driver.Device = opened{}
