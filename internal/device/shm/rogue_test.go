package shm_test

import (
	"errors"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"

	"github.com/weft-rdma/weft/internal/device/shm"
	"github.com/weft-rdma/weft/verbs"
)

func (e *end) acceptRogue(l *verbs.Listener, region *verbs.Region) (rogue *shm.Rogue) {
	dialed := make(chan error, 1)
	go func() {
		var err error
		rogue, err = shm.DialRogue(e.ctx, netip.MustParseAddrPort(strings.TrimPrefix(l.URL(), "shm://")))
		dialed <- err
	}()
	e.accept(l, region)
	must(e.t, <-dialed)
	return rogue
}

func (e *end) poll() {
	_, err := e.queue.Poll(make([]verbs.Completion, 16))
	must(e.t, errors.Join(err, e.ctx.Err()))
}

func TestScribblingEndsOnlyThatConnection(t *testing.T) {
	const size = 256
	host, bystander := newEnd(t), newEnd(t)
	safe, l, memory := bystander.join(host, host.alloc(size)), host.listen(anyPort), make([]byte, 3*size)
	region, err := host.domain.Register(memory[size:][:size], allRights)
	must(t, err)
	at := region.Remote()
	for seed := range uint64(400) {
		e, random := host.sibling(), rand.New(rand.NewPCG(seed, 0))
		rogue := e.acceptRogue(l, region)
		must(t, e.qp.PostSend(verbs.SendRequest{Op: verbs.OpRead, Buffer: region.Bytes()[size-8:], Remote: at}))
		for range 8 {
			must(t, e.qp.PostRecv(verbs.RecvRequest{Buffer: region.Bytes()}))
		}
		for ; e.conn.Context().Err() == nil; e.poll() {
			rogue.Scribble(random, at.Key, at.Addr, size)
			rogue.Ring()
		}
		rogue.Close()
		if must(t, e.qp.Close()); !isZero(memory[:size]) || !isZero(memory[2*size:]) {
			t.Fatalf("seed %d wrote outside the region", seed)
		}
	}
	if c := host.Counters(); c.DropMalformed == 0 || c.DropRefused == 0 || isZero(memory) {
		t.Errorf("the scribbling did not get far: %+v", c)
	}
	bystander.roundTrip(safe, 1)
}

func TestAReadThatShrinksWhileItIsAnsweredEndsItsConnection(t *testing.T) {
	e := newEnd(t)
	region := e.alloc(large)
	rogue, at := e.acceptRogue(e.listen(anyPort), region), region.Remote()
	defer rogue.Close()
	rogue.Read(at.Key, at.Addr, large)
	for rogue.Ring(); e.Counters().BytesSent == 0; {
		e.poll()
	}
	rogue.Read(at.Key, at.Addr, 8)
	rogue.MakeRoom()
	rogue.Ring()
	if err := e.ended(); !errors.Is(err, verbs.StatusBadResponse) {
		t.Errorf("the connection ended with %v", err)
	}
}
