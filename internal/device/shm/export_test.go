package shm

import (
	"context"
	"math/rand/v2"
	"net"
	"net/netip"
	"unsafe"

	"github.com/weft-rdma/weft/internal/driver"
)

// A Rogue is a dialer that makes the handshake, and then writes what it likes.
type Rogue struct {
	handshake *handshake
	own       *controls
	out       [2]writer
}

func DialRogue(ctx context.Context, addr netip.AddrPort) (*Rogue, error) {
	d := &device{connector: systemConnector, id: rand.Uint64()}
	var err error
	if d.ownDoorbell, err = d.connector.create(d.id, doorbellSize); err != nil {
		return nil, err
	}
	defer d.ownDoorbell.release()
	v, err := d.call(ctx, socketName{spaceConnect, addr.Port()}, hello{From: addr, To: addr, Reads: 8, InboundReads: 8, Timeout: 1 << 40})
	if err != nil {
		return nil, err
	}
	r := &Rogue{handshake: v, own: (*controls)(unsafe.Pointer(&v.memory[0]))}
	for i := range r.out {
		r.out[i] = newWriter(v.memory[controlsSize+i*ringSize:])
	}
	return r, nil
}

func (r *Rogue) Close() { r.handshake.Discard() }

// Ring wakes the victim.
func (r *Rogue) Ring() {
	doorbellOf(r.handshake.doorbell).mark(int(endsOf(r.handshake.memory)[1].slot.Load() % maxSlots))
	_, _ = r.handshake.socket.Write([]byte{0}) // it may have hung up
}

func (r *Rogue) put(ring int, rec record) {
	payload, _ := r.out[ring].put(&rec)
	for i := range payload {
		payload[i] = 0xEE
	}
	r.out[ring].publish()
}

// Read asks for a read. A second call changes that request in place.
func (r *Rogue) Read(key uint32, address uint64, length uint32) {
	r.out[requests] = newWriter(r.handshake.memory[controlsSize:])
	r.put(requests, record{kind: kindRead, key: key, address: address, length: length})
}

// MakeRoom says that all responses have been consumed.
func (r *Rogue) MakeRoom() {
	rd := newReader(r.handshake.memory[controlsSize+(2+responses)*ringSize:])
	for rec := new(record); rd.ready(); rd.advance(rec) {
		_, _ = rd.peek(rec) // the victim wrote it
	}
	r.own.consumed[responses].Store(rd.position - firstPosition)
}

// Scribble does one random thing: mostly a record that is nearly right for a region of size bytes.
func (r *Rogue) Scribble(random *rand.Rand, key uint32, address uint64, size uint32) {
	memory := r.handshake.memory
	switch choice := random.IntN(16); choice {
	case 0:
		memory[random.IntN(2*int(unsafe.Sizeof(controls{})))] = byte(random.Uint32())
	case 1:
		memory[random.IntN(int(unsafe.Offsetof(r.own.denies)))] = byte(random.Uint32())
	case 2, 3:
		memory[controlsSize+random.IntN(4)*ringSize+random.IntN(256)] = byte(random.Uint32())
	case 4:
		r.put(responses, record{kind: kindData + kind(random.IntN(3)), size: []uint32{8, 9, uint32(regionHandleSize)}[random.IntN(3)], key: key})
	case 5:
		r.put(requests, record{kind: kindSource + kind(random.IntN(2)), size: uint32([]int{pullSize, regionHandleSize}[random.IntN(2)]), key: random.Uint32N(2 * maxSources)})
	default:
		length := 8 * random.Uint32N(size/8+2)
		rec := record{kind: kindWrite, size: length, length: length, key: key, address: address + uint64(size-length)}
		if choice < 9 {
			rec.kind, rec.flags = kindSend+kind(random.IntN(5)), uint8(random.Uint32())
		}
		if choice%4 == 0 {
			*[]*uint32{&rec.size, &rec.length, &rec.start}[random.IntN(3)] = random.Uint32N(2 * size)
		}
		r.put(requests, rec)
	}
}

var RemoveAbandoned = removeAbandoned

// NamedDoorbell makes a doorbell as systems other than Linux do.
func NamedDoorbell() (name string, release func(), err error) {
	id := rand.Uint64()
	made, err := namedConnector{}.create(id, doorbellSize)
	return memoryName(id), made.release, err
}

// A lateConnector waits before it takes memory.
type lateConnector struct {
	namedConnector
	wait <-chan struct{}
}

func (m lateConnector) take(socket net.Conn, id uint64, size int) ([]byte, error) {
	<-m.wait
	return m.namedConnector.take(socket, id, size)
}

// OpenLate opens a device that meets by name, and finishes no dial until wait is closed.
func OpenLate(wait <-chan struct{}) (driver.Device, error) {
	d, err := Kind{Named: true}.Open(netip.MustParseAddr("127.0.0.1"), driver.Config{})
	if err == nil {
		d.(*device).connector = lateConnector{wait: wait}
	}
	return d, err
}
