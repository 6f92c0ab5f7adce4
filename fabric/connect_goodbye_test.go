package fabric_test

import (
	"errors"
	"io"
	"testing"
	"time"

	"github.com/weft-rdma/weft/fabric"
	"github.com/weft-rdma/weft/internal/link/sim"
	"github.com/weft-rdma/weft/internal/test/testnet"
)

func TestAStuckEndpointCostsNoOtherOfItsDomainAGoodbye(t *testing.T) {
	env := testnet.Env{Sim: sim.Config{Delay: 50 * time.Millisecond}, Disguise: testnet.Disguise{Odd: true}}
	env.Run(t, func(t *testing.T, n *testnet.Net) {
		ctx, near, far := t.Context(), must(fabric.NewDomain(n.Open())), must(fabric.NewDomain(n.Open()))
		defer far.Close()
		l := must(far.Listen(testnet.ListenURL(far.Device()), fabric.Config{}))
		var ends, peers [16]*fabric.Endpoint
		for i := range ends {
			// An adapter asks for goodbyes, also when its data leaves no room for the marker.
			ends[i] = must(near.NewEndpoint(fabric.Config{Data: make([]byte, fabric.MaxConnData)}))
			noError(t, ends[i].Connect(ctx, l.URL()))
			peers[i] = must(l.Accept(ctx))
			noError(t, ends[i].Wait(ctx))
		}
		noError(t, ends[0].Post(fabric.Operation{Flags: fabric.Silent | fabric.Delivered})) // which is never received
		for _, e := range ends[1:] {
			noError(t, e.Post(fabric.Operation{Flags: fabric.Silent}))
		}
		if err := near.Close(); !errors.Is(err, fabric.ErrUndelivered) {
			t.Errorf("Close returned %v", err)
		}
		for i, peer := range peers[1:] {
			must(peer.Recv(ctx, nil))
			if _, err := peer.Recv(ctx, nil); !errors.Is(err, io.EOF) {
				t.Errorf("peer %d got %v", i+1, err)
			}
		}
		if err := peers[0].Send(ctx, make([]byte, 1<<20)); !errors.Is(err, fabric.ErrAborted) {
			t.Errorf("the peer that lost a message got %v", err)
		}
	})
}
