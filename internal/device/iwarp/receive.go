package iwarp

import (
	"github.com/weft-rdma/weft/internal/device/reliable"
	"github.com/weft-rdma/weft/internal/device/soft"
	"github.com/weft-rdma/weft/internal/driver"
	"github.com/weft-rdma/weft/internal/wire/ddp"
	"github.com/weft-rdma/weft/internal/wire/mpa"
)

// The methods here that return a bool return false if the segment cannot be
// taken: because it has ended the connection, or because it needs a receive.

// checkSequence checks the place of an untagged segment in its queue (RFC 5041, 7.1).
func (c *channel) checkSequence(raw []byte) bool {
	r, h := &c.in, &c.in.header
	if h.Opcode.Tagged() || h.Opcode == ddp.Terminate {
		return true
	}
	queue, offset := h.Opcode.Queue(), 0
	if queue == ddp.SendQueue {
		offset = r.received
	}
	switch {
	case h.MSN != r.msn[queue]+1:
		c.reject(raw, ddp.InvalidMSN, "message %d came where %d was due", h.MSN, r.msn[queue]+1)
	case h.Offset != uint64(offset):
		c.reject(raw, ddp.InvalidOffset, "a segment at byte %d of its message came where %d was due", h.Offset, offset)
	}
	return !c.over
}

// openPayload checks a segment that carries n bytes for the program's memory.
func (c *channel) openPayload(raw []byte, n int) bool {
	r, h := &c.in, &c.in.header
	switch {
	case h.Opcode == ddp.Write:
		if r.farewell = n == 0 && h.Key == ddp.FarewellKey; n > 0 { // an empty one needs no key, and may be the ready-to-receive
			if _, err := c.Reach(h.Key, h.Offset, n, driver.RemoteWrite); err != nil {
				c.refuseAccess(err)
			}
		}
	case h.Opcode == ddp.ReadResponse:
		c.checkAnswer(raw, n)
	case r.awaited == mpa.ReadySend && n == 0 && h.Last:
		r.awaited = 0
		r.msn[ddp.SendQueue]++
		return true
	default:
		recv, err := c.RoomFor(r.received+n, h.Last)
		if err != nil {
			c.refuseSend(err)
		}
		if recv == nil {
			return false
		}
	}
	if c.over {
		return false
	}
	r.awaited, r.left, r.bulk = 0, n, n >= bulkSize && !c.out.framer.CRC
	if n == 0 {
		c.placed(0)
	}
	return !c.over
}

// oldestFetch returns the read or atomic whose answer is due, or nil.
func (c *channel) oldestFetch() *soft.Send {
	for i := range c.Cursor {
		if s := c.Sends.At(i); driver.Fetches(s.Op) && !s.Done {
			return s
		}
	}
	return nil
}

func (c *channel) checkAnswer(raw []byte, n int) {
	r, h := &c.in, &c.in.header
	length := 0
	if !r.ownRead {
		s := c.oldestFetch()
		if s == nil || s.Op != driver.OpRead {
			c.reject(raw, ddp.UnexpectedOpcode, "it answered a read that was not asked")
			return
		}
		length = s.Len
	}
	switch end := r.fetched + n; {
	case n > 0 && h.Key != sinkKey:
		c.reject(raw, ddp.TaggedInvalidKey, "it answered a read with the wrong key")
	case n > 0 && h.Offset != uint64(r.fetched) || end > length || h.Last && end != length:
		c.reject(raw, ddp.TaggedOutOfBounds, "it answered a read of %d bytes with %d at %d", length, n, h.Offset)
	}
}

// place returns where the next bytes of the segment under way go, or nil if it
// has ended the connection. Memory can be closed between any two calls.
func (c *channel) place() []byte {
	r, h := &c.in, &c.in.header
	var memory []byte
	var err error
	switch h.Opcode {
	case ddp.Write:
		if memory, err = c.Reach(h.Key, h.Offset, r.left, driver.RemoteWrite); err != nil {
			c.refuseAccess(err)
		}
	case ddp.ReadResponse:
		s := c.oldestFetch()
		if s.Err = c.Usable(&s.Buffers); s.Err != nil {
			c.failRevoked(s.Err)
			return nil
		}
		memory = s.From(r.fetched)
	default:
		recv, err := c.RoomFor(r.received+r.left, h.Last)
		if err != nil {
			c.refuseSend(err)
			return nil
		}
		memory = recv.From(r.received)
	}
	return memory[:min(len(memory), r.left)]
}

// placed notes that n bytes are in their place, and ends the message if they were its last.
func (c *channel) placed(n int) {
	r, h := &c.in, &c.in.header
	r.left -= n
	switch ends := h.Last && r.left == 0; {
	case h.Opcode == ddp.Write:
		h.Offset += uint64(n)
		if r.writing += n; ends {
			r.written, r.writing = r.writing, 0
		}
	case h.Opcode != ddp.ReadResponse:
		if r.received += n; ends {
			c.deliver()
		}
	case !ends:
		r.fetched += n
	case r.ownRead:
		r.ownRead = false
		c.Fetching--
		c.Schedule()
	default:
		r.fetched = 0
		c.Fetched(c.oldestFetch())
	}
}

