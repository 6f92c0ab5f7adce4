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
	if !o.entry.Peer.IP().IsMulticast() {
		e.sendCopy(o, key{Peer: o.entry.Peer})
		o.drop(nil)
		return
	}
	k := key{Tag: groupTag(o.entry.Peer), Space: uint64(extended.Multicast), Peer: e.addr}
	if _, joined := e.groups[k.Tag]; joined {
		e.sendCopy(o, k)
	}
	members := e.config.Vector
	members.mu.RLock() // All would copy them for each datagram
	defer members.mu.RUnlock()
	for _, k.Peer = range members.addrs {
		if k.Peer != e.addr && k.Peer.location().port != 0 && e.checkPeer(k.Peer) == nil {
			e.sendCopy(o, k)
		}
	}
	o.drop(nil)
}

func (e *Endpoint) sendCopy(original *operation, to key) {
	if p := e.peers.find(to.Peer); p != nil && p.waiting.Len() >= maxBacklog {
		e.dropped++
		return
	}
	o := e.blank()
	o.entry.Key, o.op, o.hidden = to, OpSend, true
	o.flags, o.data, o.length = original.flags&WithData, original.data, original.length
	o.copied = original.gather(o.copied[:0], o.length)
	o.attach(o.copied)
	e.unreported++
	e.peers.enqueue(o)
}

func (e *Endpoint) takeEmulatedDatagram(a *arrival, body []byte) error {
	multicast := a.Space == uint64(extended.Multicast)
	if a.kind != extended.Eager || a.hasTicket || !multicast && a.Space != uint64(extended.Untagged) {
		return errors.New("it sent a message that is no datagram")
	}
	a.conn.flow.Return(len(body) + extended.Overhead)
	if _, joined := e.groups[a.Tag]; joined || !multicast {
		a.key = key{Peer: a.Peer}
		e.matcher.arriveOrDrop(a, body)
	}
	return nil
}
