package lab_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/weft-rdma/weft/fabric"
	"github.com/weft-rdma/weft/lab"
	"github.com/weft-rdma/weft/sdp"
	"github.com/weft-rdma/weft/verbs"
)

func TestAPartitionPartsOnlyItsSidesUntilItHeals(t *testing.T) {
	lab.Run(t, lab.Config{Nodes: 5}, func(t *testing.T, c *lab.Cluster) {
		expect := func(sides string) {
			for i, from := range c.Nodes() {
				for j, to := range c.Nodes() {
					if reached := len(datagrams(from, to, 1)) == 1; reached != (sides[i] == sides[j]) {
						t.Errorf("with sides %s, from %d to %d: %v", sides, i, j, reached)
					}
				}
			}
		}
		c.Partition(c.Node(0), c.Node(1))
		c.Partition(c.Node(2))
		c.Node(0).Restart()
		expect("aabcc")
		c.Heal()
		expect("aaaaa")
	})
}

func TestAConnectionOutlivesAShortPartitionOnly(t *testing.T) {
	lab.Run(t, lab.Config{}, func(t *testing.T, c *lab.Cluster) {
		a, b := connect(t, c.Node(0), c.Node(1), 100)
		c.Partition(c.Node(0))
		time.AfterFunc(5*time.Second, c.Heal)
		if took := a.write(t, b); took < 5*time.Second {
			t.Errorf("a write crossed the partition in %v", took)
		}
		c.Partition(c.Node(0))
		if _, err := a.do(t, verbs.OpWrite, b, 1); !errors.Is(err, verbs.ErrUnreachable) {
			t.Errorf("a write ended with %v", err)
		}
	})
}

func TestAKilledNodeIsSilentAtOnce(t *testing.T) {
	lab.Run(t, lab.Config{}, func(t *testing.T, c *lab.Cluster) {
		a, b := connect(t, c.Node(0), c.Node(1), 64<<10)
		// Some of the write is held by the faults, and the rest waits for the link.
		check(c.Node(0).SetLink(lab.Link{Bandwidth: 1e6, Reorder: 0.5}))
		check(a.qp.PostSend(verbs.SendRequest{Op: verbs.OpWrite, Buffer: a.region.Bytes(), Remote: b.region.Remote()}))
		before, start := c.Node(1).Device().Counters().PacketsReceived, time.Now()
		if c.Node(0).Kill(); time.Since(start) != 0 {
			t.Errorf("Kill took %v", time.Since(start))
		}
		<-b.conn.Context().Done()
		heard := c.Node(1).Device().Counters().PacketsReceived - before
		if cause := context.Cause(b.conn.Context()); heard != 0 || !errors.Is(cause, verbs.ErrUnreachable) {
			t.Errorf("the peer got %d packets, and learned that %v", heard, cause)
		}
	})
}

func TestClosingADeviceTellsItsPeers(t *testing.T) {
	lab.Run(t, lab.Config{}, func(t *testing.T, c *lab.Cluster) {
		_, b := connect(t, c.Node(0), c.Node(1), 1)
		check(c.Node(0).Device().Close())
		if cause := context.Cause(b.conn.Context()); !errors.Is(cause, verbs.ErrDisconnected) {
			t.Errorf("the peer learned that %v", cause)
		}
	})
}

func second[T any](_ T, err error) error { return err }

// waits returns calls of each package that wait on node 0 for something that never comes.
func waits(t *testing.T, c *lab.Cluster) map[string]func() error {
	ctx, n, device := t.Context(), c.Node(0), c.Node(0).Device()
	rc, _ := connect(t, n, c.Node(1), 1)
	listener := must(device.Listen(n.URL(1), verbs.ListenConfig{}))

	domain, peer := newDomain(t, n), newDomain(t, c.Node(1))
	passive, peerListener := must(domain.Listen(n.URL(2), fabric.Config{})), must(peer.Listen(c.Node(1).URL(2), fabric.Config{}))
	go func() { must(peerListener.Accept(ctx)) }()
	msg := must(domain.Dial(ctx, peerListener.URL(), fabric.Config{}))
	rdm, dgram := must(domain.NewEndpoint(fabric.Config{Type: fabric.RDM})), must(domain.NewEndpoint(fabric.Config{Type: fabric.DGRAM}))
	shared := must(domain.NewSharedQueue(fabric.SharedQueueConfig{}))
	unconnected := must(domain.NewEndpoint(fabric.Config{}))
	events, counter := must(domain.NewEventQueue()), must(domain.NewCounter())

	sockets := must((&sdp.ListenConfig{Config: sdp.Config{Device: device}}).Listen(n.URL(3)))
	far := must((&sdp.Dialer{Config: sdp.Config{Device: c.Node(1).Device()}}).Dial(ctx, n.URL(3)))
	stream := must(sockets.Accept())
	t.Cleanup(func() { sockets.Close(); stream.Close(); far.Close() })

	const nowhere = "10.9.9.9:1"
	return map[string]func() error{
		"verbs Wait":      func() error { return second(rc.cq.Wait(ctx)) },
		"verbs Next":      func() error { return second(listener.Next(ctx)) },
		"verbs NextEvent": func() error { return second(device.NextEvent(ctx)) },
		"fabric Accept":   func() error { return second(passive.Accept(ctx)) },
		"fabric Dial":     func() error { return second(domain.Dial(ctx, nowhere, fabric.Config{})) },
		"MSG Recv":        func() error { return second(msg.Recv(ctx, nil)) },
		"MSG Send":        func() error { return msg.Send(ctx, make([]byte, 4<<20)) },
		"early Recv":      func() error { return second(unconnected.Recv(ctx, nil)) },
		"RDM Recv":        func() error { return second(rdm.Recv(ctx, nil)) },
		"RDM SendTo":      func() error { return rdm.SendTo(ctx, nil, must(fabric.ParseAddr(nowhere))) },
		"DGRAM Recv":      func() error { return second(dgram.Recv(ctx, nil)) },
		"shared Do":       func() error { return second(shared.Do(ctx, fabric.Operation{Op: fabric.OpRecv})) },
		"queue Wait":      func() error { return second(rdm.Queue().Wait(ctx)) },
		"events Wait":     func() error { return second(events.Wait(ctx)) },
		"counter Wait":    func() error { return counter.Wait(ctx, 1) },
		"sdp Accept":      func() error { return second(sockets.Accept()) },
		"sdp Dial":        func() error { return second((&sdp.Dialer{Config: sdp.Config{Device: device}}).Dial(ctx, nowhere)) },
		"sdp Read":        func() error { return second(stream.Read(make([]byte, 1))) },
		"sdp Write":       func() error { return second(stream.Write(make([]byte, 4<<20))) },
	}
}

