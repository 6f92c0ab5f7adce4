package fabric

import (
	"github.com/weft-rdma/weft/internal/ring"
	"github.com/weft-rdma/weft/internal/wire/extended"
	"github.com/weft-rdma/weft/verbs"
)

const (
	// maxBundled is the longest message that shares a slot.
	maxBundled = 512
	// bundleCount sends leave without a poll. Half of a typical window keeps both ends busy.
	bundleCount = 32
	// bundleSize keeps a bundle within one packet at the largest MTU.
	bundleSize = extended.MaxEager
)

// A bundle gathers the short sends that are posted while earlier ones are under
// way. All that the device does for a request, it then does once for many.
type bundle struct {
	slot  []byte // as far as it is filled
	count int
	sends ring.Queue[bundledSend] // of the bundles in the send queue, and then of this one
}

type bundledSend struct {
	id     uint64
	length int
}

// addToBundle takes a posted send, if that is short and could start now.
func (e *Endpoint) addToBundle(id uint64, message []byte) bool {
	b := &e.bundle
	if len(message) > maxBundled || e.waiting.Len() > 0 {
		return false
	}
	if len(b.slot)+extended.LengthSize+len(message) > bundleSize {
		if e.sendBundle(); b.count > 0 {
			return false
		}
	}
	if b.count == 0 && !e.openBundle() {
		return false
	}
	b.slot = extended.AppendBundled(b.slot, message)
	send := b.sends.Next()
	send.id, send.length = id, len(message)
	switch b.count++; {
	case e.started == 0 || b.count >= bundleCount:
		e.sendBundle()
	default:
		e.hold()
	}
	return true
}

func (e *Endpoint) openBundle() bool {
	if e.protocol != Extended || !e.mayStart() || e.flow.credits() == 0 {
		return false
	}
	slot, err := e.domain.pool.takeSlot()
	if err == nil {
		e.bundle.slot = slot[:extended.HeaderSize]
	}
	return err == nil
}

// sendBundle hands the bundle to the device, if there is one and the send queue has room.
func (e *Endpoint) sendBundle() {
	b := &e.bundle
	if b.count == 0 || e.requests.Len() == e.sendRoom() {
		return
	}
	r := request{slot: b.slot[:slotSize], programs: true, bundled: b.count}
	kind, send, behind := extended.Bundle, verbs.SendRequest{Buffer: b.slot}, e.requests.Len() > 0
	if b.count == 1 { // a later header covers its length
		kind, send.Buffer = extended.Eager, b.slot[extended.LengthSize:]
	}
	b.slot = nil
	if err := e.postWithHeader(kind, r, &send); err != nil {
		e.abort(err)
		return
	}
	if b.count = 0; behind {
		_ = e.qp.PostSend() // it has waited long enough; with no requests there is no error
	}
}

// completeBundled ends the oldest count sends.
func (e *Endpoint) completeBundled(count int, err error) {
	for range count {
		e.completeSend(e.bundle.sends.At(0), err)
		e.bundle.sends.Advance()
	}
}

func (e *Endpoint) completeSend(send *bundledSend, err error) {
	if e.sends--; err != nil {
		send.length = 0
	}
	e.queueCompletion(send.id, OpSend, send.length, err)
}

// dropBundle fails the sends that have not left, once the connection is over.
func (e *Endpoint) dropBundle() {
	b := &e.bundle
	posted := b.sends.Len() - b.count
	for i := range b.count {
		e.completeSend(b.sends.At(posted+i), e.err)
	}
	b.sends.Truncate(posted)
	e.domain.pool.putSlot(b.slot[:cap(b.slot)])
	b.slot, b.count = nil, 0
}

// unbundle is the short way of match, for messages of the oldest bundle that fit
// the oldest receives. It leaves the last to match, which frees the slot.
func (e *Endpoint) unbundle() {
	if e.arrived.Len() == 0 || e.matched > 0 || e.err != nil {
		return
	}
	for m := e.arrived.At(0); m.kind == extended.Bundle && e.receives.Len() > 0; {
		o := *e.receives.At(0)
		data, rest := extended.CutBundled(m.data)
		if len(rest) == 0 || len(data) > len(o.Buffer) || o.blocking {
			return
		}
		m.data = rest
		e.receives.Advance()
		e.recvs--
		e.queueCompletion(o.ID, OpRecv, copy(o.Buffer, data), nil)
		o.detach()
		e.domain.pool.putOperation(o)
	}
}
