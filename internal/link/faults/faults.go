// Package faults makes any link lose, reorder, duplicate, corrupt and delay the
// packets that it sends, repeatably.
package faults

import (
	"errors"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/weft-rdma/weft/internal/base/clock"
	"github.com/weft-rdma/weft/internal/link"
)

// reorderWait is the longest that a packet waits to be overtaken.
const reorderWait = 200 * time.Microsecond

// Wrap returns a link that sends through l with the faults of s.
//
// Corruption flips one bit. A reordered packet leaves after the next packet, or
// after 200 microseconds if none follows. Packets that are held leave in Send,
// Receive and Close, and Deadline says when; once 64 MiB are held, more are
// dropped. If sending fails during Receive, the next Send or Close tells of it.
func Wrap(l link.Link, s Spec) link.Link {
	return WrapWhere(l, s, func(netip.Addr, clock.Time) bool { return true })
}

// WrapWhere is Wrap for the packets that applies picks. The others pass at once.
func WrapWhere(l link.Link, s Spec, applies func(to netip.Addr, now clock.Time) bool) link.Link {
	return &faulty{Link: l, spec: s, applies: applies, random: rand.New(rand.NewPCG(s.Seed, 0))}
}

// A packet goes through as many of these stages as apply to it:
//
//	Send -> waiting -> delayed -> out -> the inner link
//
// Datagrams are cut but never joined, so a lone packet keeps identification 0.
type faulty struct {
	link.Link
	spec    Spec
	applies func(netip.Addr, clock.Time) bool
	random  *rand.Rand
	store   store

	waiting []held // to be overtaken, oldest first
	delayed []held // in order of due time, from index head on
	head    int
	out     []link.Datagram
	lent    []held // what out borrows from store
	err     error  // a drop that has not been reported yet
}

func (f *faulty) Send(batch []link.Datagram, now clock.Time) error {
	f.releaseDue(now)
	for i := range batch {
		if f.applies(batch[i].Dst.Addr(), now) {
			f.admit(&batch[i], now)
		} else {
			f.out = append(f.out, batch[i])
		}
	}
	f.flush(now)
	err := f.err
	f.err = nil
	return err
}

func (f *faulty) Receive(now clock.Time) []link.Datagram {
	f.releaseDue(now)
	f.flush(now)
	return f.Link.Receive(now)
}

func (f *faulty) Deadline() clock.Time {
	deadline := f.Link.Deadline()
	if len(f.waiting) > 0 {
		deadline = min(deadline, f.waiting[0].due)
	}
	if f.head < len(f.delayed) {
		deadline = min(deadline, f.delayed[f.head].due)
	}
	return deadline
}

func (f *faulty) Traits() link.Traits {
	traits := f.Link.Traits()
	traits.NumbersSegments = false
	return traits
}

func (f *faulty) Close() error {
	f.releaseDue(clock.Never)
	f.flush(clock.Now())
	return errors.Join(f.err, f.Link.Close())
}

// admit decides the fate of each packet of d, and cuts d only where it must.
func (f *faulty) admit(d *link.Datagram, now clock.Time) {
	run := 0 // where the packets start that are not passed on yet
	for i, packet := range d.Packets() {
		start := i * d.Segment
		end := start + len(packet)
		switch {
		case !f.keepsPlace(d, start, end, now):
			f.pass(cut(d, run, start), now)
			run = end
		case len(f.waiting) > 0:
			f.pass(cut(d, run, end), now)
			f.releaseWaiting(now)
			run = end
		}
	}
	f.pass(cut(d, run, len(d.Data)), now)
}

// keepsPlace applies the faults to one packet and reports whether it leaves in its turn.
func (f *faulty) keepsPlace(d *link.Datagram, start, end int, now clock.Time) bool {
	if f.happens(f.spec.Loss) {
		return false
	}
	if f.happens(f.spec.Corrupt) {
		bit := f.random.IntN(8 * (end - start))
		d.Data[start+bit/8] ^= 1 << (bit % 8)
	}
	if f.happens(f.spec.Duplicate) {
		f.holdBack(cut(d, start, end), now) // for the original to overtake
	}
	if f.happens(f.spec.Reorder) {
		f.holdBack(cut(d, start, end), now)
		return false
	}
	return true
}

func (f *faulty) happens(rate float64) bool { return rate > 0 && f.random.Float64() < rate }

// cut returns the packets of d between two offsets in its data.
func cut(d *link.Datagram, start, end int) link.Datagram {
	return link.Datagram{Route: d.Route, Data: d.Data[start:end:end], Segment: min(d.Segment, end-start)}
}

func (f *faulty) holdBack(packet link.Datagram, now clock.Time) {
	f.waiting = f.hold(f.waiting, packet, now.Add(reorderWait))
}

// pass moves a run of the caller's packets on.
func (f *faulty) pass(run link.Datagram, now clock.Time) {
	switch {
	case len(run.Data) == 0:
	case f.spec.Delay > 0:
		f.delayed = f.hold(f.delayed, run, now.Add(f.spec.Delay))
	default:
		f.out = append(f.out, run)
	}
}

// hold appends a copy of run to stage, if there is room.
func (f *faulty) hold(stage []held, run link.Datagram, due clock.Time) []held {
	h, ok := f.store.keep(run)
	if !ok {
		f.err = errFull
		return stage
	}
	h.due = due
	return append(stage, h)
}

// releaseWaiting goes newest first, so that each packet follows its successor.
func (f *faulty) releaseWaiting(at clock.Time) {
	for _, h := range slices.Backward(f.waiting) {
		if f.spec.Delay > 0 {
			h.due = at.Add(f.spec.Delay)
			f.delayed = append(f.delayed, h)
		} else {
			f.lend(h)
		}
	}
	f.waiting = f.waiting[:0]
}

func (f *faulty) releaseDue(now clock.Time) {
	if len(f.waiting) > 0 && f.waiting[0].due <= now {
		f.releaseWaiting(f.waiting[0].due)
	}
	for ; f.head < len(f.delayed) && f.delayed[f.head].due <= now; f.head++ {
		f.lend(f.delayed[f.head])
	}
	if f.head > len(f.delayed)/2 {
		f.delayed, f.head = slices.Delete(f.delayed, 0, f.head), 0
	}
}

func (f *faulty) lend(h held) {
	f.out, f.lent = append(f.out, h.Datagram), append(f.lent, h)
}

func (f *faulty) flush(now clock.Time) {
	if len(f.out) == 0 {
		return
	}
	if err := f.Link.Send(f.out, now); err != nil {
		f.err = err
	}
	for i := range f.lent {
		f.store.free(&f.lent[i])
	}
	clear(f.out) // to keep none of the caller's memory
	f.out, f.lent = f.out[:0], f.lent[:0]
}
