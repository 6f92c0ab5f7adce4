package conformance

import (
	"errors"
	"math/rand/v2"
	"net/netip"

	"github.com/weft-rdma/weft/internal/test/testnet"
	"github.com/weft-rdma/weft/internal/wire/ib"
	"github.com/weft-rdma/weft/verbs"
)

var multicast = group{lossless: true, tests: []test{
	everyMemberGetsOneCopy, onlyMembersWithTheQKeyGetACopy, leaveAndCloseEndAMembership, burstReachesEveryMemberInOrder,
	groupsRefuseWhatMakesNoSense, groupsAreLimited, multicastNeedsItsCapability,
}}

var multicastScripts = group{lossless: true, virtual: true, tests: []test{multicastWorksOverIPv6}}

// newGroup returns a group that no other test is likely to use.
func (n *node) newGroup() netip.Addr {
	a, b, c := byte(rand.Uint32()), byte(rand.Uint32()), byte(rand.Uint32())
	if testnet.Addr(n.device).Is4() {
		return netip.AddrFrom4([4]byte{239, a, b, c})
	}
	return netip.AddrFrom16([16]byte{0xFF, 0x15, 13: a, b, c})
}

func (n *node) member(group netip.Addr) *end {
	e := n.datagramEnd()
	check(e.qp.Join(group))
	return e
}

// toGroup returns the request that sends content to a group.
func (e *end) toGroup(group netip.Addr, content []byte) verbs.SendRequest {
	to := must(e.domain.NewAddressHandle(verbs.Path{Remote: group}))
	return verbs.SendRequest{Flags: verbs.Unsignaled, Buffer: e.buffer(content), To: to, DestQP: verbs.MulticastQP, QKey: qkey}
}

// multicasts checks that a datagram gets to each of the members, and returns the last one's header.
func (e *end) multicasts(group netip.Addr, content []byte, members ...*end) (header []byte) {
	var buffers [][]byte
	for _, member := range members {
		buffers = append(buffers, member.expect(1, verbs.DatagramHeaderSize+len(content)))
	}
	e.post(e.toGroup(group, content))
	for i, member := range members {
		equal("the sender", member.done(1).SourceQP, e.qp.Number())
		member.holds(buffers[i][verbs.DatagramHeaderSize:], content)
		header = buffers[i][:verbs.DatagramHeaderSize]
		parsed, _ := ib.ParseGRH(header)
		equal("the header's source", parsed.Src, testnet.PathTo(e.device).Remote)
		equal("the header's destination", parsed.Dst, group)
	}
	return header
}

// overlooked checks that the ends got no datagram since they last had a receive, and get none now.
func overlooked(ends ...*end) {
	for _, e := range ends {
		e.expect(9, verbs.DatagramHeaderSize+e.mtu())
		e.quiet()
		equal("DropNoReceive", e.device.Counters().DropNoReceive, 0)
	}
}

func everyMemberGetsOneCopy(r *rig) {
	a, b, c := r.node(verbs.CanMulticast), r.node(verbs.CanMulticast), r.node(verbs.CanMulticast)
	group := a.newGroup()
	members := []*end{a.member(group), a.member(group), b.member(group), b.member(group), c.member(group)}
	sender, last := members[0], members[4]
	check(last.qp.Join(group))
	var header []byte
	for _, size := range []int{0, 1, a.limits.MTU} {
		header = sender.multicasts(group, pattern(size, 1), members...)
	}
	back := must(c.domain.NewAddressHandle(must(verbs.ReplyPath(header))))
	last.delivers(verbs.SendRequest{Buffer: c.buffer(pattern(8, 2)), To: back, DestQP: sender.qp.Number(), QKey: qkey}, sender)
	overlooked(members...)
}

func multicastWorksOverIPv6(r *rig) {
	a, b := r.nodeOn(r.net.OpenAt(netip.MustParseAddr("fd00::1"))), r.nodeOn(r.net.OpenAt(netip.MustParseAddr("fd00::2")))
	a.need(verbs.CanMulticast)
	group := a.newGroup()
	sender := a.member(group)
	sender.multicasts(group, pattern(100, 1), sender, b.member(group))
}

