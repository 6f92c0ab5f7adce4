package sdp

import (
	"io"
	"net"
	"os"

	"github.com/weft-rdma/weft/internal/base/ring"
	wire "github.com/weft-rdma/weft/internal/wire/sdp"
)

const (
	// sendLimit is about the most memory that waits to be sent, or for the peer to confirm it.
	sendLimit = 1 << 20
	// blockSize is about the most that is added to it at once.
	blockSize = 64 << 10
)

// outbound is the sending half of a connection. Writes fill blocks, which are
// cut into messages only as credits come, so small writes that must wait leave together.
type outbound struct {
	size    int // of the peer's buffers
	blocks  ring.Queue[*buffer]
	cursor  int // the blocks before this one are posted in whole
	held    int // the size of all blocks
	backlog int // bytes that are not posted yet
	spare   []*buffer

	busy   bool // a write has the turn
	writer wait // that one
	queued wait // the others
}

func (o *outbound) payloadSize() int { return o.size - wire.HeaderSize }

// tail returns the last block if it has room, or nil.
func (o *outbound) tail() *buffer {
	if n := o.blocks.Len(); n > 0 && len((*o.blocks.At(n - 1)).room()) > 0 {
		return *o.blocks.At(n - 1)
	}
	return nil
}

func (o *outbound) add(b *buffer) {
	o.blocks.Push(b)
	o.held += len(b.bytes)
	o.backlog += b.to
}

// next returns the payload of the next message, of which there must be one, and its block.
func (o *outbound) next() ([]byte, *buffer) {
	for len((*o.blocks.At(o.cursor)).data()) == 0 {
		o.cursor++
	}
	b := *o.blocks.At(o.cursor)
	payload := b.data()[:min(len(b.data()), o.payloadSize())]
	b.from, b.sends, o.backlog = b.from+len(payload), b.sends+1, o.backlog-len(payload)
	return payload, b
}

// sent notes that a message from b, the oldest block, has arrived.
func (o *outbound) sent(b *buffer) {
	if b.sends--; b.sends > 0 || b.from < b.to {
		return
	}
	o.blocks.Drop()
	b.from, b.to = 0, 0
	o.cursor, o.held, o.spare = max(0, o.cursor-1), o.held-len(b.bytes), append(o.spare, b)
	o.writer.Raise()
}

// newBlock returns an empty block of whole messages, for a write of size bytes.
func (c *Conn) newBlock(size int) (*buffer, error) {
	o := &c.out
	size = max(1, min(size+o.payloadSize()-1, blockSize)/o.payloadSize()) * o.payloadSize()
	for last := len(o.spare) - 1; last >= 0; last-- {
		b := o.spare[last]
		o.spare[last], o.spare = nil, o.spare[:last]
		if len(b.bytes) >= size && len(b.bytes)%o.payloadSize() == 0 {
			return b, nil
		}
		c.memory.free(b)
	}
	return c.memory.alloc(size)
}

// Write returns once p is on its way, or in the connection's send buffer. It
// waits while that is full, or while the peer reads p in place.
func (c *Conn) Write(p []byte) (int, error) {
	c.stack.lock()
	defer c.stack.unlock()
	if err := c.takeTurn(); err != nil {
		return 0, c.wrap("write", err)
	}
	defer c.endTurn()
	n, err := c.write(p)
	return n, c.wrap("write", err)
}

func (c *Conn) cannotWrite() bool { return c.closing.shut || c.err != nil }

func (c *Conn) writeError() error {
	switch {
	case c.closing.closed:
		return net.ErrClosed
	case c.stack.now >= c.writeDeadline:
		return os.ErrDeadlineExceeded
	case c.closing.shut:
		return errShut
	}
	return c.err
}

func (c *Conn) takeTurn() error {
	c.stack.await(&c.out.queued, &c.writeDeadline, func() bool { return !c.out.busy || c.cannotWrite() })
	err := c.writeError()
	c.out.busy = c.out.busy || err == nil
	return err
}

func (c *Conn) endTurn() {
	c.out.busy = false
	c.out.queued.Raise()
}

func (c *Conn) write(p []byte) (n int, err error) {
	for n < len(p) && c.mayOffer(len(p)-n) {
		taken, whole := c.offer(p[n:])
		if n += taken; !whole {
			break
		}
	}
	for o := &c.out; n < len(p); c.advance() {
		if err := c.awaitRoom(); err != nil {
			return n, err
		}
		if o.tail() == nil {
			b, err := c.newBlock(len(p) - n)
			if err != nil {
				return n, err
			}
			o.add(b)
		}
		b := o.tail()
		copied := copy(b.room(), p[n:])
		n, b.to, o.backlog = n+copied, b.to+copied, o.backlog+copied
	}
	return n, nil
}

// awaitRoom waits until the send buffer can take more.
func (c *Conn) awaitRoom() error {
	o := &c.out
	// A writer that never has to wait would not see its credits and blocks come back.
	if o.backlog > 0 || o.held > 0 && len(o.spare) == 0 && o.tail() == nil {
		c.stack.loop.Poll()
	}
	c.stack.await(&o.writer, &c.writeDeadline, func() bool { return o.held < sendLimit || c.cannotWrite() })
	return c.writeError()
}

// ReadFrom sends what r gives until that ends, and has r read straight into the
// buffers from which it is sent. [io.Copy] calls it.
func (c *Conn) ReadFrom(r io.Reader) (total int64, err error) {
	var b *buffer
	defer func() {
		if c.stack.lock(); b != nil {
			c.memory.free(b)
		}
		c.stack.unlock()
	}()
	for err == nil {
		if b == nil {
			if b, err = c.borrowBlock(int(min(total, blockSize))); err != nil {
				return total, c.wrap("write", err)
			}
		}
		b.to, err = r.Read(b.bytes)
		var n int
		var failed error
		if len(b.data()) > len(b.bytes)/4 {
			n, failed = c.writeBlock(b)
			b = nil
		} else if b.to > 0 { // too little to hold a block for
			n, failed = c.Write(b.data())
		}
		if total += int64(n); failed != nil {
			return total, failed
		}
	}
	if err == io.EOF { //nolint:errorlint // Only the bare value is an end.
		err = nil
	}
	return total, err
}

func (c *Conn) borrowBlock(size int) (*buffer, error) {
	c.stack.lock()
	defer c.stack.unlock()
	if err := c.writeError(); err != nil {
		return nil, err
	}
	return c.newBlock(size)
}

// writeBlock is Write for a block, which it takes over.
func (c *Conn) writeBlock(b *buffer) (int, error) {
	c.stack.lock()
	defer c.stack.unlock()
	err := c.takeTurn()
	if err == nil {
		defer c.endTurn()
		err = c.awaitRoom()
	}
	if err != nil {
		c.memory.free(b)
		return 0, c.wrap("write", err)
	}
	n := b.to
	c.out.add(b)
	c.advance()
	return n, nil
}