func TestTheCallsOfAKilledNodeFail(t *testing.T) {
	lab.Run(t, lab.Config{}, func(t *testing.T, c *lab.Cluster) {
		var returned sync.Map
		calls := waits(t, c)
		for name, call := range calls {
			go func() { returned.Store(name, [2]error{call(), call()}) }() // one that waits, and one that comes later
		}
		time.Sleep(time.Second)
		c.Node(0).Kill()
		time.Sleep(time.Millisecond)
		for name := range calls {
			result, ok := returned.Load(name)
			if errs, _ := result.([2]error); !ok || !errors.Is(errs[0], verbs.ErrClosed) || !errors.Is(errs[1], verbs.ErrClosed) {
				t.Errorf("%s returned %v", name, result)
			}
		}
	})
}

func TestARestartIsANewDeviceAtTheSameAddress(t *testing.T) {
	lab.Run(t, lab.Config{}, func(t *testing.T, c *lab.Cluster) {
		n := c.Node(1)
		a, b := connect(t, c.Node(0), n, 100)
		old := n.Device()
		n.Restart()
		if n.Device() == old || n.Device().Attributes().Addrs[0] != n.Addr() || n.URL(7) != "roce://10.0.0.2:7" {
			t.Errorf("the node at %s has the device %+v", n.URL(7), n.Device().Attributes())
		}
		if _, err := old.NewDomain(); !errors.Is(err, verbs.ErrClosed) {
			t.Errorf("the old device said %v", err)
		}
		if _, err := a.do(t, verbs.OpWrite, b, 1); !errors.Is(err, verbs.ErrUnreachable) || n.Device().Counters().DropUnknownQueuePair == 0 {
			t.Errorf("the old connection said %v, and the new device counts %+v", err, n.Device().Counters())
		}
		a, b = connect(t, c.Node(0), n, 100)
		a.write(t, b)
	})
}

// Virtual time would stand still for good if the later Close waited for a mutex.
func TestAKillMayMeetACloseThatWaits(t *testing.T) {
	lab.Run(t, lab.Config{}, func(t *testing.T, c *lab.Cluster) {
		connect(t, c.Node(0), c.Node(1), 1)
		domain := must(fabric.NewDomain(c.Node(0).Device()))
		rdm := must(domain.NewEndpoint(fabric.Config{Type: fabric.RDM}))
		check(rdm.Post(fabric.Operation{Flags: fabric.Silent, Peer: must(fabric.ParseAddr("10.9.9.9:1"))}))
		c.Partition(c.Node(0))
		var closers sync.WaitGroup
		for range 2 {
			closers.Go(func() {
				if err := domain.Close(); !errors.Is(err, fabric.ErrUndelivered) {
					t.Errorf("Close returned %v", err)
				}
			})
		}
		closers.Wait()
		closers.Go(func() { check(c.Node(0).Device().Close()) })
		time.Sleep(time.Millisecond)
		c.Node(0).Kill()
		closers.Wait()
	})
}

func TestPollingLetsTimePass(t *testing.T) {
	lab.Run(t, lab.Config{Link: lab.Link{Delay: time.Millisecond}}, func(t *testing.T, c *lab.Cluster) {
		a, b := connect(t, c.Node(0), c.Node(1), 8)
		start := time.Now()
		check(a.qp.PostSend(verbs.SendRequest{Op: verbs.OpRead, Buffer: a.region.Bytes(), Remote: b.region.Remote()}))
		for done, n := make([]verbs.Completion, 1), 0; n == 0; {
			n = must(a.cq.Poll(done))
		}
		if took := time.Since(start); !near(took, 2*time.Millisecond) {
			t.Errorf("the read took %v", took)
		}
	})
}
