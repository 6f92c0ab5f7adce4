package ibv

import (
	"math/bits"

	"github.com/weft-rdma/weft/internal/base/interval"
	"github.com/weft-rdma/weft/internal/base/ring"
	"github.com/weft-rdma/weft/internal/device/ibv/rdma"
	"github.com/weft-rdma/weft/internal/device/soft"
	"github.com/weft-rdma/weft/internal/driver"
)

// isReceive is the bit of a request's ID that says so. The bits below count sends.
const isReceive = 1 << 31

// A role says what an entry of the send queue is to the program.
type role uint8

const (
	whole role = iota // a request, or the last part of one
	part              // an earlier part of a read with more buffers than the adapter takes
	probe             // nothing
)

// A send is an entry of the send queue. The adapter signals each, so that its own
// queue never fills with requests that the program left unsignaled.
type send struct {
	wr     rdma.SendWR
	sges   []rdma.SGE // these two are kept for the slot's next use
	copied []byte

	id     uint64
	length int
	key    uint32
	op     driver.Op
	flags  driver.Flags
	role   role
	alone  bool // see goesAlone
	done   bool
	err    error

	handle      *addressHandle
	window      *window
	bound, sink *region
}

type sendQueue struct {
	sends    ring.Queue[send]
	oldest   uint32 // the number of the first of those
	started  int    // how many of them the adapter has been given
	flying   int    // and has not given back
	room     int    // the most that may be started
	requests int    // how many are the program's
	partErr  error  // of the read whose parts are being retired

	inline     int     // what the adapter takes inline
	bounce     *region // room for what it does not, in one slot for each started request
	nextBounce int
}

func (q *queuePair) makeRoomForInline(granted int) (err error) {
	if q.inline = granted; granted < q.config.MaxInline && q.bounce == nil {
		q.bounce, err = q.domain.newRegion(make([]byte, q.room*q.config.MaxInline), 0)
	}
	return err
}

func (q *queuePair) PostSend(r driver.SendRequest, more bool) error {
	q.device.Lock()
	defer q.device.Unlock()
	err := q.admit(&r)
	if err == nil {
		err = q.queue(&r)
	}
	if err == nil {
		q.requests++
	}
	if q.state == driver.StateError {
		q.flushSends()
	} else if err != nil || !more {
		q.transmit()
	}
	return err
}

// Push has nothing to do: each list goes to the adapter as it is posted.
func (q *queuePair) Push() {}

func (q *queuePair) admit(r *driver.SendRequest) error {
	switch {
	case q.closed || q.device.Closed:
		return q.check("queue pair")
	case q.state < driver.StateReadyToSend:
		return soft.NotReadyToSend(q.state)
	case q.requests >= q.config.SendDepth:
		return driver.ErrQueueFull
	case q.config.Type == driver.UD:
		return r.To.(*addressHandle).admit(q, r)
	case driver.Fetches(r.Op) && q.attributes.MaxReads == driver.None:
		return soft.ErrNoReads
	}
	return nil
}

// queue adds the entries of a request.
func (q *queuePair) queue(r *driver.SendRequest) error {
	switch {
	case r.Op == driver.OpBind:
		return q.queueBind(r)
	case r.Op == driver.OpInvalidate:
		q.newSend(r)
		return nil
	case r.Flags&driver.Inline != 0:
		s := q.newSend(r)
		s.copied = append(s.copied, r.Buffer...)
		for _, buffer := range r.More {
			s.copied = append(s.copied, buffer...)
		}
		return nil
	case r.Op == driver.OpRead && q.device.iwarp:
		return q.queueSinks(r)
	}
	var rights driver.Access
	if driver.Fetches(r.Op) {
		rights = driver.LocalWrite
	}
	sges, err := q.domain.list(r.Buffer, r.More, rights)
	if err != nil {
		return err
	}
	// Some adapters take fewer buffers for a read than for the rest.
	for most := max(1, int(q.device.limits.MaxReadSGE)); r.Op == driver.OpRead && len(sges) > most; sges = sges[1:] {
		q.newPart(r, sges[0]).role = part
	}
	s := q.newSend(r)
	s.sges = append(s.sges, sges...)
	return nil
}

