package shm

import (
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/weft-rdma/weft/internal/driver"
)

// A user is what the records of a pipe are for.
type user interface {
	// service handles what the peer has published, and reports whether there was any.
	service() bool
	// peerLeft says that the peer has closed the pipe. It must close it too.
	peerLeft(ending)
	// lose says that the peer is gone, or has broken the rules. It must close the pipe.
	lose(err error)
}

// A pipe is this process's end of the memory that it shares with another.
type pipe struct {
	closed, polled bool
	owesRing       bool // the peer waits for word of a record that has been consumed
	unpolled       bool // by the peer, at the last ring
	device         *device
	user           user
	remote         *peer
	own, peer      *controls
	slot, rangAt   int
	in             [2]reader
	told           [2]uint64 // what own.consumed holds
	out            [2]writer
	reclaimed      [2]uint64 // what reclaim last found in peer.consumed
	memory         []byte
}

// endsOf returns the controls of a pipe's memory: the dialer's, then the listener's.
func endsOf(memory []byte) *[2]controls { return (*[2]controls)(unsafe.Pointer(&memory[0])) }

// open readies p from a handshake, all of which it takes over, also if it fails.
func (p *pipe) open(v *handshake, u user) error {
	d, ends, side := v.device, endsOf(v.memory), 1
	if v.dialed {
		side = 0
	}
	*p = pipe{device: d, user: u, memory: v.memory, remote: d.peerOf(v), own: &ends[side], peer: &ends[1-side], rangAt: d.rings - maxPolled}
	for i := range 2 {
		p.out[i] = newWriter(p.memory[controlsSize+(2*side+i)*ringSize:])
		p.in[i] = newReader(p.memory[controlsSize+(2*(1-side)+i)*ringSize:])
	}
	p.remote.pipes++
	err := d.insert(p)
	if err == nil {
		err = p.remote.adopt(v.socket, p.slot)
	} else {
		v.socket.Close()
	}
	if err != nil {
		p.close(endedBadly)
	}
	return err
}

// serve handles what the peer has published and then, if it has left, that.
func (p *pipe) serve() bool {
	// These are read first, so that all which the peer did before is seen.
	gone, ending := p.remote.gone, ending(p.peer.ending.Load())
	switch {
	case p.user.service() || p.closed:
	case ending != 0:
		p.user.peerLeft(ending)
	case gone:
		p.user.lose(fmt.Errorf("%w: its process has ended", driver.ErrUnreachable))
	default:
		return false
	}
	return true
}

// prefetch loads what serve will. Done for many pipes in a row, their cache misses overlap.
func (p *pipe) prefetch() {
	in := &p.in[requests]
	p.peer.ending.Load()
	p.own.consumed[requests].Load()
	atomic.LoadUint64(in.data.word(in.position))
	atomic.LoadUint64(in.data.word(in.position + 64))
}

// turnEnd returns where a turn at reading a ring stops, however fast the peer writes.
func (p *pipe) turnEnd(ring int) uint64 { return p.in[ring].position + 2*ringSize }

// reclaim learns how far the peer has emptied a ring, and reports whether that is news.
func (p *pipe) reclaim(ring int) bool {
	consumed := p.peer.consumed[ring].Load()
	if consumed == p.reclaimed[ring] {
		return false
	}
	p.reclaimed[ring] = consumed
	if !p.out[ring].update(consumed + firstPosition) {
		p.corrupt(errBadPosition)
	}
	return !p.closed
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
	p.owesRing = p.owesRing || r.flags&flagAwaited != 0
	p.device.Count.PacketsReceived++
	p.device.Count.BytesReceived += uint64(recordSize) + uint64(r.size)
}

// put is writer.put. After a failure, the peer will ring when it has made room.
func (p *pipe) put(ring int, r *record) ([]byte, bool) {
	w := &p.out[ring]
	// A bad position is left for reclaim to find, since no caller expects the pipe to close.
	if p.unpolled && w.wantsRewind(r) && w.update(p.peer.consumed[ring].Load()+firstPosition) {
		w.rewind()
	}
	payload, ok := w.put(r)
	if !ok && w.update(p.peer.consumed[ring].Load()+firstPosition) {
		payload, ok = w.put(r)
	}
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

// publish tells the peer what has been written and consumed, and rings if it may be waiting for that.
func (p *pipe) publish() {
	if p.closed {
		return
	}
	news := p.owesRing
	for ring := range 2 {
		news = p.out[ring].publish() || news
		if at := p.in[ring].position - firstPosition; at != p.told[ring] {
			p.own.consumed[ring].Store(at)
			p.told[ring], news = at, news || at/roomStep != p.told[ring]/roomStep
		}
	}
	if news {
		p.ring()
	}
}

func (p *pipe) ring() {
	slot := p.peer.slot.Load()
	p.owesRing, p.unpolled = false, slot != 0
	p.remote.ring(slot)
}

// close tells the peer why, and releases all.
func (p *pipe) close(why ending) {
	if p.closed {
		return
	}
	p.publish()
	// Unlike a store, a swap keeps the program's later stores behind it, for a peer that is copying.
	p.own.ending.Swap(uint32(why))
	p.ring()
	p.device.remove(p)
	p.remote.leave()
	unmap(p.memory)
	*p = pipe{closed: true, device: p.device}
}
