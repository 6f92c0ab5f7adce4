package fabricsuite

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/weft-rdma/weft/fabric"
	"github.com/weft-rdma/weft/internal/test/testnet"
	"github.com/weft-rdma/weft/verbs"
)

// multicastGroup returns a group that no other test is likely to use.
func (f *fixture) multicastGroup() fabric.Addr {
	if testnet.Addr(f.near.Device()).Is4() {
		return f.addrOn(fmt.Sprintf("239.%d.%d.%d", rand.N(256), rand.N(256), rand.N(256)))
	}
	return f.addrOn(fmt.Sprintf("[ff15::%x:%x]", rand.N(1<<16), rand.N(1<<16)))
}

func (f *fixture) needMulticast() {
	if f.can(verbs.CanUD) && !f.can(verbs.CanMulticast) {
		f.wantError(f.datagramEnd(f.near, fabric.Config{}).Join(f.multicastGroup()), errors.ErrUnsupported, "no multicast")
		f.Skip("the device has UD without multicast")
	}
}

// wantPassedOver checks that the next thing which e hears from sender is not a group's.
func (f *fixture) wantPassedOver(e, sender *fabric.Endpoint, unwanted string) {
	f.Helper()
	f.persist(func(ctx context.Context) error {
		f.must(sender.SendTo(f.ctx, []byte("after "+unwanted), e.Addr()))
		for buffer := make([]byte, 100); ; {
			switch n, err := e.Recv(ctx, buffer); {
			case err != nil || string(buffer[:n]) == "after "+unwanted:
				return err
			case string(buffer[:n]) == unwanted:
				return fmt.Errorf("%v got %q, and is no member", e.Addr(), unwanted)
			}
		}
	})
}

func multicastReachesMembers(f *fixture) {
	f.needMulticast()
	config, group, other := fabric.Config{Vector: new(fabric.AddressVector)}, f.multicastGroup(), f.multicastGroup()
	sender, member := f.datagramPair(config)
	leaver, outsider := f.datagramPair(config)
	for _, e := range []*fabric.Endpoint{sender, member, leaver, outsider} {
		_, err := config.Vector.Insert(e.Addr())
		f.must(err)
	}
	f.must(errors.Join(member.Join(group), leaver.Join(group), leaver.Join(group), outsider.Join(other)))
	cast := func(message string, members ...*fabric.Endpoint) {
		for _, e := range members {
			c := f.convey(sender, e, fabric.Operation{Buffer: []byte(message), Peer: group, Flags: fabric.WithData, Data: 5})
			if c.Peer != sender.Addr() || c.Data != 5 || c.Tag != 0 {
				f.Fatalf("a group's datagram from %v completes as %+v", sender.Addr(), c)
			}
		}
	}
	cast("first", member, leaver)
	f.wantPassedOver(outsider, sender, "first")
	f.wantPassedOver(sender, sender, "first")
	f.must(errors.Join(leaver.Leave(group), sender.Join(group)))
	cast("second", member, sender)
	f.wantPassedOver(leaver, sender, "second")
}

func badMulticastIsRefused(f *fixture) {
	f.needMulticast()
	e, group := f.datagramEnd(f.near, fabric.Config{Vector: new(fabric.AddressVector)}), f.multicastGroup()
	f.wantError(e.Join(e.Addr()), fabric.ErrInvalid, "not a multicast group")
	f.wantError(e.Join(fabric.Addr{}), fabric.ErrInvalid, "not a multicast group")
	f.wantError(e.Leave(group), verbs.ErrState, "has not joined")
	f.wantError(f.endpoint(f.near, fabric.Config{Type: fabric.RDM}).Join(group), fabric.ErrInvalid, "dgram")
	if !f.can(verbs.CanUD) {
		f.wantError(f.datagramEnd(f.near, fabric.Config{}).SendTo(f.ctx, nil, group), fabric.ErrInvalid, "Vector")
	}
	f.must(e.Close())
	f.wantError(e.Join(group), fabric.ErrClosed)
}
