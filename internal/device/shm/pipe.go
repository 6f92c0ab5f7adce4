package shm

import (
	"fmt"
	"net"
	"unsafe"

	"github.com/weft-rdma/weft/internal/base/clock"
	"github.com/weft-rdma/weft/internal/driver"
	"github.com/weft-rdma/weft/internal/link/stream"
)

// A user is what the records of a pipe are for.
type user interface {
	// service handles what the peer has published, and reports whether there was any.
	service() bool
	// lose says that the peer is gone, or has broken the rules. It must close the pipe.
	lose(err error)
}

// A pipe is this process's end of the memory and the socket that it shares with another.
type pipe struct {
	device    *device
	user      user
	memory    []byte
	socket    *stream.Socket
	own, peer *controls
	out       [2]writer
	in        [2]reader
	told      [2]uint64 // what own.consumed holds
	chime     [1][]byte

	warm, closed bool
	orphaned     bool // the peer has gone
	busyAt       clock.Time
}

// endsOf returns the controls of a pipe's memory: the dialer's, then the listener's.
func endsOf(memory []byte) *[2]controls { return (*[2]controls)(unsafe.Pointer(&memory[0])) }

// newPipe takes over memory and socket, also if it fails.
func (d *device) newPipe(memory []byte, socket net.Conn, dialed bool, u user) (*pipe, error) {
	p := &pipe{device: d, user: u, memory: memory, chime: [1][]byte{make([]byte, 1, 64)}}
	var err error
	if p.socket, err = stream.Adopt(d.Poller, socket, p); err != nil {
		unmap(memory)
		return nil, err
	}
	ends, side := endsOf(memory), 1
	if dialed {
		side = 0
	}
	p.own, p.peer = &ends[side], &ends[1-side]
	for i := range 2 {
		p.out[i] = newWriter(memory[controlsSize+(2*side+i)*ringSize:])
		p.in[i] = newReader(memory[controlsSize+(2*(1-side)+i)*ringSize:])
	}
	d.pipes[p], d.unarmed = struct{}{}, true
	p.warmUp()
	return p, nil
}

func (p *pipe) warmUp() {
	if !p.warm {
		p.warm, p.busyAt, p.device.warm = true, p.device.scannedAt, append(p.device.warm, p)
	}
}

// serve handles what the peer has published and then, if it has gone, that.
func (p *pipe) serve() bool {
	if p.closed {
		return false
	}
	orphaned, worked := p.orphaned, p.user.service()
	if orphaned && !worked && !p.closed {
		p.user.lose(fmt.Errorf("%w: its process has ended", driver.ErrUnreachable))
	}
	return worked || orphaned
}

// turnEnd returns where a turn at reading a ring stops, however fast the peer writes.
func (p *pipe) turnEnd(ring int) uint64 { return p.in[ring].position + ringSize }

// reclaim learns how far the peer has emptied a ring, and reports whether that is news.
func (p *pipe) reclaim(ring int) bool {
	news, err := p.out[ring].update(p.peer.consumed[ring].Load() + firstPosition)
	if err != nil {
		p.corrupt(err)
	}
	return news
}

// peek is reader.peek for a record that starts before end. It ends the pipe on an error.
func (p *pipe) peek(ring int, end uint64, r *record) ([]byte, bool) {
	if p.closed || int64(end-p.in[ring].position) <= 0 {
		return nil, false
	}
	payload, err := p.in[ring].peek(r)
	if err != nil {
		p.corrupt(err)
	}
	return payload, err == nil && r.kind != 0
}

func (p *pipe) consume(ring int, r *record) {
	p.in[ring].advance(r)
	p.device.Count.PacketsReceived++
	p.device.Count.BytesReceived += uint64(recordSize) + uint64(r.size)
}

func (p *pipe) put(ring int, r *record) ([]byte, bool) {
	payload, ok := p.out[ring].put(r)
	if ok {
		p.device.Count.PacketsSent++
		p.device.Count.BytesSent += uint64(recordSize) + uint64(r.size)
	}
	return payload, ok
}

func (p *pipe) corrupt(err error) {
	p.device.Count.DropMalformed++
	p.user.lose(fmt.Errorf("%w: the peer has damaged the memory that it shares: %w", driver.StatusBadResponse, err))
}

// publish tells the peer what has been written and consumed, and rings its bell if it asks for that.
func (p *pipe) publish() {
	if p.closed {
		return
	}
	news := false
	for ring := range 2 {
		news = p.out[ring].publish() || news
		if at := p.in[ring].position - firstPosition; at != p.told[ring] {
			p.own.consumed[ring].Store(at)
			p.told[ring], news = at, true
		}
	}
	if news {
		p.ringBell()
	}
}

func (p *pipe) ringBell() {
	if p.peer.bell.Load() != 0 && p.peer.bell.Swap(0) != 0 {
		p.chime[0] = p.chime[0][:1]
		// A socket that is full has woken the peer already. A system may tell of a reset only once.
		if _, err := p.socket.Write(p.chime[:]); err != nil {
			p.orphaned, p.device.unarmed = true, true
			p.warmUp()
		}
	}
}

// answerBell handles a socket that is ready.
func (p *pipe) answerBell(now clock.Time) {
	if p.closed {
		return
	}
	p.warmUp()
	p.busyAt, p.device.unarmed, p.chime[0] = now, true, p.chime[0][:cap(p.chime[0])]
	if _, err := p.socket.Read(p.chime[:]); err != nil {
		p.orphaned = true
	}
}

func (p *pipe) close() {
	if !p.closed {
		p.closed = true
		p.socket.Close()
		unmap(p.memory)
		p.memory, p.own, p.peer, p.out, p.in = nil, nil, nil, [2]writer{}, [2]reader{}
		delete(p.device.pipes, p)
	}
}
