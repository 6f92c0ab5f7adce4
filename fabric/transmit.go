package fabric

import (
	"encoding/binary"

	"github.com/weft-rdma/weft/internal/wire/extended"
	"github.com/weft-rdma/weft/verbs"
)

// copyBelow is the size under which a copy costs less than a second buffer.
const copyBelow = 256

// A request is an entry of the send queue.
type request struct {
	op       *operation // that it completes or, if that is a receive, fills; or nil
	slot     []byte     // of the pool, or nil
	programs bool       // it counts against SendDepth
	bundled  int        // how many sends of a bundle it completes
	reports  bool       // it has a header, whose Fetched was
	fetched  uint32
}

// transmit starts the operations that wait, as far as there is room.
func (e *Endpoint) transmit() {
	for e.sendBundle(); e.waiting.Len() > 0 && e.bundle.count == 0 && e.mayStart(); {
		o := *e.waiting.At(0)
		if o.Op == OpSend && e.protocol == Extended && e.flow.credits() == 0 {
			return
		}
		e.waiting.Pop()
		if err := e.start(o); err != nil {
			e.complete(o, err)
		}
	}
}

func (e *Endpoint) mayStart() bool {
	return e.connected && e.err == nil && e.started < e.config.SendDepth && e.requests.Len() < e.sendRoom()
}

// start hands o to the device. After an error the connection is as it was.
func (e *Endpoint) start(o *operation) (err error) {
	r := request{op: o, programs: true}
	send := verbs.SendRequest{Op: verbsOps[o.Op], Buffer: o.Buffer, Remote: o.Remote, Value: o.Value, Compare: o.Compare}
	switch {
	case o.Op == OpSend && e.protocol == Extended:
		return e.startExtended(o)
	case o.Op >= OpFetchAdd:
		if r.slot, err = e.domain.pool.takeSlot(); err == nil {
			send.Buffer = r.slot[:8]
		}
	case o.Op == OpRead:
		err = e.register(o, verbs.LocalWrite)
	case o.region == nil && len(o.Buffer) <= slotSize:
		if r.slot, err = e.domain.pool.takeSlot(); err == nil {
			send.Buffer = r.slot[:copy(r.slot, o.Buffer)]
		}
	default:
		err = e.register(o, 0)
	}
	if err != nil {
		return err
	}
	return e.post(r, &send)
}

var verbsOps = [...]verbs.Op{
	OpSend: verbs.OpSend, OpWrite: verbs.OpWrite, OpRead: verbs.OpRead,
	OpFetchAdd: verbs.OpFetchAdd, OpCompareSwap: verbs.OpCompareSwap,
}

// register makes sure that the device may use o's buffer.
func (e *Endpoint) register(o *operation, access Access) (err error) {
	if o.region == nil && len(o.Buffer) > 0 {
		o.lease, err = e.domain.pool.lease(o.Buffer, access)
	}
	return err
}

func (e *Endpoint) post(r request, send *verbs.SendRequest) error {
	send.ID = e.serial
	if err := e.qp.PostSend(*send); err != nil {
		e.domain.pool.putSlot(r.slot)
		return err
	}
	if r.op != nil {
		r.op.started = true
	}
	if r.programs {
		e.started++
	}
	e.requests.Push(r)
	return nil
}

// startExtended sends a short message, or offers a long one for the peer to read.
func (e *Endpoint) startExtended(o *operation) error {
	slot, err := e.domain.pool.takeSlot()
	if err != nil {
		return err
	}
	r, kind, body := request{op: o, slot: slot, programs: true}, extended.Eager, slot[extended.HeaderSize:]
	var send verbs.SendRequest
	switch {
	case len(o.Buffer) > extended.MaxEager:
		if o.lease, err = e.domain.pool.lease(o.Buffer, RemoteRead); err != nil {
			e.domain.pool.putSlot(slot)
			return err
		}
		r.op, kind = nil, extended.Offer
		body, _ = o.lease.Remote().AppendBinary(body[:0])
	case len(o.Buffer) >= copyBelow && o.region != nil:
		e.gather[0] = o.Buffer
		body, send.More = nil, e.gather[:]
	default:
		body = body[:copy(body, o.Buffer)]
	}
	send.Buffer = slot[:extended.HeaderSize+len(body)]
	err = e.postWithHeader(kind, r, &send)
	e.gather[0] = nil
	if err == nil && kind == extended.Offer {
		o.started = true
		e.offered.Push(o)
	}
	return err
}

// transmitted handles the completion of the oldest request.
func (e *Endpoint) transmitted(c *verbs.Completion) {
	r := e.requests.Pop()
	if r.programs {
		e.started--
	}
	var err error
	if c.Err != nil {
		err = e.failed(c)
	} else if r.reports && r.fetched != e.flow.confirmed {
		e.flow.confirmed = r.fetched
		e.changed.Raise()
	}
	switch o := r.op; {
	case o == nil:
		e.completeBundled(r.bundled, err)
	case o.Op == OpRecv:
		e.fetchDone(o, err)
	default:
		if err == nil && o.Op >= OpFetchAdd {
			o.found = binary.NativeEndian.Uint64(r.slot)
		}
		e.complete(o, err)
	}
	e.domain.pool.putSlot(r.slot)
}
