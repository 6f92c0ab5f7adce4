package lab_test

import (
	"errors"
	"testing"
	"time"

	"github.com/weft-rdma/weft/fabric"
	"github.com/weft-rdma/weft/lab"
)

// The tests of this file are faults that the model has found, each at its smallest.

// A long message that is Delivered stays with its sender until it has met its receive.
const long = 300_000

func dialMSG(t *testing.T, c *lab.Cluster) (dialer, acceptor *fabric.Endpoint) {
	listener := must(newDomain(t, c.Node(1)).Listen(c.Node(1).URL(0), fabric.Config{}))
	dialer = must(newDomain(t, c.Node(0)).NewEndpoint(fabric.Config{}))
	check(dialer.Connect(t.Context(), listener.URL()))
	acceptor = must(listener.Accept(t.Context()))
	check(dialer.Wait(t.Context()))
	return dialer, acceptor
}

func TestAMessageBehindOneThatIsCutIsNotCalledDelivered(t *testing.T) {
	lab.Run(t, lab.Config{}, func(t *testing.T, c *lab.Cluster) {
		a, b := dialMSG(t, c)
		check(a.Post(fabric.Operation{Op: fabric.OpSendTagged, Buffer: noise[:long], Flags: fabric.Delivered}))
		check(a.Post(fabric.Operation{Op: fabric.OpSend, Buffer: noise[:1], Flags: fabric.Delivered}))
		time.Sleep(time.Second)
		check(c.Node(0).SetLink(lab.Link{MTU: 1500})) // which stops the long one
		check(b.Post(fabric.Operation{Op: fabric.OpRecvTagged, Buffer: make([]byte, long)}))
		check(b.Post(fabric.Operation{Op: fabric.OpRecv, Buffer: make([]byte, 1)}))
		for _, e := range []*fabric.Endpoint{a, a, b, b} {
			if done := must(e.Queue().Wait(t.Context())); done.Err == nil {
				t.Errorf("the %v succeeded", done.Op)
			}
		}
	})
}

func TestAPeersNewConnectionDoesNotOvertakeItsLastOne(t *testing.T) {
	lab.Run(t, lab.Config{}, func(t *testing.T, c *lab.Cluster) {
		a := must(newDomain(t, c.Node(0)).NewEndpoint(fabric.Config{Type: fabric.RDM, Timeout: time.Second}))
		b := must(newDomain(t, c.Node(1)).NewEndpoint(fabric.Config{Type: fabric.RDM}))
		check(a.Post(fabric.Operation{Buffer: noise[:long], Flags: fabric.Delivered, Peer: b.Addr()}))
		check(a.SendTo(t.Context(), noise[:2], b.Addr()))

		c.Partition(c.Node(0)) // so b does not learn that a gives the connection up
		for range 3 {
			check(b.Post(fabric.Operation{Op: fabric.OpRecv, Buffer: make([]byte, long)}))
		}
		if done := must(a.Queue().Wait(t.Context())); !errors.Is(done.Err, fabric.ErrUnreachable) {
			t.Fatalf("the long send ended with %v", done.Err)
		}
		c.Heal()
		check(a.SendTo(t.Context(), noise[:3], b.Addr()))

		for _, want := range []int{0, 2, 3} {
			if done := must(b.Queue().Wait(t.Context())); done.Len != want || (done.Err != nil) != (want == 0) {
				t.Errorf("in place of the message of %d bytes came %+v", want, done)
			}
		}
	})
}
