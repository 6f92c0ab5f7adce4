package ibv

import (
	"cmp"
	"context"
	"net/netip"

	"github.com/weft-rdma/weft/internal/device/ibv/rdma"
	"github.com/weft-rdma/weft/internal/device/soft"
	"github.com/weft-rdma/weft/internal/driver"
	"github.com/weft-rdma/weft/internal/worker"
)

// A group is the device's part in a multicast group. The connection manager
// tells the subnet's manager of it or, on Ethernet, the switches.
type group struct {
	device  *device
	addr    netip.Addr
	id      *rdma.ID
	users   int
	path    rdma.AHAttr
	joined  bool
	err     error
	changed worker.Signal
}

// enter adds a user to a group. It releases the lock while the device joins.
func (d *device) enter(addr netip.Addr) (g *group, err error) {
	if g = d.groups[addr]; g == nil {
		if g, err = d.newGroup(addr); err != nil {
			return nil, err
		}
	}
	g.users++
	ctx, cancel := context.WithTimeout(context.Background(), driver.DefaultConnectTimeout)
	defer cancel()
	if err := cmp.Or(d.Block(ctx, &g.changed, func() bool { return g.joined || g.err != nil }), g.err); err != nil {
		g.leave()
		return nil, err
	}
	return g, nil
}

func (d *device) newGroup(addr netip.Addr) (*group, error) {
	local, err := d.sourceFor(addr)
	if err = cmp.Or(err, soft.CheckGroups(len(d.groups))); err != nil {
		return nil, err
	}
	g := &group{device: d, addr: addr}
	if g.id, err = d.newID(rdma.SpaceUDP, netip.AddrPortFrom(local, 0), g); err != nil {
		return nil, err
	}
	if err := g.id.Join(addr); err != nil {
		d.drop(g.id)
		return nil, d.refused("join the group", err)
	}
	d.groups[addr] = g
	return g, nil
}

func (g *group) handle(e *rdma.Event) {
	switch e.Kind {
	case rdma.Joined:
		g.path, g.joined = e.UD.Path, true
		g.changed.Raise()
	case rdma.JoinError:
		g.abort(g.device.refused("join the group", errnoOf(e)))
	}
}

func (g *group) abort(cause error) {
	g.err = cause
	g.changed.Raise()
}

// leave undoes enter, for a group that may be nil.
func (g *group) leave() {
	if g == nil || g.device.Closed {
		return
	}
	if g.users--; g.users == 0 {
		_ = g.id.Leave(g.addr) // if that fails the drop does it
		g.device.drop(g.id)
		delete(g.device.groups, g.addr)
	}
}

func (q *queuePair) Join(addr netip.Addr) error {
	d := q.device
	d.Lock()
	defer d.Unlock()
	g, err := d.enter(addr)
	if err = cmp.Or(q.check("queue pair"), err); err != nil || q.groups[addr] != nil {
		g.leave()
		return err
	}
	if err := q.qp.SetMember(g.path, true); err != nil {
		g.leave()
		return d.refused("add a queue pair to the group", err)
	}
	if q.groups == nil {
		q.groups = map[netip.Addr]*group{}
	}
	q.groups[addr] = g
	return nil
}

func (q *queuePair) Leave(addr netip.Addr) error {
	q.device.Lock()
	defer q.device.Unlock()
	if err := q.check("queue pair"); err != nil {
		return err
	}
	if q.groups[addr] == nil {
		return soft.ErrNotAMember
	}
	q.leave(addr)
	return nil
}

func (q *queuePair) leave(addr netip.Addr) {
	g := q.groups[addr]
	_ = q.qp.SetMember(g.path, false) // only an adapter that is gone refuses
	g.leave()
	delete(q.groups, addr)
}
