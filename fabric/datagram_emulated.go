package fabric

import (
	"errors"

	"github.com/weft-rdma/weft/internal/wire/extended"
)

// maxBacklog is how many emulated datagrams may wait for one peer.
const maxBacklog = 1024

// emulateDatagram sends o over connections. As with real datagrams, the sender
// waits for no peer and hears of no failure.
func (e *Endpoint) emulateDatagram(o *operation) {
	if !o.peer.IP().IsMulticast() {
		e.sendCopy(o, key{peer: o.peer})
		o.drop(nil)
		return
	}
	k := key{tag: groupTag(o.peer), space: uint64(extended.Multicast), peer: e.addr}
	if _, joined := e.groups[k.tag]; joined {
		e.sendCopy(o, k)
	}
	members := e.config.Vector
	members.mu.RLock() // All would copy them for each datagram
	defer members.mu.RUnlock()
	for _, k.peer = range members.addrs {
		if k.peer != e.addr && k.peer.location().port != 0 && e.checkPeer(k.peer) == nil {
			e.sendCopy(o, k)
		}
	}
	o.drop(nil)
}

func (e *Endpoint) sendCopy(original *operation, to key) {
	if p := e.peers.find(to.peer); p != nil && p.waiting.Len() >= maxBacklog {
		e.dropped++
		return
	}
	o := e.blank()
	o.key, o.op, o.hidden = to, OpSend, true
	o.flags, o.data, o.length = original.flags&WithData, original.data, original.length
	o.copied = original.gather(o.copied[:0])
	o.attach(o.copied)
	e.unreported++
	e.peers.enqueue(o)
}

func (e *Endpoint) takeEmulatedDatagram(a *arrival) error {
	multicast := a.space == uint64(extended.Multicast)
	if a.kind != extended.Eager || a.hasTicket || !multicast && a.space != uint64(extended.Untagged) {
		return errors.New("it sent a message that is no datagram")
	}
	a.conn.flow.local.Room += uint32(a.cost())
	if _, joined := e.groups[a.tag]; joined || !multicast {
		a.key = key{peer: a.peer}
		e.matcher.arriveOrDrop(a)
	}
	return nil
}
