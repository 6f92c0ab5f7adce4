package fabric_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"strconv"
	"testing"
	"time"

	"github.com/weft-rdma/weft/fabric"
	"github.com/weft-rdma/weft/internal/test/testnet"
)

// footprint returns the bytes of live heap, and of resident memory where the system tells.
func footprint() (heap, resident int) {
	runtime.GC()
	debug.FreeOSMemory()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	var size int
	statm, _ := os.ReadFile("/proc/self/statm")
	_, _ = fmt.Sscan(string(statm), &size, &resident)
	return int(stats.HeapAlloc), resident * os.Getpagesize()
}

func TestManyConnectionsAtOnce(t *testing.T) {
	// An idle extended end has 4 KiB of receive slots, and a plain one none. Beyond those each may have 16 KiB.
	for protocol, heapLimit := range map[fabric.Protocol]int{fabric.Plain: 16 << 10, fabric.Extended: (4 + 16) << 10} {
		t.Run(protocol.String(), func(t *testing.T) {
			testnet.Loopback.Run(t, func(t *testing.T, n *testnet.Net) {
				var domains [2]*fabric.Domain
				for i := range domains {
					d, err := fabric.NewDomain(n.Open())
					noError(t, err)
					t.Cleanup(func() { noError(t, d.Close()) })
					domains[i] = d
				}
				ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
				defer cancel()
				heapBefore, residentBefore := footprint()
				ends := connectMany(ctx, t, domains[0], domains[1], fabric.Config{Protocol: protocol})
				exchangeOnEach(ctx, t, ends)
				heap, resident := footprint()
				heap, resident = (heap-heapBefore)/len(ends), (resident-residentBefore)/len(ends)
				t.Logf("each of %d idle ends costs %d bytes of heap, and %d resident", len(ends), heap, resident)
				if heap > heapLimit {
					t.Errorf("that is more heap than %d", heapLimit)
				}
				for _, e := range ends {
					noError(t, e.Close())
				}
			})
		})
	}
}

// connectMany starts every dial before it accepts any. Ends i and i^1 of the result are peers.
func connectMany(ctx context.Context, t *testing.T, near, far *fabric.Domain, config fabric.Config) []*fabric.Endpoint {
	l, err := far.Listen(testnet.ListenURL(far.Device()), config)
	noError(t, err)
	ends := make([]*fabric.Endpoint, 2*manyConnections)
	for i := 0; i < len(ends); i += 2 {
		config.Data = []byte(strconv.Itoa(i))
		ends[i], err = near.NewEndpoint(config)
		noError(t, err)
		noError(t, ends[i].Connect(ctx, l.URL()))
	}
	for range manyConnections {
		e, err := l.Accept(ctx)
		noError(t, err)
		i, err := strconv.Atoi(string(e.PeerData()))
		noError(t, err)
		ends[i^1] = e
	}
	return ends
}

func exchangeOnEach(ctx context.Context, t *testing.T, ends []*fabric.Endpoint) {
	buffers := make([][8]byte, len(ends))
	for i, e := range ends {
		noError(t, e.Post(fabric.Operation{Op: fabric.OpRecv, Buffer: buffers[i][:]}))
	}
	for i, e := range ends {
		noError(t, e.Post(fabric.Operation{Op: fabric.OpSend, Buffer: fmt.Appendf(nil, "%8d", i)}))
	}
	for i, e := range ends {
		for range 2 {
			c, err := e.Queue().Wait(ctx)
			noError(t, errors.Join(err, c.Err))
		}
		if got := string(buffers[i][:]); got != fmt.Sprintf("%8d", i^1) {
			t.Fatalf("end %d received %q", i, got)
		}
	}
}
