package fabric

import (
	"github.com/weft-rdma/weft/internal/clock"
	"github.com/weft-rdma/weft/verbs"
)

// An engine is a Domain as its loop sees it.
type engine Domain

func (g *engine) Progress(clock.Time) bool {
	d := (*Domain)(g)
	g.Flush(0)
	n, err := d.cq.Poll(d.batch[:])
	if err != nil {
		d.deaf.Store(true)
		for _, e := range d.endpoints {
			e.abandon(err)
		}
	}
	for i := range n {
		d.dispatch(&d.batch[i])
	}
	for i, e := range d.touched {
		e.touched, d.touched[i] = false, nil
		e.advance()
	}
	d.touched = d.touched[:0]
	return n > 0
}

// The ID of a request is its endpoint's serial and, in the low bit, its queue.
const isRecv = 1

func (d *Domain) dispatch(c *verbs.Completion) {
	serial := c.ID &^ isRecv
	if d.recent == nil || d.recent.serial != serial {
		d.recent = d.endpoints[serial]
	}
	e := d.recent
	if e == nil || e.abandoned {
		return
	}
	if !e.touched {
		e.touched, d.touched = true, append(d.touched, e)
	}
	if c.ID&isRecv != 0 {
		e.received(c)
	} else {
		e.transmitted(c)
	}
}

func (g *engine) Arm() bool {
	if g.cq.Arm(false) != nil { // the device is closed, which Progress finds out
		return !g.Progress(0)
	}
	// The poll catches what came before the arming, but tells the device that
	// someone polls. Arming again takes that back.
	return !g.Progress(0) && (g.cq.Arm(false) == nil || g.deaf.Load())
}

func (g *engine) Sleep(until clock.Time, _ bool) {
	notified := g.cq.Notified()
	if g.deaf.Load() {
		notified = nil
	}
	g.alarm.Sleep(until, notified)
}

func (g *engine) Wake() { g.alarm.Wake() }

func (e *Endpoint) hold() {
	if !e.held {
		e.held, e.domain.holding = true, append(e.domain.holding, e)
	}
}

func (g *engine) Flush(clock.Time) {
	for len(g.holding) > 0 {
		e := takeLast(&g.holding)
		e.held = false
		e.repost()
		e.sendBundle()
		e.report()
	}
}

func (g *engine) Deadline() clock.Time {
	if len(g.holding) > 0 {
		return 0
	}
	return clock.Never
}
