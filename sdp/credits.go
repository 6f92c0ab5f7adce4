package sdp

import wire "github.com/weft-rdma/weft/internal/wire/sdp"

// Each message uses one credit, and must leave some for the kinds below it, so
// that a stalled reader stops data and nothing else.
const (
	dataCredits    = 3
	controlCredits = 2
	updateCredits  = 1
)

// credits numbers the messages of both directions, and counts how many each end may send.
type credits struct {
	sent, received uint32 // the last sequence numbers
	limit, granted uint32 // the last that we may use, and that the peer has been told it may
	peerBuffers    int    // in the peer's last message
	heardUpdate    bool   // which was nothing but an update
	dialed         bool
}

func (f *credits) ours() int   { return int(int32(f.limit - f.sent)) }
func (f *credits) theirs() int { return int(int32(f.granted - f.received)) }

// stamp spends a credit on m, which tells the peer of the receives that are posted.
func (f *credits) stamp(m *wire.Message, posted int) {
	f.sent++
	f.granted = f.received + uint32(posted)
	m.Seq, m.Ack, m.Bufs = f.sent, f.received, uint16(posted)
}

// check returns an error unless the peer may now send m, with so much payload.
func (f *credits) check(m *wire.Message, payload int) error {
	needed := updateCredits
	if payload > 0 && (m.MID == wire.Data || m.MID == wire.SrcAvail) {
		needed = dataCredits
	}
	switch {
	case m.Seq != f.received+1:
		return violation("message %d came where %d was due", m.Seq, f.received+1)
	case int32(f.sent-m.Ack) < 0:
		return violation("it acknowledged message %d, and the last one sent is %d", m.Ack, f.sent)
	case f.theirs() < needed:
		return violation("it overran its credits: it had %d for a message that needs %d", f.theirs(), needed)
	}
	return nil
}

// take accounts for a message that has passed check, once all of it is here.
func (f *credits) take(m *wire.Message, payload int) {
	f.received, f.limit, f.peerBuffers = m.Seq, m.Ack+uint32(m.Bufs), int(m.Bufs)
	f.heardUpdate = m.MID == wire.Data && payload == 0
}

// saw reports whether the peer had received message seq when it sent m.
func saw(m *wire.Message, seq uint32) bool { return int32(m.Ack-seq) >= 0 }

// updateDue reports whether to send a message only for its credits. If stuck is
// set, a control message is waiting for one.
//
// An update costs a credit too, so two ends whose readers have both stalled
// could answer each other's for ever. The listener therefore lets the dialer
// stay at one credit, and the dialer spends that one when it needs an answer.
func (f *credits) updateDue(posted int, stuck bool) bool {
	switch theirs := f.theirs(); {
	case theirs < controlCredits && (theirs == 0 || f.dialed || !f.heardUpdate):
		return true
	case posted > dataCredits && 2*posted > 3*theirs:
		return true
	}
	return stuck && f.dialed
}
