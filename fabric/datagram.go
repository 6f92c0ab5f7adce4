package fabric

import (
	"context"

	"github.com/weft-rdma/weft/internal/driver"
	"github.com/weft-rdma/weft/internal/wire/extended"
	"github.com/weft-rdma/weft/verbs"
)

const (
	// datagramKey is the Q_Key of libfabric's verbs provider.
	datagramKey = 0x11111111
	// datagramSlots is how many datagrams may come between two polls.
	datagramSlots = 256
	// maxHandles is how many hosts an endpoint keeps address handles for.
	maxHandles = 1024
)

// datagrams is what a conn on UD has. Datagrams come into slots, so that a
// receive has no room for a prefix, can be cancelled, and is never too short for the device.
type datagrams struct {
	handles map[verbs.Path]*verbs.AddressHandle
	// The latest peer each way saves a lookup.
	to            Addr
	toHandle      *verbs.AddressHandle
	expressHandle driver.AddressHandle // the same
	toQP          uint32
	from          Addr
	fromPath      verbs.Path
	fromQP        uint32
}

func (e *Endpoint) enableDatagrams(listener *verbs.Listener) error {
	c, err := e.newSoleConn(verbs.UD)
	if err != nil {
		return err
	}
	limits := &c.device.limits
	c.datagrams = &datagrams{handles: map[verbs.Path]*verbs.AddressHandle{}}
	if err := c.qp.Ready(verbs.QueuePairAttributes{QKey: datagramKey}); err != nil {
		return err
	}
	if err := c.addSlots(e.recvQueueDepth(), slotSize); err != nil {
		return err
	}
	c.goExpress()
	c.connected, c.open, e.maxMessage = true, true, limits.MTU
	own := verbs.Path{Remote: e.addr.IP()}
	if limits.LID != 0 {
		own = verbs.Path{Remote: limits.GIDs[0], LID: limits.LID, PKey: limits.PKey}
	}
	e.addr = c.device.datagramAddr(own, c.qp.Number())
	e.tasks.start()
	e.tasks.serve(listener, func(request *verbs.Request) {
		_ = request.Answer(c.qp, nil) // the peer asks again, or gives up
	})
	return c.err
}

func (e *Endpoint) resolveUD(ctx context.Context, url string) (Addr, error) {
	main := e.domain.main
	service, err := main.verbs.Resolve(ctx, url, nil)
	switch {
	case err != nil:
		return Addr{}, err
	case service.QKey != datagramKey:
		return Addr{}, unsupported("the service at %s has the Q_Key %#x, and %v endpoints have %#x", url, service.QKey, DGRAM, datagramKey)
	}
	return main.datagramAddr(service.Path, service.QueuePair), nil
}

// datagramAddr names the queue pair at the end of a path.
func (r *domainDevice) datagramAddr(p verbs.Path, qp uint32) Addr {
	return location{kind: r.limits.Kind, ip: p.Remote, qp: qp, lid: p.LID, pkey: p.PKey, sl: uint16(p.SL)}.addr()
}

func (c *conn) startDatagram(o *operation) (bool, error) {
	g := c.datagrams
	if !c.hasRoom(1) {
		return false, nil
	}
	if o.peer != g.to {
		if ok, err := c.aim(o.peer); !ok {
			return false, err
		}
	}
	send := verbs.SendRequest{To: g.toHandle, DestQP: g.toQP, QKey: datagramKey}
	if o.flags&WithData != 0 {
		send.Flags, send.Immediate = verbs.WithImmediate, o.data
	}
	o.conn, o.started = c, true
	err := c.postWhole(o, &send)
	o.release() // it was copied
	return true, err
}

// aim finds the address handle for a peer, unless that must wait.
func (c *conn) aim(peer Addr) (ok bool, err error) {
	g, at := c.datagrams, peer.location()
	path := verbs.Path{Remote: at.ip, LID: at.lid, PKey: at.pkey, SL: uint8(at.sl)}
	handle := g.handles[path]
	if handle == nil {
		if len(g.handles) == maxHandles {
			if c.requests.Len() > 0 { // which may need theirs
				return false, nil
			}
			g.close()
		}
		zoned := path
		zoned.Remote = c.device.zoned(at.ip)
		if handle, err = c.device.pd.NewAddressHandle(zoned); err != nil {
			return false, err
		}
		g.handles[path] = handle
	}
	g.expressHandle, _ = driver.Unwrap(handle).(driver.AddressHandle)
	if g.to, g.toHandle, g.toQP = peer, handle, at.qp; at.ip.IsMulticast() {
		g.toQP = verbs.MulticastQP
	}
	return true, nil
}

func (g *datagrams) close() {
	if g == nil {
		return
	}
	for _, handle := range g.handles {
		handle.Close()
	}
	clear(g.handles)
	g.to = Addr{}
}

func (l *conn) receivedDatagram(slot []byte, c *verbs.Completion) {
	g := l.datagrams
	if path, err := verbs.ReplyPath(slot[:c.Len]); err != nil {
		l.endpoint.dropped++
	} else {
		if path != g.fromPath || c.SourceQP != g.fromQP {
			g.from, g.fromPath, g.fromQP = l.device.datagramAddr(path, c.SourceQP), path, c.SourceQP
		}
		l.takeDatagram(slot[verbs.DatagramHeaderSize:c.Len], c.Immediate, c.Flags&verbs.WithImmediate != 0)
	}
	l.free(slot)
}

// takeDatagram takes a message of the latest sender.
func (l *conn) takeDatagram(message []byte, data uint32, hasData bool) {
	if !hasData {
		data = 0
	}
	from, x := l.datagrams.from, l.endpoint.matcher
	if r := x.lane.head(extended.Untagged, 0, from, len(message)); r != nil {
		c := x.pass(r, l.endpoint, from, message)
		c.Data, c.HasData = data, hasData
		return
	}
	x.arriveOrDrop(&arrival{key: key{peer: from}, conn: l, body: message, length: len(message), kind: extended.Eager, data: data, hasData: hasData})
}

// Dropped returns how many datagrams a DGRAM endpoint has dropped for want of
// room: see [Config.MaxUnexpected]. Where datagrams are emulated, it also drops
// those that it is to send to a peer for which 1024 wait already. The device
// counts those that it drops itself.
func (e *Endpoint) Dropped() uint64 {
	e.domain.loop.Lock()
	defer e.domain.loop.Unlock()
	return e.dropped
}
