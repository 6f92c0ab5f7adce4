package conformance

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net/netip"
	"strings"

	"github.com/weft-rdma/weft/internal/test/testnet"
	"github.com/weft-rdma/weft/verbs"
)

var sdpPorts = group{tests: []test{helloReachesTheListenerWhole, helloOfAWrongSizeIsRefused, sdpPortsAreApartOrTheSame}}

const helloSize, maxHello = 64, 92

// helloReplacesHeader reports whether the connection manager has a header of its own, which leaves no room for a Hello.
func (n *node) helloReplacesHeader() bool { return n.limits.MaxConnectData < helloSize }

// addressed returns a Hello with the fields that the device fills in.
func addressed(hello []byte, from netip.AddrPort, to netip.Addr) []byte {
	hello = bytes.Clone(hello)
	if hello[17] = hello[17]&0x0F | 0x60; to.Is4() {
		hello[17] ^= 0x60 ^ 0x40
	}
	binary.BigEndian.PutUint16(hello[28:], from.Port())
	clear(hello[32:64])
	copy(hello[48-to.BitLen()/8:], from.Addr().AsSlice())
	copy(hello[64-to.BitLen()/8:], to.AsSlice())
	return hello
}

func helloReachesTheListenerWhole(r *rig) {
	for _, size := range []int{helloSize, maxHello} {
		a, b := r.ends(0, verbs.QueuePairConfig{})
		listener, hello := b.listen(verbs.ListenConfig{SDP: true}), pattern(size, 1)
		clear(hello[30:32]) // which SDP reserves
		sent := bytes.Clone(hello)
		a.conn = must(a.qp.Connect(r.ctx, listener.URL(), verbs.ConnConfig{SDP: true, Data: hello}))
		request := must(listener.Next(r.ctx))
		b.conn = must(request.Accept(b.qp, verbs.ConnConfig{Data: pattern(24, 2)}))
		check(a.conn.Wait(r.ctx))
		sameBytes("the dialer's own Hello", hello, sent)
		if _, from, _ := strings.Cut(a.conn.LocalURL(), "://"); a.helloReplacesHeader() {
			hello = addressed(hello, netip.MustParseAddrPort(from), testnet.Addr(b.device))
		}
		samePadded("the Hello", request.Offer().Data, hello)
		samePadded("the HelloAck", a.conn.PeerData(), pattern(24, 2))
		equal("the offer's SDP", request.Offer().SDP, true)
		equal("the dialer's URL", request.RemoteURL(), a.conn.LocalURL())
		a.reaches(b)
	}
}

func helloOfAWrongSizeIsRefused(r *rig) {
	e := r.node(0).rc()
	url := e.listen(verbs.ListenConfig{SDP: true}).URL()
	refused(errorOf(e.qp.Connect(r.ctx, url, verbs.ConnConfig{SDP: true, Data: make([]byte, helloSize-1)})), verbs.ErrInvalid, helloSize)
	refused(errorOf(e.qp.Connect(r.ctx, url, verbs.ConnConfig{SDP: true, Data: make([]byte, maxHello+1)})), verbs.ErrLimit, maxHello)
	refused(errorOf(e.device.Listen(url, verbs.ListenConfig{SDP: true, Datagram: true})), verbs.ErrInvalid, "SDP")
}

func sdpPortsAreApartOrTheSame(r *rig) {
	a, b := r.ends(0, verbs.QueuePairConfig{})
	sdp, hello := b.listen(verbs.ListenConfig{SDP: true}), verbs.ConnConfig{SDP: true, Data: make([]byte, helloSize)}
	refused(errorOf(b.device.Listen(sdp.URL(), verbs.ListenConfig{SDP: true})), verbs.ErrAddrInUse)
	if !r.net.Env.Virtual() { // where devices share the address
		refused(errorOf(a.device.Listen(sdp.URL(), verbs.ListenConfig{SDP: true})), verbs.ErrAddrInUse)
	}
	plain, err := b.device.Listen(sdp.URL(), verbs.ListenConfig{})
	if !b.helloReplacesHeader() || b.isAdapter() { // whose system has no ports for SDP
		refused(err, verbs.ErrAddrInUse)
		connectAt(sdp, a, b, verbs.ConnConfig{})
		return
	}
	if errors.Is(err, verbs.ErrAddrInUse) && !r.net.Env.Virtual() {
		r.Skip("another test has drawn the same port")
	}
	check(err)
	connectAt(plain, a, b, verbs.ConnConfig{})
	connectAt(sdp, a.rc(), b.rc(), hello)
	check(sdp.Close())
	refused(errorOf(a.rc().qp.Dial(r.ctx, plain.URL(), hello)), verbs.ErrNoListener)
}
