package fabric

import (
	"errors"
	"fmt"

	"github.com/weft-rdma/weft/internal/wire/extended"
	"github.com/weft-rdma/weft/verbs"
)

// streamWindow is enough slots that returning their credits is a small part of a stream.
const streamWindow = 32

// A flow is the flow control of an extended connection. Every header carries
// this end's totals, and a control message carries them when no other will.
type flow struct {
	local, told extended.Header // our totals, and what the peer was last sent
	peer        extended.Header // the peer's, as last received

	sent, controlsSent uint32
	received           uint32
	confirmed          uint32 // the latest local.Fetched that has reached the peer
	peerStarved        bool

	window int      // how many of the program's messages our slots hold
	freed  [][]byte // slots that are yet to be posted again
	slabs  []*verbs.Region
}

// credits returns how many more of the program's messages the peer has room for.
func (f *flow) credits() uint32 { return f.peer.Granted - f.sent }

func (f *flow) close() {
	for _, slab := range f.slabs {
		slab.Close()
	}
	f.slabs, f.freed = nil, nil
}

// extend starts the extended protocol, with the credits that the peer gives unasked.
func (e *Endpoint) extend(credits uint32) {
	e.protocol, e.flow.peer.Granted = Extended, credits
	e.flow.told.Granted = extended.FirstCredits - credits // one end or the other knows them
	if err := e.widen(extended.FirstCredits, extended.ControlCredits); err != nil {
		e.abort(err)
	}
}

// widen posts slots for more of the program's messages, and for control messages.
func (e *Endpoint) widen(messages, controls int) error {
	slab, slots, err := allocSlots(e.domain.pd, messages+controls)
	if err != nil {
		return err
	}
	f := &e.flow
	f.slabs, f.window = append(f.slabs, slab), f.window+messages
	f.local.Granted += uint32(messages)
	for _, slot := range slots {
		e.postSlot(place{buffer: slot})
	}
	return nil
}

// free gives a slot back. While the peer has others, that waits for the next
// poll, so that it does not delay a reply.
func (e *Endpoint) free(p place) {
	f := &e.flow
	if f.freed = append(f.freed, p.buffer); len(f.freed) > 1 || f.peerStarved {
		e.repost()
	} else {
		e.hold()
	}
}

func (e *Endpoint) repost() {
	for f := &e.flow; len(f.freed) > 0; f.local.Granted++ {
		e.postSlot(place{buffer: takeLast(&f.freed)})
	}
}

func (e *Endpoint) postSlot(p place) {
	if e.err == nil {
		e.postPlace(p)
	}
}

// postWithHeader posts a send whose buffer starts with room for the header.
func (e *Endpoint) postWithHeader(kind extended.Kind, r request, send *verbs.SendRequest) error {
	f := &e.flow
	h := f.local
	h.Kind, h.Starved = kind, kind != extended.Control && f.credits() == 1
	h.Put(send.Buffer)
	r.reports, r.fetched = true, h.Fetched
	if err := e.post(r, send); err != nil {
		return err
	}
	if kind == extended.Control {
		f.controlsSent++
	} else {
		f.sent++
	}
	f.peerStarved = f.peerStarved && h.Granted == f.told.Granted
	f.told = h
	return nil
}

// report sends a control message, if the peer needs one and has room for it.
func (e *Endpoint) report() {
	f := &e.flow
	fresh, unconfirmed := f.local.Granted-f.told.Granted, f.local.Controls-f.told.Controls
	needed := fresh > 0 && (f.peerStarved || int(fresh) >= f.window/2) ||
		f.local.Fetched != f.told.Fetched || unconfirmed >= extended.ControlCredits/2
	if !needed || !e.connected || e.err != nil || e.requests.Len() == e.sendRoom() {
		return
	}
	// The last credit is kept for a message that gives the peer one back, so
	// that the two ends can never both be without.
	if left := extended.ControlCredits - (f.controlsSent - f.peer.Controls); left == 0 || left == 1 && unconfirmed == 0 {
		return
	}
	slot, err := e.domain.pool.takeSlot()
	if err == nil {
		err = e.postWithHeader(extended.Control, request{slot: slot}, &verbs.SendRequest{Buffer: slot[:extended.HeaderSize]})
	}
	if err != nil {
		e.abort(err)
	}
}

// receivedExtended handles a message of n bytes in a slot.
func (e *Endpoint) receivedExtended(p place, n int) {
	if e.broken {
		return
	}
	if err := e.interpret(p, n); err != nil {
		e.broken = true
		e.abort(fmt.Errorf("%w: %w", ErrProtocol, err))
	}
}

func (e *Endpoint) interpret(p place, n int) error {
	f := &e.flow
	var h extended.Header
	body, err := h.Parse(p.buffer[:n])
	if err != nil {
		return err
	}
	if err := e.takeTotals(&h); err != nil {
		return err
	}
	if h.Kind == extended.Control {
		f.local.Controls++
		e.postSlot(p)
		return nil
	}
	if f.received == f.told.Granted {
		return errors.New("it sent a message for which it had no credit")
	}
	f.received++
	var offer Remote
	switch h.Kind {
	case extended.Offer:
		offer, err = e.parseOffer(body)
	case extended.Bundle:
		err = extended.CheckBundle(body)
	}
	if err != nil {
		return err
	}
	m := e.arrived.Next()
	m.buffer, m.kind, m.data, m.offer = p.buffer, h.Kind, body, offer
	if h.Kind == extended.Bundle {
		_ = e.qp.PostSend() // its sender is streaming, and waits for the acknowledgement and not for a reply
	}
	if (h.Starved || h.Kind == extended.Bundle && f.window < streamWindow) && e.err == nil {
		f.peerStarved = f.peerStarved || h.Starved
		if more := min(f.window, e.config.RecvDepth-f.window); more > 0 {
			_ = e.widen(more, 0) // without more memory the connection is only slower
		}
	}
	return nil
}

func (e *Endpoint) parseOffer(body []byte) (offer Remote, err error) {
	if err := offer.UnmarshalBinary(body); err != nil {
		return offer, fmt.Errorf("its offer of a message cannot be read: %s", err.Error())
	}
	if limit := e.domain.limits.MaxMessage; offer.Len > uint64(limit) {
		return offer, fmt.Errorf("it offered a message of %d bytes, and the limit is %d", offer.Len, limit)
	}
	return offer, nil
}

// takeTotals acts on what a header says of the peer's side.
func (e *Endpoint) takeTotals(h *extended.Header) error {
	f := &e.flow
	fetched := h.Fetched - f.peer.Fetched
	switch {
	case int32(h.Granted-f.peer.Granted) < 0:
		return errors.New("it took credits back")
	case h.Controls-f.peer.Controls > f.controlsSent-f.peer.Controls:
		return errors.New("it confirmed control messages that were not sent")
	case e.err == nil && fetched > uint32(e.offered.Len()):
		return errors.New("it claims to have read messages that were not offered")
	}
	for range min(int(fetched), e.offered.Len()) {
		e.complete(e.offered.Pop(), nil)
	}
	f.peer = *h
	return nil
}
