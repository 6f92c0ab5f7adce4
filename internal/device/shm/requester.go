package shm

import (
	"encoding/binary"
	"errors"

	"github.com/weft-rdma/weft/internal/device/soft"
	"github.com/weft-rdma/weft/internal/driver"
)

// turnBytes is about how much a queue pair copies before the others get their turn.
const turnBytes = 1 << 20

var native = binary.NativeEndian

func (c *channel) Transmit() {
	p := &c.pipe
	if c.denied != c.Attributes.Deny {
		c.denied = c.Attributes.Deny
		p.own.denies.Store(uint32(c.denied))
	}
	for budget := turnBytes; ; {
		s := c.Next()
		if s == nil {
			break
		}
		if budget <= 0 {
			c.Schedule()
			break
		}
		if c.Faults.Cuts() {
			c.ending = endedByFault
			c.lose(errCut)
			return
		}
		n, ok := c.advance(s)
		if !ok { // confirm schedules the next turn
			break
		}
		if budget -= n + recordSize; n >= maxChunk/2 {
			p.publish()
		}
	}
	if p.publish(); !p.closed {
		c.Retire()
	}
}

func (c *channel) Put(request *driver.SendRequest) bool {
	p := &c.pipe
	if request.Length > maxChunk/2 || p.remote.gone || p.peer.ending.Load() != 0 {
		return false
	}
	payload, ok := p.put(requests, &record{kind: kindSend, size: uint32(request.Length), length: uint32(request.Length)})
	if !ok {
		return false
	}
	rest := payload[len(request.Buffer):]
	for _, buffer := range request.More {
		rest = rest[copy(rest, buffer):]
	}
	head := min(len(request.Buffer), 64-recordSize) // which may share the cache line that the reader polls
	copy(payload[head:], request.Buffer[head:])
	copy(payload, request.Buffer[:head])
	p.out[requests].publish()
	if p.ring(); request.Flags&driver.Control == 0 {
		c.owed = p.out[requests].position
	}
	return true
}

// advance does the next part of s, and returns how many bytes that was, or false if it must wait.
func (c *channel) advance(s *soft.Send) (int, bool) {
	if m := c.mappingFor(s); m != nil {
		// Copying in place must not overtake what is in the ring. Only for a long copy is it worth waiting.
		if c.Retire(); c.pipe.closed {
			return 0, false
		}
		if c.Cursor == 0 {
			if n, ok := c.readDirectly(s, m); ok {
				return n, true
			}
		} else if s.Len >= maxChunk {
			return 0, false
		}
	}
	r := record{kind: recordKinds[s.Op], flags: recordFlags(s), length: uint32(s.Len), key: s.Key, immediate: s.Immediate, address: s.Address}
	// A send to a slot is never refused, and the peer reads the ring however this end leaves.
	certain := s.Op == driver.OpSend && c.HasSlots()
	switch s.Op {
	case driver.OpWrite:
		if from := c.pullFor(s); from.size > 0 {
			return 0, c.putPull(s, &r, from)
		}
		fallthrough
	case driver.OpSend:
		r.start, r.size = uint32(c.sent), uint32(c.Faults.Shorten(min(s.Len-c.sent, maxChunk)))
		if r.last() && !certain {
			r.flags |= flagAwaited
		}
	case driver.OpCompareSwap, driver.OpFetchAdd:
		r.size = 16
	}
	payload, ok := c.pipe.put(requests, &r)
	if !ok {
		return 0, false
	}
	s.Started = true
	if driver.Fetches(s.Op) {
		if c.Fetching++; s.Op != driver.OpRead {
			native.PutUint64(payload, s.Value)
			native.PutUint64(payload[8:], s.Compare)
		}
	} else {
		s.Gather(payload, c.sent)
		if c.sent += len(payload); c.sent < s.Len {
			return len(payload), true
		}
		if s.Done = certain && !c.pipe.remote.gone && c.pipe.peer.ending.Load() == 0; s.Done && s.Flags&driver.Control == 0 {
			c.owed = c.pipe.out[requests].position
		}
	}
	c.taken(s)
	return len(payload), true
}

// taken moves the cursor past s.
func (c *channel) taken(s *soft.Send) {
	s.End, c.sent = int64(c.pipe.out[requests].position), 0
	c.Cursor++
}

var recordKinds = [...]kind{
	driver.OpSend: kindSend, driver.OpWrite: kindWrite, driver.OpRead: kindRead,
	driver.OpCompareSwap: kindCompareSwap, driver.OpFetchAdd: kindFetchAdd,
}

func recordFlags(s *soft.Send) (flags uint8) {
	if s.Flags&driver.WithImmediate != 0 {
		flags |= flagImmediate
	}
	if s.Flags&driver.WithInvalidate != 0 {
		flags |= flagInvalidate
	}
	if s.Flags&driver.Solicited != 0 {
		flags |= flagSolicited
	}
	return flags
}

// confirm completes the sends and writes that the peer has consumed.
func (c *channel) confirm() {
	consumed := int64(c.pipe.out[requests].consumed)
	for i := range c.Cursor {
		s := c.Sends.At(i)
		if s.Done {
			continue
		}
		if driver.Fetches(s.Op) || s.End-consumed > 0 {
			break
		}
		s.Done = true
	}
	if c.Cursor < c.Sends.Len() {
		c.Schedule()
	}
	c.Retire()
}

// takeResponses handles the answers to reads and atomics, and reports whether there were any.
func (c *channel) takeResponses() (worked bool) {
	p := &c.pipe
	var r record
	for end := p.turnEnd(responses); ; worked = true {
		payload, ok := p.peek(responses, end, &r)
		if !ok {
			break
		}
		if r.kind == kindRegion {
			c.adopt(&r, payload)
		} else if c.takeAnswer(&r, payload); p.closed {
			return true
		}
		if p.consume(responses, &r); r.size >= maxChunk/2 {
			p.publish()
		}
	}
	if worked && !p.closed {
		c.confirm()
	}
	return worked
}

var errUnasked = errors.New("an answer does not suit the oldest read or atomic")

func (c *channel) takeAnswer(r *record, payload []byte) {
	// The peer works in order, so all before the oldest read or atomic is done.
	i := 0
	for ; i < c.Cursor && (c.Sends.At(i).Done || !driver.Fetches(c.Sends.At(i).Op)); i++ {
		c.Sends.At(i).Done = true
	}
	if i == c.Cursor {
		c.pipe.corrupt(errUnasked)
		return
	}
	s := c.Sends.At(i)
	if (r.kind != kindData || s.Op != driver.OpRead) && (r.kind != kindOriginal || s.Op == driver.OpRead) || len(payload) > s.Len-c.fetched {
		c.pipe.corrupt(errUnasked)
		return
	}
	if s.Err = c.Usable(&s.Buffers); s.Err != nil {
		c.Retire()
		return
	}
	s.Scatter(payload, c.fetched)
	if c.fetched += len(payload); c.fetched == s.Len {
		c.fetched = 0
		c.Fetched(s)
	}
}
