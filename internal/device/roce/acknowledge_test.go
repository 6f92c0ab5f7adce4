package roce_test

import (
	"errors"
	"testing"
	"time"

	"github.com/weft-rdma/weft/internal/link/sim"
	"github.com/weft-rdma/weft/internal/test/testnet"
	"github.com/weft-rdma/weft/internal/wire/ib"
	"github.com/weft-rdma/weft/verbs"
)

// Soft-RoCE would take such an acknowledgement for a read's last packet, were that lost.
func TestNoAcknowledgementCarriesTheNumberOfARead(t *testing.T) {
	testnet.Simulated.Run(t, func(t *testing.T, n *testnet.Net) {
		check := func(err error) {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
		}
		device := n.Open()
		domain, err := device.NewDomain()
		check(err)
		queue, err := device.NewCompletionQueue(verbs.CompletionQueueConfig{})
		check(err)
		region, err := domain.Alloc(8, verbs.RemoteRead|verbs.RemoteWrite)
		check(err)
		qp, err := domain.NewQueuePair(verbs.QueuePairConfig{SendQueue: queue})
		check(errors.Join(err, qp.Ready(verbs.QueuePairAttributes{Remote: testnet.Addr(device), RemoteQP: qp.Number()})))

		const readPSN = 1
		writes := make(chan sim.Packet, 1)
		n.Wire.SetFilter(func(p *sim.Packet) bool {
			var h ib.Header
			if _, err := h.Parse(p.Data); err != nil || h.Opcode == ib.Acknowledge && h.PSN == readPSN {
				t.Errorf("sent %+v (%v)", h, err)
			}
			if h.Opcode == ib.WriteOnly {
				writes <- *p
			}
			return true
		})
		check(qp.PostSend(
			verbs.SendRequest{Op: verbs.OpWrite, Buffer: region.Bytes(), Remote: region.Remote(), Flags: verbs.Unsignaled},
			verbs.SendRequest{Op: verbs.OpRead, Buffer: region.Bytes(), Remote: region.Remote()}))
		completion, err := queue.Wait(t.Context())
		check(errors.Join(err, completion.Err))
		time.Sleep(time.Second)

		sent := device.Counters().PacketsSent
		n.Wire.Inject(<-writes)
		time.Sleep(time.Second)
		if answers := device.Counters().PacketsSent - sent; answers != 1 {
			t.Errorf("the write's duplicate got %d answers", answers)
		}
	})
}