// newPart adds a read of the next bytes of r.
func (q *queuePair) newPart(r *driver.SendRequest, into rdma.SGE) *send {
	s := q.newSend(r)
	s.sges = append(s.sges, into)
	r.Address += uint64(into.Length)
	return s
}

// queueSinks adds a read on iWARP, which has exactly one buffer on the wire (RFC 5040, 4.4).
func (q *queuePair) queueSinks(r *driver.SendRequest) (err error) {
	m := q.domain
	var buffers [maxBuffers][]byte
	var sinks [maxBuffers]*region
	n := 0
	buffers[0] = r.Buffer
	for _, buffer := range buffers[:1+copy(buffers[1:], r.More)] {
		if len(buffer) > 0 {
			if sinks[n], err = m.find(buffer, driver.LocalWrite); err != nil {
				return err
			}
			buffers[n], n = buffer, n+1
		}
	}
	if n == 0 {
		if err := m.openVoid(); err != nil {
			return err
		}
		buffers[0], sinks[0], n = m.void.buffer[:0], m.void, 1
	}
	for _, sink := range sinks[:n] {
		if err := sink.openSink(); err != nil {
			return err
		}
	}
	for i, sink := range sinks[:n] {
		s := q.newPart(r, rdma.SGE{Addr: interval.Address(buffers[i]), Length: uint32(len(buffers[i])), LKey: sink.sink.LKey})
		if s.sink = sink; i < n-1 {
			s.role = part
		}
		sink.reads++
	}
	return nil
}

var opcodes = [...]int32{
	driver.OpSend: rdma.OpSend, driver.OpWrite: rdma.OpWrite, driver.OpRead: rdma.OpRead, driver.OpCompareSwap: rdma.OpCompareSwap,
	driver.OpFetchAdd: rdma.OpFetchAdd, driver.OpBind: rdma.OpBind, driver.OpInvalidate: rdma.OpInvalidate,
}

// newSend adds an entry with all of r but its buffers.
func (q *queuePair) newSend(r *driver.SendRequest) *send {
	number := (q.oldest + uint32(q.sends.Len())) &^ isReceive
	s := q.sends.Next()
	*s = send{sges: s.sges[:0], copied: s.copied[:0], id: r.ID, length: r.Length, key: r.Key, op: r.Op, flags: r.Flags}
	w := &s.wr
	w.ID, w.Opcode, w.Flags = q.serial|uint64(number), opcodes[r.Op], rdma.Signaled
	if s.alone = q.device.iwarp && goesAlone(r); !s.alone && r.Flags&driver.Fence != 0 && q.config.Type == driver.RC {
		w.Flags |= rdma.Fence
	}
	if r.Flags&driver.Solicited != 0 {
		w.Flags |= rdma.Solicited
	}
	switch {
	case r.Flags&driver.WithImmediate != 0:
		w.Opcode, w.Immediate = [...]int32{driver.OpSend: rdma.OpSendImmediate, driver.OpWrite: rdma.OpWriteImmediate}[r.Op], bits.ReverseBytes32(r.Immediate)
	case r.Flags&driver.WithInvalidate != 0:
		w.Opcode, w.Immediate = rdma.OpSendInvalidate, r.Key
	case r.Op == driver.OpInvalidate:
		w.Immediate = r.Key
	}
	switch {
	case q.config.Type == driver.UD:
		s.handle = r.To.(*addressHandle)
		s.handle.sends++
		qkey := r.QKey
		if qkey>>31 != 0 {
			qkey = q.attributes.QKey
		}
		w.SetDestination(s.handle.ah, r.DestQP, qkey)
	case r.Op == driver.OpCompareSwap:
		w.SetAtomic(r.Address, r.Key, r.Compare, r.Value)
	case r.Op == driver.OpFetchAdd:
		w.SetAtomic(r.Address, r.Key, r.Value, 0)
	default:
		w.SetRemote(r.Address, r.Key)
	}
	return s
}

// sendProbe sends an empty write, which the peer's adapter answers by itself.
func (q *queuePair) sendProbe() {
	q.newSend(&driver.SendRequest{Op: driver.OpWrite, Key: 1}).role = probe // some iWARP adapters take key 0 for their own
	q.transmit()
}
