package shm

import (
	"net"
	"slices"

	"github.com/weft-rdma/weft/internal/link/stream"
)

// A peer is another device, as all pipes that one of the two has dialed share it.
//
// Each handshake has a socket. The dialer keeps one for as long as it has pipes
// to that device, and closes the others. The listener keeps each until the dialer
// has closed it. So the two never close different ones, and the last closes only
// when a device has gone.
type peer struct {
	doorbell *doorbell
	woken    uint32 // the sleep that it was last woken from
	gone     bool
	pipes    int
	sockets  []*peerSocket
	memory   []byte // of the doorbell
	unwatch  func() // its process
	key      peerKey
	device   *device
}

type peerKey struct {
	id     uint64
	dialed bool
}

type peerSocket struct {
	*stream.Socket
	peer *peer
	slot int // of the pipe whose handshake it carried
}

// peerOf returns the other device of a handshake, and takes over its doorbell.
func (d *device) peerOf(v *handshake) *peer {
	theirs := &v.request
	if v.dialed {
		theirs = &v.answer
	}
	key := peerKey{theirs.Device, v.dialed}
	if known := d.peers[key]; known != nil {
		unmap(v.doorbell)
		return known
	}
	r := &peer{device: d, key: key, doorbell: doorbellOf(v.doorbell), memory: v.doorbell}
	r.unwatch = watchProcess(theirs.Process, func() {
		d.Lock()
		defer d.Unlock()
		if !r.gone {
			r.lose()
		}
	})
	d.peers[key] = r
	return r
}

// adopt takes over the socket of a pipe's handshake, also if it fails.
func (r *peer) adopt(socket net.Conn, slot int) (err error) {
	if r.key.dialed && len(r.sockets) > 0 {
		socket.Close()
		return nil
	}
	s := &peerSocket{peer: r, slot: slot}
	if s.Socket, err = stream.Adopt(r.device.Poller, socket, s); err == nil {
		r.sockets = append(r.sockets, s)
	}
	return err
}

// ring tells the peer of news for a slot, which is 0 if it polls the pipe, and wakes it if it sleeps.
func (r *peer) ring(slot uint32) {
	if slot != 0 {
		r.doorbell.mark(int(slot % maxSlots))
	}
	if sleep := r.doorbell.sleep.Load(); sleep != 0 && sleep != r.woken {
		r.woken = sleep
		r.wake()
	}
}

func (r *peer) wake() {
	for _, s := range slices.Backward(r.sockets) { // drop moves only later ones
		// A socket that is full has woken the peer already. A system may tell of a reset only once.
		if _, err := s.Write(r.device.wakeByte[:]); err != nil {
			s.drop()
		}
	}
}

// drain handles a socket that is ready.
func (s *peerSocket) drain() {
	d := s.peer.device
	if d.disarm(); s.Socket != nil {
		if _, err := s.Read(d.drained[:]); err != nil {
			s.drop()
		}
	}
}

// drop closes a socket whose other end has closed.
func (s *peerSocket) drop() {
	r, d := s.peer, s.peer.device
	s.close()
	d.wake(s.slot) // a dialer that gives up leaves an ending, and cannot ring
	if r.sockets = slices.DeleteFunc(r.sockets, func(other *peerSocket) bool { return other == s }); len(r.sockets) == 0 {
		r.lose()
	}
}

// lose gives each pipe a turn to find that the peer has gone.
func (r *peer) lose() {
	d := r.device
	r.forget()
	for slot, p := range d.slots {
		if p != nil && p.remote == r {
			d.wake(slot)
		}
	}
}

func (s *peerSocket) close() {
	s.Close()
	s.Socket = nil
}

// leave notes that a pipe has closed.
func (r *peer) leave() {
	if r.pipes--; r.pipes == 0 && (r.key.dialed || len(r.sockets) == 0) {
		r.forget()
	}
}

// forget closes the sockets, and releases the doorbell unless a pipe still has it.
func (r *peer) forget() {
	for _, s := range r.sockets {
		s.close()
	}
	if !r.gone {
		r.unwatch()
		delete(r.device.peers, r.key)
	}
	if r.sockets, r.gone = nil, true; r.pipes == 0 {
		unmap(r.memory)
	}
}
