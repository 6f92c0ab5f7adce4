package fabric

import (
	"slices"

	"github.com/weft-rdma/weft/internal/base/clock"
	"github.com/weft-rdma/weft/verbs"
)

// An engine is a Domain as its loop sees it.
type engine Domain

// While only the shortcut has traffic, the main device is polled now and then,
// since its poll is a system call that takes longer than a message.
const (
	quietPolls   = 1024
	pollsPerLook = 64
)

func (g *engine) Progress(now clock.Time) bool {
	d := (*Domain)(g)
	if d.polls++; len(d.holding) > 0 {
		g.Flush(now)
	}
	if d.shortcut == nil || d.shortcut.conns == 0 {
		return d.pollAt(d.main, now)
	}
	worked := d.pollAt(d.shortcut, now)
	if idle := d.main.idlePolls; d.shortcut.idlePolls < quietPolls && idle >= quietPolls && idle%pollsPerLook != 0 {
		d.main.idlePolls++
		return worked
	}
	return d.pollAt(d.main, now) || worked
}

// Frames of many messages are taken one at a time, so that the program posts its receives
// again in between. A message that has to wait for one costs twice as much.
const sipsAfterBurst = 4

func (d *Domain) poll(r *domainDevice) bool { return d.pollAt(r, clock.Now()) }

func (d *Domain) pollAt(r *domainDevice, now clock.Time) bool {
	r.now, d.took = now, false
	batch := d.batch[:]
	if r.sips > 0 {
		batch = batch[:1]
	}
	n, err := r.cq.Poll(batch)
	if err != nil {
		d.lose(r, err)
	}
	if n == 0 && !d.took {
		r.idlePolls++
		return false
	}
	r.idlePolls, r.sips = 0, max(r.sips-1, 0)
	for i := range n {
		d.dispatch(&d.batch[i])
	}
	for i, l := range d.touched {
		l.touched, d.touched[i] = false, nil
		l.advance()
	}
	d.touched = d.touched[:0]
	return true
}

// lose ends all that a device had, once it is closed.
func (d *Domain) lose(r *domainDevice, cause error) {
	r.cq.Lose()
	for _, l := range d.conns {
		if l.device == r {
			l.abandon(cause)
		}
	}
	for e := range d.endpoints {
		if r == d.main && e.sole == nil { // its receives end with no conn
			e.matcher.eachPosted(func(o *operation) { o.withdraw(cause) })
		}
	}
	if len(d.devices) == 1 {
		d.endWaits()
	}
}

// endWaits closes the queues and counters of a domain that can do no more, after their last completions.
func (d *Domain) endWaits() {
	for e := range d.endpoints {
		if e.peers != nil {
			e.peers.shut()
		}
		e.own.shut()
	}
	for w := range d.waitables {
		w.shut()
	}
}

// The ID of a request is its conn's serial and then isRecv, or its number in the send queue.
const (
	serialShift = 32
	isRecv      = 1 << 31
)

func (d *Domain) dispatch(c *verbs.Completion) {
	serial := uint32(c.ID >> serialShift)
	if d.recent == nil || d.recent.serial != serial {
		d.recent = d.conns[serial]
	}
	l := d.recent
	if l == nil || l.abandoned {
		return
	}
	if !l.touched {
		l.touched, d.touched = true, append(d.touched, l)
	}
	if c.ID&isRecv != 0 {
		l.received(c)
	} else {
		l.transmitted(c)
	}
}

func (g *engine) Arm() bool {
	g.arm()
	// The poll catches what came before the arming, but tells the device that
	// someone polls. Arming again takes that back.
	g.Flush(0)
	return !slices.ContainsFunc(g.devices, (*Domain)(g).poll) && g.arm()
}

// arm fails for a closed device, until Progress has found that out.
func (g *engine) arm() bool {
	armed := true
	for _, r := range g.devices {
		armed = r.cq.Watch() && armed
	}
	return armed
}

func (g *engine) Sleep(until clock.Time, _ bool) {
	g.alarm.SleepOnEither(until, g.main.notified(), g.shortcut.notified())
}

func (r *domainDevice) notified() <-chan struct{} {
	if r == nil {
		return nil
	}
	return r.cq.Signal()
}

func (g *engine) Wake() { g.alarm.Wake() }

// hold puts work off until the next poll.
func (c *conn) hold() {
	if !c.held {
		c.held, c.domain.holding = true, append(c.domain.holding, c)
	}
}

func (g *engine) Flush(clock.Time) {
	for len(g.holding) > 0 {
		l := takeLast(&g.holding)
		l.held = false
		l.repost()
		l.advance()
	}
}

func (g *engine) Deadline() clock.Time {
	if len(g.holding) > 0 {
		return 0
	}
	return clock.Never
}
