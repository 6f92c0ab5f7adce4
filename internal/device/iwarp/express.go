package iwarp

import (
	"github.com/weft-rdma/weft/internal/driver"
	"github.com/weft-rdma/weft/internal/wire/ddp"
	"github.com/weft-rdma/weft/internal/wire/mpa"
)

const sendStart = mpa.LengthSize + ddp.UntaggedSize

func (c *channel) Inject(request *driver.SendRequest) driver.Injection {
	s, n := &c.out, len(request.Buffer)
	if c.quiet || s.broken != nil || s.built != s.written || s.offset > 0 || ddp.UntaggedSize+n > s.maxULPDU {
		return driver.Declined
	}
	start := c.begin(&ddp.Header{Opcode: ddp.Send, Last: true}, n)
	s.staging = append(s.staging, request.Buffer...)
	s.finish(start)
	if c.write(); s.built == s.written {
		s.owed = s.built
		return driver.Finished
	}
	r, _ := c.Enqueue(request) // there is room, and it is inline
	r.Started, r.End = true, s.built
	c.Cursor++
	c.Transmit()
	return driver.Posted
}

// lend offers the FPDU that b starts with, if that is a whole send, and returns how many bytes were taken.
func (c *channel) lend(b []byte) int {
	r, h := &c.in, &c.in.header
	if len(b) < sendStart || r.received > 0 || r.immediate.Flags != 0 || r.awaited != 0 || !c.heard || c.out.framer.CRC {
		return 0
	}
	size := int(b[0])<<8 | int(b[1])
	end := mpa.LengthSize + size
	whole := end + mpa.TrailerSize(size)
	if end < sendStart || len(b) < whole || h.Parse(b[mpa.LengthSize:sendStart]) != ddp.None ||
		h.Opcode != ddp.Send || !h.Last || h.Offset != 0 || h.MSN != r.msn[ddp.SendQueue]+1 || !c.Lend(b[sendStart:end]) {
		return 0
	}
	r.msn[ddp.SendQueue]++
	r.bulk = false
	c.Count.PacketsReceived++
	return whole
}