// deliver completes the receive of a send.
func (c *channel) deliver() {
	r, h := &c.in, &c.in.header
	done := r.immediate
	done.Op, done.Len = driver.OpRecv, r.received
	if h.Opcode >= ddp.SendSolicited {
		done.Flags |= driver.Solicited
	}
	if h.Opcode == ddp.SendInvalidate || h.Opcode == ddp.SendSolicitedInvalidate {
		if err := c.InvalidateForPeer(h.Key); err != nil {
			c.FailRecv(err)
			c.refuse(ddp.CannotInvalidate, err)
			return
		}
		done.Flags, done.Immediate = done.Flags&driver.Solicited|driver.WithInvalidate, h.Key
	}
	r.received, r.immediate = 0, driver.Completion{}
	r.msn[ddp.SendQueue]++
	c.CompleteRecv(&done)
}

// handleControl handles a message that is only a body.
func (c *channel) handleControl(raw, body []byte) bool {
	r, h := &c.in, &c.in.header
	switch size := h.Opcode.BodySize(); {
	case h.Opcode == ddp.Terminate:
		c.terminated(body)
	case len(body) != size || !h.Last:
		c.reject(raw, ddp.StreamFailure, "a message that must be one segment of %d bytes has %d", size, len(body))
	case h.Opcode == ddp.ReadRequest:
		c.takeRead(&answer{Read: ddp.ParseRead(body), msn: h.MSN})
	case h.Opcode == ddp.AtomicRequest:
		c.takeAtomic(raw, ddp.ParseAtomic(body))
	case h.Opcode == ddp.AtomicResponse:
		c.takeOriginal(raw, body)
	case !c.takeImmediate(raw, body):
		return false
	}
	if !c.over {
		r.awaited = 0
		r.msn[h.Opcode.Queue()]++
	}
	return !c.over
}

// mayAnswer returns an error if the peer has too many reads and atomics under way.
// The limit is the device's, so that a peer that did not negotiate is safe.
func (c *channel) mayAnswer() error {
	if c.out.answers.Len() >= reliable.MaxReads || c.Attributes.MaxInboundReads == driver.None && c.in.awaited != mpa.ReadyRead {
		return c.TooManyReads()
	}
	return nil
}

func (c *channel) takeRead(a *answer) {
	err := c.mayAnswer()
	if err == nil {
		_, err = c.source(a)
	}
	if err != nil {
		c.refuseRead(a, err)
		return
	}
	c.out.answers.Push(*a)
	c.Schedule()
}

func (c *channel) takeAtomic(raw []byte, request ddp.Atomic) {
	if request.Operation != ddp.FetchAdd && request.Operation != ddp.CompareSwap {
		c.reject(raw, ddp.UnexpectedOpcode, "it asked for the unknown atomic %d", request.Operation)
		return
	}
	a, err := answer{atomic: true, id: request.ID}, c.mayAnswer()
	if err == nil {
		a.original, err = c.Atomic(request.Key, request.Offset, soft.Change{
			Swaps: request.Operation == ddp.CompareSwap, Value: request.Value, Mask: request.Mask,
			Compare: request.Compare, CompareMask: request.CompareMask,
		})
	}
	if err != nil {
		c.refuseAccess(err)
		return
	}
	c.out.answers.Push(a)
	c.Schedule()
}

func (c *channel) takeOriginal(raw, body []byte) {
	id, original := ddp.ParseOriginal(body)
	s := c.oldestFetch()
	if s == nil || s.Op == driver.OpRead || uint32(s.First) != id {
		c.reject(raw, ddp.UnexpectedOpcode, "it answered an atomic that was not asked")
		return
	}
	if s.Err = c.Usable(&s.Buffers); s.Err != nil {
		c.failRevoked(s.Err)
		return
	}
	s.StoreOriginal(original)
	c.Fetched(s)
}

func (c *channel) takeImmediate(raw, body []byte) bool {
	value, length := ddp.ParseImmediate(body)
	done := driver.Completion{Op: driver.OpRecvWrite, Flags: driver.WithImmediate, Immediate: value}
	if c.in.received > 0 || c.weft && length != ddp.OfNextSend && int64(length) != int64(c.in.written) {
		c.reject(raw, ddp.StreamFailure, "immediate data came inside a send, or not after the write that it tells of")
		return false
	}
	if c.weft && length == ddp.OfNextSend {
		c.in.immediate = done
		return true
	}
	if c.Receiving() == nil {
		c.Count.DropNoReceive++
		return false
	}
	if c.weft {
		done.Len = int(length)
	}
	if c.in.header.Opcode == ddp.ImmediateSolicited {
		done.Flags |= driver.Solicited
	}
	c.CompleteRecv(&done)
	return true
}
