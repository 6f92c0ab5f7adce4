package roce_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weft-rdma/weft/internal/device/roce"
	"github.com/weft-rdma/weft/internal/driver"
	"github.com/weft-rdma/weft/internal/link/sim"
	"github.com/weft-rdma/weft/internal/test/testnet"
	"github.com/weft-rdma/weft/internal/wire/mad"
	"github.com/weft-rdma/weft/verbs"
)

// disturb loses the first message of a kind if copyAfter is negative, and else repeats it after that time.
func disturb(n *testnet.Net, kind mad.Kind, copyAfter time.Duration) (met *atomic.Bool) {
	met = new(atomic.Bool)
	n.Wire.SetFilter(func(p *sim.Packet) bool {
		if h, _ := decode(p.Data); h.message.Kind != kind || met.Swap(true) {
			return true
		}
		if copyAfter >= 0 {
			time.AfterFunc(copyAfter, func() { n.Wire.Inject(*p) })
		}
		return copyAfter >= 0
	})
	return met
}

// wantNoRequest checks that a repeated message was not taken for a new request.
func wantNoRequest(t *testing.T, l *verbs.Listener) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	if _, err := l.Next(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a second request came, or the error %v", err)
	}
}

func lifeOfAConnection(t *testing.T, a, b *node) {
	l, qp := b.listen(verbs.ListenConfig{}), a.newQP(verbs.RC)
	dialed, err := qp.Connect(t.Context(), l.URL(), verbs.ConnConfig{})
	must(t, err)
	request, err := l.Next(t.Context())
	must(t, err)
	time.Sleep(100 * time.Millisecond) // for the dialer to ask again, and be told to wait
	accepted, err := request.Accept(b.newQP(verbs.RC), verbs.ConnConfig{})
	must(t, err)
	must(t, errors.Join(dialed.Wait(t.Context()), accepted.Wait(t.Context())))
	wantNoRequest(t, l)
	(&connection{a: a, b: b, aQP: qp}).move(verbs.OpWrite)
	must(t, dialed.Close())
	<-accepted.Context().Done()
	if cause := context.Cause(accepted.Context()); !errors.Is(cause, verbs.ErrDisconnected) {
		t.Errorf("the connection ended with %v", cause)
	}
	wantNoRequest(t, l)
}

func lifeOfARejection(t *testing.T, a, b *node) {
	l := b.listen(verbs.ListenConfig{})
	dialed, err := a.newQP(verbs.RC).Connect(t.Context(), l.URL(), verbs.ConnConfig{})
	must(t, err)
	request, err := l.Next(t.Context())
	must(t, err)
	must(t, request.Reject([]byte("no")))
	if data, ok := verbs.RejectData(dialed.Wait(t.Context())); !ok || string(data[:2]) != "no" {
		t.Errorf("the dial ended with %v", dialed.Wait(t.Context()))
	}
	wantNoRequest(t, l)
}

func lifeOfAResolution(t *testing.T, a, b *node) {
	l, qp := b.listen(verbs.ListenConfig{Datagram: true}), b.newQP(verbs.UD)
	answered := make(chan error)
	go func() {
		request, err := l.Next(t.Context())
		if err == nil {
			err = request.Answer(qp, nil)
		}
		answered <- err
	}()
	service, err := a.Resolve(t.Context(), l.URL(), nil)
	if must(t, errors.Join(err, <-answered)); service.QueuePair != qp.Number() {
		t.Errorf("resolved %+v", service)
	}
	wantNoRequest(t, l)
}

