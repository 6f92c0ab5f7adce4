package roce

import (
	"time"

	"github.com/weft-rdma/weft/internal/wire/ib"
)

// Window sizes, in packets.
const (
	firstWindow = 32
	// Random loss says little about congestion, so it stops at lossFloor.
	// Congestion marks and timeouts go down to minWindow.
	lossFloor = 16
	minWindow = 4
	maxWindow = 1 << 14

	// Beyond what keeps two busy CPUs fed, the window grows only while the
	// round trip shows no queue.
	ampleBytes   = 512 << 10
	amplePackets = 512
	longPath     = time.Millisecond / 4
	// On such a path it gains a packet for each longPathStep that arrive. One in a round trip would take minutes.
	longPathStep = 32

	// notifyInterval is the least time between congestion notifications to one peer, as adapters have it.
	notifyInterval = 50 * time.Microsecond
)

// A window is a congestion window that grows by addition and shrinks by
// multiplication, with the round trip that it is measured against.
type window struct {
	size      int
	threshold int // the end of slow start
	ample     int
	credit    int   // packets acknowledged toward the next step of one
	shrunkTo  int64 // one shrinking covers the packets below this

	smoothed, variance, least time.Duration
}

func newWindow(mtu int) window {
	return window{size: firstWindow, threshold: maxWindow, ample: min(ampleBytes/mtu, amplePackets)}
}

// fit keeps a window that only fills a queue within a socket's room, if that is known.
func (w *window) fit(room, mtu int) {
	if room > 0 {
		w.ample = min(w.ample, max(room/mtu, minWindow))
		w.size = min(w.size, w.ample)
	}
}

// RC has no use for the Q_Key of a request or reply, so weft tells its room there, in KiB.
const roomTag = 'w'<<24 | 'f'<<16

func roomWord(room int) uint32 { return roomTag | uint32(min(room>>10, 0xFFFF)) }

func roomIn(word uint32) int {
	if word&^0xFFFF != roomTag {
		return 0
	}
	return int(word&0xFFFF) << 10
}

// sample takes in a round trip, as RFC 6298 does.
func (w *window) sample(roundTrip time.Duration) {
	roundTrip = max(roundTrip, 1)
	if w.smoothed == 0 {
		w.smoothed, w.variance, w.least = roundTrip, roundTrip/2, roundTrip
		return
	}
	w.variance += ((w.smoothed - roundTrip).Abs() - w.variance) / 4
	w.smoothed += (roundTrip - w.smoothed) / 8
	w.least = min(w.least, roundTrip)
}

// grow notes that acked of the inFlight packets have arrived.
func (w *window) grow(acked, inFlight int) {
	ceiling, step := w.ample, w.size
	if w.smoothed < w.least+w.least/4 && w.least > longPath {
		ceiling, step = maxWindow, min(step, longPathStep)
	}
	switch {
	case w.size >= ceiling || 2*inFlight < w.size && w.size >= firstWindow: // a window that is not used proves nothing
	case w.size < w.threshold:
		w.size = min(w.size+acked, w.threshold, ceiling)
	default:
		w.credit += acked
		w.size, w.credit = min(w.size+w.credit/step, ceiling), w.credit%step
	}
}

// shrink reacts once in a round trip, whose packets are those from unacked to highest.
func (w *window) shrink(unacked, highest int64, floor int) {
	if unacked >= w.shrunkTo {
		w.threshold = max(w.size*7/10, floor)
		w.size, w.shrunkTo = min(w.size, w.threshold), highest
	}
}

// collapse reacts to a timeout.
func (w *window) collapse(unacked, highest int64) {
	if w.smoothed != 0 { // or the timeout was a guess, and the path may just be long
		w.shrink(unacked, highest, lossFloor)
	}
	w.size = minWindow
}

// congested reacts to a congestion mark on the queue pair's traffic.
func (r *requester) congested() { r.shrink(r.unacked, r.highest, minWindow) }

// noteCongestion handles a packet that a switch has marked (IBTA annex A17).
func (q *queuePair) noteCongestion(p *packet) {
	if p.traits.Has(ib.IsResponse) && p.traits.Has(ib.IsRead) {
		q.requester.congested() // our window is what paces the answers to our reads
	}
	if p.Opcode != ib.Acknowledge && q.now >= q.responder.notifyAt {
		q.responder.notifyAt = q.now.Add(notifyInterval)
		q.Count.CongestionSent++
		q.out.send(&q.flow, &ib.Header{Opcode: ib.CNP, DestQP: q.Attributes.RemoteQP}, nil)
	}
}
