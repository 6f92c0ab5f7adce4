package shm

import "github.com/weft-rdma/weft/internal/driver"

// Inject finishes at once, since the peer reads what is in the ring however this end leaves.
func (c *channel) Inject(request *driver.SendRequest) driver.Injection {
	p, n := c.pipe, uint32(len(request.Buffer))
	if p.orphaned || p.peer.ending.Load() != 0 || n > maxChunk {
		return driver.Declined
	}
	payload, ok := p.put(requests, &record{kind: kindSend, flags: flagUnhurried, size: n, length: n})
	if !ok {
		return driver.Declined
	}
	copy(payload, request.Buffer)
	p.out[requests].publish()
	p.ringBell()
	p.warmUp()
	return driver.Finished
}

// lendNext offers the next request, if that was injected, and reports whether it
// was taken. The peer is told at the next scan, or before the pipe cools.
func (c *channel) lendNext() bool {
	p := c.pipe
	if !p.in[requests].ready() || !c.Lends() || c.received != 0 || c.starvedAt != 0 {
		return false
	}
	var r record
	payload, err := p.in[requests].peek(&r)
	if err != nil || r.kind != kindSend || r.flags != flagUnhurried || r.size != r.length || r.start != 0 || !c.Lend(payload) {
		return false
	}
	p.consume(requests, &r)
	return true
}