func TestEachMessageMayBeLostOrRepeated(t *testing.T) {
	for _, c := range []struct {
		name  string
		life  func(t *testing.T, a, b *node)
		kinds []mad.Kind
	}{
		{"connection", lifeOfAConnection, []mad.Kind{mad.Request, mad.Pending, mad.Reply, mad.ReadyToUse, mad.DisconnectRequest, mad.DisconnectReply}},
		{"rejection", lifeOfARejection, []mad.Kind{mad.Request, mad.Reject}},
		{"resolution", lifeOfAResolution, []mad.Kind{mad.ResolveRequest, mad.ResolveReply}},
	} {
		for _, kind := range c.kinds {
			for _, copyAfter := range []time.Duration{-1, 0, 500 * time.Millisecond, 1500 * time.Millisecond} {
				t.Run(fmt.Sprintf("%s/%#x/%v", c.name, kind, copyAfter), func(t *testing.T) {
					testnet.Simulated.Run(t, func(t *testing.T, n *testnet.Net) {
						a, b, met := newNode(t, n.Open(), 8), newNode(t, n.Open(), 8), disturb(n, kind, copyAfter)
						c.life(t, a, b)
						time.Sleep(time.Second)
						before := a.Counters().PacketsSent + b.Counters().PacketsSent
						time.Sleep(time.Minute)
						if late := a.Counters().PacketsSent + b.Counters().PacketsSent - before; late > 0 || !met.Load() {
							t.Errorf("%d packets left after the end; the message was seen: %t", late, met.Load())
						}
					})
				})
			}
		}
	}
}

func TestTheLowerMTUIsAgreedWhicheverEndHasIt(t *testing.T) {
	testnet.Simulated.Run(t, func(t *testing.T, n *testnet.Net) {
		addr := netip.MustParseAddr("10.200.0.2")
		l, err := n.Wire.Attach(addr)
		must(t, err)
		device, err := roce.OpenOn(l, l.Addrs(), 1500, driver.Config{})
		must(t, err)
		defer device.Close()
		narrow, wide := newNode(t, driver.Wrap(device).(*verbs.Device), 10_000), newNode(t, n.Open(), 10_000)
		rejected := disturb(n, mad.Reject, 0)
		for _, c := range []*connection{connect(wide, narrow), connect(narrow, wide)} {
			_, a := c.aQP.Query()
			_, b := c.bQP.Query()
			if a.MTU != 1024 || b.MTU != 1024 || !rejected.Load() {
				t.Errorf("the MTUs are %d and %d", a.MTU, b.MTU)
			}
			c.move(verbs.OpWrite)
		}
	})
}

func TestARejectedMTUIsHalvedDownToTheLeast(t *testing.T) {
	runScript(t, func(s *script) {
		conn, err := s.newQP(verbs.RC).Connect(s.t.Context(), scriptAddr.String()+":7471", verbs.ConnConfig{})
		must(s.t, err)
		time.Sleep(time.Millisecond)
		for mtu := 4096; mtu >= 256; mtu /= 2 {
			asked := s.hear()
			if len(asked) != 1 || asked[0].message.MTU != mtu {
				s.t.Fatalf("heard %+v, want a request for the MTU %d", asked, mtu)
			}
			s.tell(mad.Message{Kind: mad.Reject, RemoteID: asked[0].message.LocalID, Reason: mad.ReasonBadMTU})
		}
		if err := conn.Wait(s.t.Context()); !errors.Is(err, verbs.ErrRejected) {
			s.t.Errorf("the dial ended with %v", err)
		}
	})
}

func TestABadRequestIsRejectedWithItsReason(t *testing.T) {
	runScript(t, func(s *script) {
		l := s.listen(verbs.ListenConfig{})
		for reason, spoil := range map[uint16]func(*mad.Message){
			mad.ReasonNoListener:   func(m *mad.Message) { m.Service ^= 1 },
			mad.ReasonBadTransport: func(m *mad.Message) { m.Transport = 1 },
			mad.ReasonBadGID:       func(m *mad.Message) { m.LocalGID = m.LocalGID.Next() },
			mad.ReasonBadMTU:       func(m *mad.Message) { m.MTU = 0 },
		} {
			request := s.request(l, uint32(reason))
			spoil(&request)
			s.tell(request)
			if got := s.hear(); len(got) != 1 || got[0].message.Reason != reason || got[0].message.RemoteID != request.LocalID {
				s.t.Errorf("heard %+v, want reason %d", got, reason)
			}
		}
		wantNoRequest(s.t, l)
	})
}
