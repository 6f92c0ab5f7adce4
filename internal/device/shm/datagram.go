package shm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"time"

	"github.com/weft-rdma/weft/internal/base/clock"
	"github.com/weft-rdma/weft/internal/device/reliable"
	"github.com/weft-rdma/weft/internal/device/soft"
	"github.com/weft-rdma/weft/internal/driver"
	"github.com/weft-rdma/weft/internal/wire/ib"
)

// A device's UD queue pairs have their numbers in one block, and it listens at
// that block's socket name. A sender makes a pipe there when it first needs one.
const (
	blockSize = 1 << 12
	blocks    = reliable.FirstNumber / blockSize

	// stallTime is how long datagrams wait for a pipe, or for room in it, before they are dropped.
	stallTime = time.Second
	// A datagram's payload starts with the two addresses of its path.
	pathSize = 32
)

func (d *device) datagramNumber() (uint32, error) {
	if d.block == 0 {
		if err := d.claimBlock(); err != nil {
			return 0, err
		}
	}
	for range blockSize {
		d.lastUD = (d.lastUD + 1) % blockSize
		if number := uint32(d.block)*blockSize + d.lastUD; d.QueuePair(number) == nil {
			return number, nil
		}
	}
	return 0, fmt.Errorf("%w: the device has %d UD queue pairs open", driver.ErrLimit, blockSize)
}

func (d *device) claimBlock() (err error) {
	for _, i := range rand.Perm(blocks - 1) {
		var sockets net.Listener
		if sockets, err = d.connector.listen(socketName{spaceDatagram, uint16(1 + i)}); err == nil {
			d.block, d.lastUD = uint16(1+i), rand.Uint32()
			_, err = d.ServeLocked(sockets, netip.AddrPort{}, 0, d.admitSender)
			return err
		}
	}
	return fmt.Errorf("%w: no block of queue-pair numbers could be taken: %w", driver.ErrLimit, err)
}

// A udInboundPipe is a pipe by which another device sends datagrams.
type udInboundPipe struct{ pipe pipe }

func (d *device) admitSender(socket net.Conn) (reliable.Offer, error) {
	v, err := d.greet(socket, true)
	if err != nil {
		return nil, err
	}
	d.Lock()
	defer d.Unlock()
	if d.Closed {
		v.Discard()
	} else if in := new(udInboundPipe); v.sendAcceptance(hello{}) == nil {
		_ = in.pipe.open(v, in) // the sender sees it close
	}
	return nil, nil
}

func (in *udInboundPipe) lose(error)      { in.pipe.close(endedBadly) }
func (in *udInboundPipe) peerLeft(ending) { in.pipe.close(endedInOrder) }

func (in *udInboundPipe) service() (worked bool) {
	p := &in.pipe
	var r record
	for end := p.turnEnd(requests); ; worked = true {
		payload, ok := p.peek(requests, end, &r)
		if ok && (r.kind != kindDatagram || r.size < pathSize || r.size > pathSize+datagramMTU) {
			p.corrupt(errBadRecord)
		}
		if !ok || p.closed {
			p.publish()
			return worked
		}
		p.device.deliver(&r, payload)
		p.consume(requests, &r)
	}
}

func (d *device) deliver(r *record, payload []byte) {
	from := ib.GRH{Src: netip.AddrFrom16([16]byte(payload)).Unmap(), Dst: netip.AddrFrom16([16]byte(payload[16:])).Unmap(), TrafficClass: uint8(r.start)}
	switch data := payload[pathSize:]; {
	case from.Src.Is4() != from.Dst.Is4():
		d.Count.DropMalformed++
	case from.Dst.IsMulticast():
		for _, number := range d.Members(from.Dst) {
			d.deliverTo(number, r, from, data)
		}
	default:
		d.deliverTo(uint32(r.address>>32), r, from, data)
	}
}

func (d *device) deliverTo(number uint32, r *record, from ib.GRH, data []byte) {
	switch q := d.QueuePair(number); {
	case q == nil || q.Type != driver.UD:
		d.Count.DropUnknownQueuePair++
	case q.Channel == nil:
		d.Count.DropWrongState++
	case r.key != q.Attributes.QKey:
		d.Count.DropWrongQKey++
	default:
		r.flags &^= flagInvalidate
		done := r.completion()
		done.SourceQP = uint32(r.address)
		if err := q.ReceiveDatagram(from, ib.SendOnly.In(ib.UD).PacketSize(len(data)), data, &done); err != nil {
			q.FailAside(err)
		}
	}
}

