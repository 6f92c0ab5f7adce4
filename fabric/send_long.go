package fabric

import (
	"fmt"

	"github.com/weft-rdma/weft/internal/base/interval"
	"github.com/weft-rdma/weft/internal/wire/extended"
	"github.com/weft-rdma/weft/verbs"
)

// A long message is announced, and stays in its buffers until its receiver has a place
// for it. The receiver then pulls it, and gets it in chunks between other records,
// so either end can stop at any time. Where that saves a copy, it reads it instead.

// announce starts the rendezvous of a long message.
func (c *conn) announce(o *operation) bool {
	if !c.hasTicket() || !c.reserveMessage(extended.AnnouncementSize+len(o.parts)*verbs.RemoteSize) {
		return false
	}
	o.copied = extended.Announcement{Length: uint32(o.length), Delivered: o.flags&Delivered != 0}.Append(o.copied[:0])
	if o.isExposed = c.expose(o); !o.isExposed {
		o.copied = o.copied[:extended.AnnouncementSize]
	}
	r := o.record(extended.Rendezvous, len(o.copied))
	r.HasTicket, r.Ticket, o.isAnnounced = true, c.issueTicket(o), true
	c.appendMessage(&r)
	c.frame.buffer = append(c.frame.buffer, o.copied...)
	return true
}

// expose adds to o's announcement where the peer may read it, and reports whether it may read all.
func (c *conn) expose(o *operation) bool {
	for i := range o.parts {
		p := &o.parts[i]
		remote := Remote{Addr: interval.Address(p.buffer), Len: uint64(len(p.buffer))}
		switch {
		case c.flow.IsSlotted():
			var err error
			if remote.Key, p.exposure, err = c.qp.Expose(p.buffer); err != nil {
				return false
			}
		// A region's own key opens all of it, so only this user's processes are told that.
		case c.device.Limits.HostOnly && !o.revocable && p.region != nil && p.region.access&RemoteRead != 0:
			remote.Key = p.region.remote.Key
		default:
			return false
		}
		o.copied, _ = remote.AppendBinary(o.copied)
	}
	return true
}

// takePull starts a message's chunks anew.
func (c *conn) takePull(r *extended.Record) error {
	o, err := c.answers.ticketed(r)
	switch {
	case o == nil:
		return err
	case !o.isAnnounced || int64(r.Data) > int64(o.length):
		return fmt.Errorf("it asks for %d bytes of a message of %d that were not offered", r.Data, o.length)
	case !o.isPulled:
		c.answers.pulled.Push(o)
	}
	o.isPulled, o.offset, o.n = true, 0, int(r.Data)
	c.schedule()
	return nil
}

func (c *conn) sendChunks() {
	for pulled := &c.answers.pulled; pulled.Len() > 0; {
		o := *pulled.At(0)
		if o.offset == o.n {
			pulled.Pop().isPulled = false
			continue
		}
		if c.framed >= maxInFlight || !c.reserve(inPlace) {
			return
		}
		r := extended.Record{Kind: extended.Chunk, HasTicket: true, Ticket: o.ticket, HasData: true, Data: uint32(o.offset)}
		r.Length = min(o.n-o.offset, c.space()+chunkSlack)
		c.frame.buffer = r.Append(c.frame.buffer)
		c.appendBody(o, o.offset, r.Length)
		o.offset += r.Length
	}
}

// chunkSlack is the tag that a chunk's record lacks, so that it fills its frame to the byte.
const chunkSlack = 8
