package fabric

import (
	"math/bits"
	"sync"

	"github.com/weft-rdma/weft/internal/fabric/match"
	"github.com/weft-rdma/weft/internal/wire/extended"
)

type key = match.Key[Addr]

// An arrival is all about a message but its bytes.
type arrival struct {
	key
	conn      *conn
	length    int // of the program's message, or of the write that a Notice tells of
	data      uint32
	ticket    uint32
	kind      extended.Kind
	hasData   bool
	hasTicket bool
}

// A message is an arrival that cannot be delivered in one step: it waits for a receive, or for its bytes.
type message struct {
	arrival
	entry match.Entry[Addr, *message]
	body  []byte     // its bytes, if it is buffered
	op    *operation // the receive that it has met
	cost  int        // what it counts for while it is held
	held  bool       // it waits in its matcher, or is claimed
	rendezvous
}

// Messages are kept for their next use by the size of their bodies, which doubles from minBody to extended.MaxEager.
const minBody = 128

var messages [12]sync.Pool

func bodyClass(size int) int { return bits.Len(uint(max(size-1, 0) / minBody)) }

// newMessage returns a message with an empty body, which has room for size bytes.
func newMessage(a *arrival, size int) *message {
	var m *message
	if class := bodyClass(size); class < len(messages) {
		m, _ = messages[class].Get().(*message)
		size = minBody << class
	}
	if m == nil {
		m = &message{body: make([]byte, 0, size)}
		m.entry.Value = m
	}
	m.arrival, m.entry.Key = *a, a.key
	return m
}

// release frees m, unless it is held or still arriving.
func (m *message) release() {
	if m.held || m.isArriving {
		return
	}
	if class := bodyClass(cap(m.body)); class < len(messages) && cap(m.body) == minBody<<class {
		m.conn, m.op, m.body, m.rendezvous = nil, nil, m.body[:0], rendezvous{}
		messages[class].Put(m)
	}
}

// destination returns where the bytes at offset go, as far as that is one buffer, or nil.
func (m *message) destination(offset int) []byte {
	if m.isBuffered {
		return m.body[min(offset, len(m.body)):]
	}
	return m.op.from(offset)
}

func (m *message) store(piece []byte, offset int) {
	if m.isBuffered {
		copy(m.destination(offset), piece)
	} else {
		m.op.scatter(piece, offset)
	}
}
