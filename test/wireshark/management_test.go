//go:build interop

package wireshark

import (
	"errors"
	"net/netip"
	"time"

	"github.com/weft-rdma/weft/verbs"
)

const (
	port           = 7471
	reasonNoOne    = 8
	reasonConsumer = 28
)

// mad describes a message of the connection manager.
func mad(attribute int) fields {
	return fields{
		"bth.opcode": 0x64, "bth.destqp": 1, "deth.srcqp": 1, "deth.q_key": 0x80010000,
		"mad.baseversion": 1, "mad.mgmtclass": 7, "mad.classversion": 2, "mad.method": 3, "mad.attributeid": attribute,
	}
}

func (s *side) url() string { return netip.AddrPortFrom(s.addr, port).String() }

func (s *side) listen(datagram bool) *verbs.Listener {
	listener, err := s.device.Listen(s.url(), verbs.ListenConfig{Datagram: datagram})
	check(s.t, err)
	return listener
}

func (s *stage) request(a, b *side, config verbs.ConnConfig) (*verbs.Conn, *verbs.Request) {
	listener := b.listen(false)
	defer listener.Close()
	conn, err := a.qp.Connect(s.t.Context(), b.url(), config)
	check(s.t, err)
	request, err := listener.Next(s.t.Context())
	check(s.t, err)
	return conn, request
}

func addressesOfRequest(a, b *side) fields {
	from, to := a.addr.String(), b.addr.String()
	if a.addr.Is4() {
		return fields{
			"cm.req.ip_cm.ipv": 4, "cm.req.ip_cm.sip4": from, "cm.req.ip_cm.dip4": to,
			"cm.req.prim_localgid_ipv4": from, "cm.req.prim_remotegid_ipv4": to,
		}
	}
	return fields{
		"cm.req.ip_cm.ipv": 6, "cm.req.ip_cm.sip6": from, "cm.req.ip_cm.dip6": to,
		"cm.req.prim_localgid": from, "cm.req.prim_remotegid": to,
	}
}

// connection is accepted late, carries a message, idles until it is probed, and ends.
func connection(s *stage) {
	a, b := s.sides(verbs.RC)
	hello, welcome := []byte("hello"), []byte("welcome")
	conn, request := s.request(a, b, verbs.ConnConfig{
		Data: hello, MaxReads: 3, MaxInboundReads: 5, Retries: 6, RNRRetries: 4, Timeout: 4096 << 14, TrafficClass: 0x20,
	})
	time.Sleep(time.Second)
	b.postRecv()
	_, err := request.Accept(b.qp, verbs.ConnConfig{Data: welcome, RNRRetries: 2, KeepAlive: verbs.Forever})
	check(s.t, err)
	check(s.t, conn.Wait(s.t.Context()))
	_, settings := a.qp.Query()
	a.perform(verbs.SendRequest{Buffer: a.bytes(short)}, verbs.StatusSuccess)
	time.Sleep(10 * time.Second)
	check(s.t, conn.Close())
	time.Sleep(time.Second)

	s.want(a, b, mad(0x10), addressesOfRequest(a, b), fields{
		"cm.req.serviceid.protocol": 6, "cm.req.serviceid.dport": port, "cm.req.localqpn": a.qp.Number(),
		"cm.req.startpsn": settings.RecvPSN, "cm.req.initdepth": 3, "cm.req.responderres": 5, "cm.req.retrcount": 6,
		"cm.req.rnrretrcount": 4, "cm.req.prim_localacktout": 14, "cm.req.pppmtu": 3, "cm.req.pkey": 0xFFFF,
		"cm.req.prim_tfcclass": 0x20, "cm.req.ip_cm.private": hello,
	})
	s.want(b, a, mad(0x11))
	s.want(b, a, mad(0x13), fields{
		"cm.rep.localqpn": b.qp.Number(), "cm.rep.startpsn": settings.SendPSN, "cm.rep.respres": 3, "cm.rep.initdepth": 5,
		"cm.rep.rnrretrcount": 2, "cm.rep.private": welcome,
	})
	s.want(a, b, mad(0x14))
	s.want(a, b, fields{"bth.opcode": 0x04, "bth.psn": settings.SendPSN})
	s.want(a, b, fields{"bth.opcode": 0x0A, "bth.psn": settings.SendPSN, "reth.dmalen": 0})
	s.want(a, b, mad(0x15), fields{"cm.req.remoteqpneecn": b.qp.Number()})
	s.want(b, a, mad(0x16))
}

func rejections(s *stage) {
	a, b := s.sides(verbs.RC)
	excuse := []byte("not today")
	conn, request := s.request(a, b, verbs.ConnConfig{})
	check(s.t, request.Reject(excuse))
	s.expectError(conn.Wait(s.t.Context()), verbs.ErrRejected)
	s.want(b, a, mad(0x12), fields{"cm.rej.msgrej": 0, "cm.rej.reason": reasonConsumer, "cm.rej.private": excuse})

	a, b = s.sides(verbs.RC)
	_, err := a.qp.Dial(s.t.Context(), b.url(), verbs.ConnConfig{})
	s.expectError(err, verbs.ErrNoListener)
	s.want(b, a, mad(0x12), fields{"cm.rej.reason": reasonNoOne})
}

func (s *stage) expectError(err, want error) {
	s.t.Helper()
	if !errors.Is(err, want) {
		s.t.Fatalf("got %v, want %v", err, want)
	}
}

// Wireshark names the two messages of a resolution, and decodes only their common header.
func resolution(s *stage) {
	a, b := s.pair(verbs.UD)
	listener, done := b.listen(true), make(chan error)
	go func() {
		_, err := a.device.Resolve(s.t.Context(), b.url(), nil)
		done <- err
	}()
	request, err := listener.Next(s.t.Context())
	check(s.t, err)
	check(s.t, request.Answer(b.qp, nil))
	check(s.t, <-done)
	s.want(a, b, mad(0x17))
	s.want(b, a, mad(0x18))
}