// A udPipe is a pipe to the device that has a block.
type udPipe struct {
	device  *device
	block   uint16
	pipe    *pipe // nil while it is being made
	waiting map[*udChannel]struct{}
	timer   clock.Timer
	stalled bool // datagrams that find no room are dropped
}

func (d *device) udPipeTo(block uint16) *udPipe {
	out := d.datagrams[block]
	if out != nil {
		return out
	}
	out = &udPipe{device: d, block: block, waiting: map[*udChannel]struct{}{}}
	out.timer.Fire, d.datagrams[block] = out.giveUp, out
	joins := d.groupTable.joinsIn(block)
	d.Go(func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, stallTime)
		defer cancel()
		v, err := d.call(ctx, socketName{spaceDatagram, block}, hello{})
		d.Lock()
		defer d.Unlock()
		switch {
		case err == nil && d.Closed:
			v.Discard()
		case err == nil:
			out.pipe = new(pipe)
			err = out.pipe.open(v, out)
		case errors.Is(err, driver.ErrNoListener) && joins != 0: // it was killed, and is still in the group table
			d.groupTable.gone[block] = joins
		}
		if err != nil {
			out.lose(err)
		} else {
			out.release()
		}
	})
	return out
}

// release gives those that wait their turn.
func (out *udPipe) release() {
	out.device.Timers.Cancel(&out.timer)
	for ud := range out.waiting {
		delete(out.waiting, ud)
		ud.Schedule()
	}
}

func (out *udPipe) giveUp() {
	out.stalled = true
	out.release()
}

func (out *udPipe) service() bool {
	if len(out.waiting) == 0 && !out.stalled || !out.pipe.reclaim(requests) {
		return false
	}
	out.stalled = false
	out.release()
	return true
}

func (out *udPipe) peerLeft(ending) { out.lose(nil) }

// lose drops the datagrams that wait. Later ones try for a new pipe.
func (out *udPipe) lose(error) {
	if out.pipe != nil {
		out.pipe.close(endedInOrder)
	}
	out.pipe, out.stalled = nil, true
	for ud := range out.waiting {
		ud.Transmit()
	}
	out.release()
	delete(out.device.datagrams, out.block)
}

// A udChannel is the channel of a UD queue pair.
type udChannel struct {
	*reliable.QueuePair
	device *device
	block  uint16 // the next to get a copy of the datagram to a group that is under way
}

func (d *device) newUDChannel(q *reliable.QueuePair, a *driver.QueuePairAttributes) (reliable.Channel, error) {
	a.MTU = cmp.Or(a.MTU, datagramMTU)
	return &udChannel{QueuePair: q, device: d}, nil
}

func (*udChannel) Admit(driver.Op, driver.Flags) error { return nil }
func (*udChannel) Resume()                             {}
func (*udChannel) HangUp(error)                        {}

func (b *udChannel) Transmit() {
	if b.Channel != b { // it was stopped while it waited for a udPipe
		return
	}
	for s := b.Next(); s != nil && b.send(s); s = b.Next() {
		s.Started, s.Done = true, true
		b.Cursor++
	}
	b.Retire()
}

// send sends s or drops it, unless it must wait.
func (b *udChannel) send(s *soft.Send) bool {
	switch {
	case s.To.Path.Remote.IsMulticast():
		return b.sendToGroup(s)
	case s.DestQP < blockSize || s.DestQP >= reliable.FirstNumber:
		return true
	}
	return b.sendToBlock(s, uint16(s.DestQP/blockSize))
}

func (b *udChannel) sendToBlock(s *soft.Send, block uint16) bool {
	out, path := b.device.udPipeTo(block), s.To.Path
	if out.pipe != nil {
		r := record{
			kind: kindDatagram, flags: recordFlags(s), size: uint32(pathSize + s.Len), start: uint32(path.TrafficClass),
			key: b.QKeyOf(s), immediate: s.Immediate, address: uint64(s.DestQP)<<32 | uint64(b.Num),
		}
		if payload, ok := out.pipe.put(requests, &r); ok {
			*(*[16]byte)(payload), *(*[16]byte)(payload[16:]) = path.Local.As16(), path.Remote.As16()
			s.Gather(payload[pathSize:], 0)
			out.pipe.publish()
			return true
		}
	}
	if !out.stalled {
		out.waiting[b] = struct{}{}
		b.Timers.Set(&out.timer, clock.Now().Add(stallTime))
	}
	return out.stalled
}
