package roce

import (
	"github.com/weft-rdma/weft/internal/base/clock"
	"github.com/weft-rdma/weft/internal/device/soft"
	"github.com/weft-rdma/weft/internal/driver"
	"github.com/weft-rdma/weft/internal/wire/ib"
)

func (q *queuePair) Inject(request *driver.SendRequest) (outcome driver.Injection) {
	q.Lock()
	if q.device.instrumented || q.device.virtual { // only those links need the time to send
		q.now = clock.Now()
	}
	switch {
	case !q.MayInject() || q.queued || len(request.Buffer) > q.mtu:
	case q.Type == driver.RC:
		outcome = q.injectReliable(request)
	case q.Type == driver.UD:
		outcome = q.injectDatagram(request)
	}
	q.Unlock()
	return outcome
}

// injectReliable sends first, and keeps its books while the packet is on its way.
func (q *queuePair) injectReliable(request *driver.SendRequest) driver.Injection {
	r := &q.requester
	room := r.limit() - int(r.next-r.unacked)
	if r.paused || r.resumeAt != 0 || r.next != r.posted || r.cursor != q.Sends.Len() || r.asked > r.unacked || room <= 0 {
		return driver.Declined
	}
	h := ib.Header{Opcode: ib.SendOnly, DestQP: q.Attributes.RemoteQP, PSN: ib.PSN(r.next), AckRequest: q.asks(request.Flags, true, room)}
	q.out.send(&q.flow, &h, request.Buffer)
	q.transmit()
	q.now = clock.Now()
	s, _ := q.Enqueue(request) // there is room, and it is inline
	r.number(s, q.mtu)
	q.sent(s, 1, h.AckRequest)
	r.cursor++
	return driver.Posted
}

func (q *queuePair) injectDatagram(request *driver.SendRequest) driver.Injection {
	if q.bursting || q.Sends.Len() > 0 {
		return driver.Declined
	}
	r := &q.requester
	h := ib.Header{Opcode: ib.SendOnly.In(ib.UD), DestQP: request.DestQP, PSN: ib.PSN(r.next), SourceQP: q.Num, QKey: request.QKey}
	if request.Flags&driver.WithImmediate != 0 {
		h.Opcode, h.Immediate = ib.SendOnlyImmediate.In(ib.UD), request.Immediate
	}
	q.aim(request.To.(*soft.AddressHandle), request.DestQP)
	q.out.send(&q.flow, &h, request.Buffer)
	q.transmit()
	r.next++
	r.posted, q.bursting = r.next, true
	return driver.Finished
}

func (p *packet) origin() driver.Origin {
	return driver.Origin{Addr: p.route.Src.Addr(), QueuePair: p.SourceQP, Immediate: p.Immediate, HasImmediate: p.traits.Has(ib.HasImmediate)}
}
