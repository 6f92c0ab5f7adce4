package transfer

import (
	"context"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/weft-rdma/weft/fabric"
	"github.com/weft-rdma/weft/internal/test/testnet"
)

// midway returns options that call do once, in the middle of a file of bigSize.
func midway(do func()) SendOptions {
	once := sync.OnceFunc(do)
	return SendOptions{Progress: func(done, total int64) {
		if done > total/2 {
			once()
		}
	}}
}

const bigSize = 3 * ringSlots * slotSize

func bigFile(t *testing.T) string { return join(contents(t, tree{"big": noise(bigSize)}), "big") }

func expectWithin30s(t *testing.T, start time.Time) {
	t.Helper()
	if took := time.Since(start); took > 30*time.Second {
		t.Errorf("the error took %v of virtual time", took)
	}
}

func TestAFileThatChangesSizeDoesNotArrive(t *testing.T) {
	for _, size := range []int64{bigSize - 1, bigSize + 1} {
		simulate(t, false, func(t *testing.T, r *rig) {
			path := bigFile(t)
			sent, received := r.copy(midway(func() { check(t, os.Truncate(path, size)) }), path)
			expectIs(t, sent.Err, ErrChanged)
			expectText(t, received.Err, ErrChanged.Error())
			tree{}.expectIn(t, r.dir)
		})
	}
}

func TestAnInterruptedReceiverTellsTheSender(t *testing.T) {
	simulate(t, false, func(t *testing.T, r *rig) {
		sent, received := r.copy(midway(r.stop), bigFile(t))
		expectText(t, sent.Err, "the receiver failed: context canceled")
		expectIs(t, received.Err, context.Canceled)
		tree{}.expectIn(t, r.dir)
	})
}

func TestAnInterruptedSenderTellsTheReceiver(t *testing.T) {
	simulate(t, false, func(t *testing.T, r *rig) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		_, err := Send(ctx, newDomain(t, r.net), r.listener.URL(), scan(t, bigFile(t)), midway(cancel))
		expectIs(t, err, context.Canceled)
		expectText(t, (<-r.results).Err, "the sender failed: context canceled")
		tree{}.expectIn(t, r.dir)
	})
}

func TestACutNetworkFailsBothEnds(t *testing.T) {
	simulate(t, false, func(t *testing.T, r *rig) {
		defer expectWithin30s(t, time.Now())
		sent, received := r.copy(midway(func() { r.net.Isolate(r.listener.Domain().Device()) }), bigFile(t))
		expectIs(t, sent.Err, fabric.ErrUnreachable)
		expectIs(t, received.Err, fabric.ErrUnreachable)
		tree{}.expectIn(t, r.dir)
	})
}

func TestASlowDiskIsNotSilence(t *testing.T) {
	simulate(t, false, func(t *testing.T, r *rig) {
		sent, received := r.copy(midway(func() { time.Sleep(5 * silentTime) }), bigFile(t))
		check(t, sent.Err)
		check(t, received.Err)
	})
}

func TestASilentSenderIsDropped(t *testing.T) {
	simulate(t, false, func(t *testing.T, r *rig) {
		defer expectWithin30s(t, time.Now())
		_, err := r.dial(hello{version, version, 0}.encode())
		check(t, err)
		expectIs(t, (<-r.results).Err, ErrSilent)
	})
}

func TestSendersThatDoNotFitAreToldWhy(t *testing.T) {
	simulate(t, false, func(t *testing.T, r *rig) {
		_, err := r.dial([]byte("hello"))
		expectIs(t, err, fabric.ErrRejected)
		expectIs(t, (<-r.results).Err, ErrNotSender)

		_, err = dial(t.Context(), newDomain(t, r.net), r.listener.URL(), hello{version + 1, version + 2, 0}, nil)
		expectText(t, err, "it speaks only version 1 of the protocol")
		expectText(t, (<-r.results).Err, "versions 2 to 3")
	})
}

func TestALaterSenderThatAlsoSpeaksOurVersionIsWelcome(t *testing.T) {
	simulate(t, false, func(t *testing.T, r *rig) {
		endpoint, err := r.dial(append(hello{version, version + 5, 0}.encode(), "more"...))
		check(t, err)
		w := r.startStream(endpoint)
		w.session.send(200, 1, 2, 3)
		check(t, w.write(append(record{kind: recordEnd}.encode(), make([]byte, len(Checksum{}))...)))
		w.ship()
		check(t, (<-r.results).Err)
	})
}

func TestASenderDoesNotTrustItsReceiver(t *testing.T) {
	for name, c := range map[string]struct {
		offer func(ring fabric.Remote) []byte
		want  error
	}{
		"a stranger":  {func(fabric.Remote) []byte { return nil }, ErrNotReceiver},
		"a vast ring": {func(fabric.Remote) []byte { return welcome{1, fabric.Remote{Len: 1 << 40}}.encode() }, ErrProtocol},
		"no slots":    {func(ring fabric.Remote) []byte { return welcome{0, ring}.encode() }, ErrProtocol},
		"silence":     {func(ring fabric.Remote) []byte { return welcome{1, ring}.encode() }, ErrSilent},
	} {
		t.Run(name, func(t *testing.T) {
			testnet.Simulated.Run(t, func(t *testing.T, n *testnet.Net) {
				defer expectWithin30s(t, time.Now())
				listener := listen(t, n, fabric.Config{})
				ring, err := listener.Domain().Alloc(slotSize, fabric.RemoteWrite)
				check(t, err)
				endpoint, err := listener.Domain().NewEndpoint(fabric.Config{Data: c.offer(ring.Remote())})
				check(t, err)
				go func() {
					if request, err := listener.Next(t.Context()); err == nil {
						_ = request.Accept(endpoint) // the sender's error shows a failure
					}
				}()
				_, err = Send(t.Context(), newDomain(t, n), listener.URL(), new(Plan), SendOptions{})
				expectIs(t, err, c.want)
			})
		})
	}
}
