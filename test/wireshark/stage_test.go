//go:build interop

package wireshark

import (
	"bytes"
	"maps"
	"net/netip"
	"testing"

	"github.com/weft-rdma/weft/internal/link/sim"
	"github.com/weft-rdma/weft/internal/test/testnet"
	"github.com/weft-rdma/weft/verbs"
)

const (
	mtu      = 1024
	firstPSN = 0x123456
	qkey     = 0x1BADCAFE
	rights   = verbs.RemoteRead | verbs.RemoteWrite | verbs.RemoteAtomic | verbs.BindWindows
)

// A stage is two devices on a simulated network, and the frames that their capture must hold.
type stage struct {
	t       *testing.T
	network *sim.Network
	devices [2]*verbs.Device
	wants   []fields
}

func newStage(t *testing.T, capture string, addrs ...netip.Addr) *stage {
	s := &stage{t: t, network: sim.New(sim.Config{MTU: 1500})}
	for i, addr := range addrs {
		device, err := testnet.Attach(s.network, verbs.Config{Capture: capture}, addr)
		check(t, err)
		t.Cleanup(func() { check(t, device.Close()) })
		s.devices[i] = device
	}
	return s
}

// want asks for a frame from one side to the other that has all of the parts.
func (s *stage) want(from, to *side, parts ...fields) {
	ip := ".ipv6"
	if from.addr.Is4() {
		ip = ".ip"
	}
	all := fields{ip + ".src": from.addr.String(), ip + ".dst": to.addr.String(), ".udp.dstport": 4791, "bth.p_key": 0xFFFF, "bth.destqp": to.qp.Number()}
	for _, part := range parts {
		maps.Copy(all, part)
	}
	s.wants = append(s.wants, all)
}

// A side is a queue pair with memory that holds text.
type side struct {
	t      *testing.T
	addr   netip.Addr
	device *verbs.Device
	domain *verbs.Domain
	queue  *verbs.CompletionQueue
	qp     *verbs.QueuePair
	region *verbs.Region
}

func (s *stage) sides(kind verbs.Type) (a, b *side) {
	return newSide(s.t, s.devices[0], kind), newSide(s.t, s.devices[1], kind)
}

func newSide(t *testing.T, device *verbs.Device, kind verbs.Type) *side {
	s := &side{t: t, addr: testnet.Addr(device), device: device}
	var err error
	s.domain, err = device.NewDomain()
	check(t, err)
	s.queue, err = device.NewCompletionQueue(verbs.CompletionQueueConfig{})
	check(t, err)
	s.qp, err = s.domain.NewQueuePair(verbs.QueuePairConfig{Type: kind, SendQueue: s.queue})
	check(t, err)
	s.region, err = s.domain.Register(bytes.Repeat([]byte("warp and weft. "), 300), rights)
	check(t, err)
	return s
}

// pair returns two sides that are connected by hand.
func (s *stage) pair(kind verbs.Type) (a, b *side) {
	a, b = s.sides(kind)
	for from, to := range map[*side]*side{a: b, b: a} {
		check(s.t, from.qp.Ready(verbs.QueuePairAttributes{
			Remote: to.addr, RemoteQP: to.qp.Number(), MTU: mtu, SendPSN: firstPSN, RecvPSN: firstPSN, QKey: qkey, RNRRetries: 1,
		}))
	}
	return a, b
}

func (s *side) bytes(n int) []byte { return s.region.Bytes()[:n] }

func (s *side) postRecv() { check(s.t, s.qp.PostRecv(verbs.RecvRequest{Buffer: s.region.Bytes()})) }

func (s *side) await(want verbs.Status) {
	s.t.Helper()
	completion, err := s.queue.Wait(s.t.Context())
	check(s.t, err)
	if completion.Status != want {
		s.t.Fatalf("got the completion %+v, want the status %q", completion, want)
	}
}

func (s *side) perform(r verbs.SendRequest, want verbs.Status) {
	s.t.Helper()
	check(s.t, s.qp.PostSend(r))
	s.await(want)
}

// lend binds a window that the peer may invalidate.
func (s *side) lend() verbs.Remote {
	window, err := s.domain.NewWindow(verbs.QueuePairWindow)
	check(s.t, err)
	s.perform(verbs.SendRequest{Op: verbs.OpBind, Window: window, Buffer: s.bytes(8), Access: verbs.RemoteRead}, verbs.StatusSuccess)
	return window.Remote()
}
