package fabric_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/weft-rdma/weft/fabric"
	"github.com/weft-rdma/weft/internal/test/testnet"
)

// Each end of a connection gets its share of the 2 GiB in which 256 endpoints must fit.
const allToAllShare = 2 << 30 / (256 * 255)

func TestAllToAllFitsItsMemory(t *testing.T) {
	testnet.Loopback.Run(t, func(t *testing.T, n *testnet.Net) {
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
		defer cancel()
		heapBefore, _ := footprint()
		ranks := make([]*fabric.Endpoint, manyRanks)
		var d *fabric.Domain
		for i := range ranks {
			if i%ranksPerDevice == 0 {
				d = must(fabric.NewDomain(n.Open()))
				defer d.Close()
			}
			ranks[i] = must(d.NewEndpoint(fabric.Config{Type: fabric.RDM}))
		}
		var all sync.WaitGroup
		errs := make([]error, len(ranks))
		for rank := range ranks {
			all.Go(func() { errs[rank] = exchangeWithAll(ctx, ranks, rank) })
		}
		all.Wait()
		noError(t, errors.Join(errs...))
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		heap, _ := footprint()
		ends := manyRanks * (manyRanks - 1)
		t.Logf("%d endpoints: %d bytes of live heap for each end of a connection; %d MiB taken from the system", manyRanks, (heap-heapBefore)/ends, stats.Sys>>20)
		// The collector lets the heap grow to twice what is live.
		if live := (heap - heapBefore - manyRanks/ranksPerDevice*deviceShare) / ends; 2*live > allToAllShare {
			t.Errorf("an end has %d bytes, which is over half of %d", live, allToAllShare)
		}
		if stats.Sys > 2<<30 {
			t.Error("that is over 2 GiB")
		}
	})
}

const (
	ranksPerDevice = 16
	// deviceShare is for what a device keeps however many peers it has: its socket buffers, and spare slots.
	deviceShare = 5 << 20
)

func exchangeWithAll(ctx context.Context, ranks []*fabric.Endpoint, rank int) error {
	const rounds, size = 3, 1024
	e := ranks[rank]
	in, out := make([]byte, len(ranks)*size), make([]byte, size)
	for round := range uint64(rounds) {
		binary.BigEndian.PutUint64(out[size-8:], round<<32|uint64(rank))
		for i, peer := range ranks {
			err := errors.Join(
				e.Post(fabric.Operation{Op: fabric.OpRecvTagged, Tag: round, Peer: peer.Addr(), Buffer: in[i*size:][:size]}),
				e.Post(fabric.Operation{Op: fabric.OpSendTagged, Tag: round, Peer: peer.Addr(), Buffer: out}))
			if err != nil {
				return err
			}
		}
		for range 2 * len(ranks) {
			if c, err := e.Queue().Wait(ctx); err != nil || c.Err != nil {
				return fmt.Errorf("rank %d, %v with %v: %w", rank, c.Op, c.Peer, errors.Join(err, c.Err))
			}
		}
		for i := range ranks {
			if got := binary.BigEndian.Uint64(in[(i+1)*size-8:]); got != round<<32|uint64(i) {
				return fmt.Errorf("rank %d got %#x from rank %d in round %d", rank, got, i, round)
			}
		}
	}
	return nil
}