func onlyMembersWithTheQKeyGetACopy(r *rig) {
	sender, n := r.node(verbs.CanMulticast).datagramEnd(), r.node(verbs.CanMulticast)
	group := n.newGroup()
	otherKey, unready := n.end(verbs.QueuePairConfig{Type: verbs.UD}), n.end(verbs.QueuePairConfig{Type: verbs.UD})
	check(otherKey.qp.Ready(verbs.QueuePairAttributes{QKey: qkey + 1}))
	check(errors.Join(otherKey.qp.Join(group), unready.qp.Join(group)))
	outsider, ofAnother := n.datagramEnd(), n.member(n.newGroup())
	sender.multicasts(group, pattern(8, 1), n.member(group))
	overlooked(sender, outsider, ofAnother, otherKey, unready)
	n.drops("DropWrongQKey", func(c verbs.Counters) uint64 { return c.DropWrongQKey })
}

func leaveAndCloseEndAMembership(r *rig) {
	sender, n := r.node(verbs.CanMulticast).datagramEnd(), r.node(verbs.CanMulticast)
	group := n.newGroup()
	leaver, closer, stayer, departed := n.member(group), n.member(group), n.member(group), r.node(0).member(group)
	sender.multicasts(group, pattern(8, 1), leaver, closer, stayer, departed)
	check(errors.Join(leaver.qp.Leave(group), closer.qp.Close(), departed.device.Close()))
	refused(leaver.qp.Leave(group), verbs.ErrState, group)
	refused(closer.qp.Join(group), verbs.ErrClosed)
	sender.multicasts(group, pattern(8, 2), stayer)
	overlooked(leaver)

	check(stayer.qp.Leave(group))
	sender.multicasts(group, pattern(8, 3), r.node(0).member(group))
	overlooked(stayer)
	sender.multicasts(group, pattern(8, 4), n.member(group))
}

func burstReachesEveryMemberInOrder(r *rig) {
	const count, size = 32, 500
	sender := r.node(verbs.CanMulticast).datagramEnd()
	group := sender.newGroup()
	members := map[*end][][]byte{r.node(0).member(group): nil, r.node(0).member(group): nil}
	var burst []verbs.SendRequest
	for i := range count {
		burst = append(burst, sender.toGroup(group, pattern(size, i)))
		for member := range members {
			members[member] = append(members[member], member.expect(uint64(i), verbs.DatagramHeaderSize+size))
		}
	}
	sender.post(burst...)
	for member, buffers := range members {
		for i, buffer := range buffers {
			member.done(uint64(i))
			member.holds(buffer[verbs.DatagramHeaderSize:], pattern(size, i))
		}
	}
}

func groupsRefuseWhatMakesNoSense(r *rig) {
	e := r.node(verbs.CanMulticast).datagramEnd()
	group, otherVersion := e.newGroup(), netip.MustParseAddr("ff15::1")
	if group.Is6() {
		otherVersion = netip.MustParseAddr("239.0.0.1")
	}
	refused(e.qp.Join(netip.Addr{}), verbs.ErrInvalid, "multicast")
	refused(e.qp.Join(testnet.Addr(e.device)), verbs.ErrInvalid, "multicast")
	refused(e.rc().qp.Join(group), verbs.ErrInvalid, "UD")
	refused(e.qp.Join(otherVersion), errors.ErrUnsupported, "IP version")
	refused(errorOf(e.domain.NewAddressHandle(verbs.Path{Remote: otherVersion})), errors.ErrUnsupported, "IP version")
	request := e.toGroup(group, nil)
	request.DestQP = e.qp.Number()
	refused(e.qp.PostSend(request), verbs.ErrInvalid, "MulticastQP")
	if e.can(verbs.CanConnectByHand) {
		refused(e.rc().qp.Ready(verbs.QueuePairAttributes{Remote: group, RemoteQP: 2}), verbs.ErrInvalid, "one peer")
	}
}

func groupsAreLimited(r *rig) {
	const limit = 256
	e := r.node(verbs.CanMulticast).datagramEnd()
	group := e.newGroup()
	for range limit {
		if group = group.Next(); !group.IsMulticast() {
			group = netip.MustParseAddr("239.0.0.0")
		}
		check(e.qp.Join(group))
	}
	extra, other := e.newGroup(), e.member(group)
	refused(other.qp.Join(extra), verbs.ErrLimit, limit)
	check(e.qp.Close())
	check(other.qp.Join(extra))
	other.multicasts(group, pattern(8, 1), other)
}

func multicastNeedsItsCapability(r *rig) {
	n := r.node(0)
	if n.can(verbs.CanMulticast) {
		r.Skip("the device has the capability")
	}
	refused(n.rc().qp.Join(n.newGroup()), errors.ErrUnsupported, "multicast")
	refused(errorOf(n.domain.NewAddressHandle(verbs.Path{Remote: n.newGroup()})), errors.ErrUnsupported)
}
