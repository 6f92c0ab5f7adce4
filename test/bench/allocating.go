//go:build linux

package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"runtime"
	"strings"
	"time"
	"unsafe"

	"github.com/weft-rdma/weft/fabric"
	"github.com/weft-rdma/weft/internal/tool/bench"
	"github.com/weft-rdma/weft/verbs"
)

// These probes are the client of weft bench, in a process where another goroutine
// makes garbage. Nothing is pinned: with one CPU the Go scheduler would take
// turns between the two, and the collector would not be what is measured.
const (
	garbageTick    = time.Millisecond
	garbagePerTick = 100_000 // bytes, so 100 MB/s
	liveObjects    = 1 << 15 // 4 MiB with pointers, for each collection to mark

	// listenerRole, and then a device, is in probeVariable for their listener.
	listenerRole = "listen on "
)

type object struct {
	_ *object
	_ [120]byte
}

// makeGarbage allocates until stop, which returns the MB/s that it reached.
func makeGarbage() (stop func() float64) {
	const size = int(unsafe.Sizeof(object{}))
	live := make([]*object, liveObjects)
	for i := range live {
		live[i] = new(object)
	}
	done, made, start := make(chan struct{}), make(chan int), time.Now()
	go func() {
		ticker := time.NewTicker(garbageTick)
		defer ticker.Stop()
		for n := 0; ; {
			select {
			case <-done:
				made <- n * size
				return
			case <-ticker.C:
			}
			for range garbagePerTick / size {
				live[n%len(live)] = new(object)
				n++
			}
		}
	}()
	return func() float64 {
		close(done)
		return megabytesPerSecond(<-made, time.Since(start))
	}
}

var garbageAlone = probe{"garbage alone", megabytes, func() (float64, error) {
	stop := makeGarbage()
	time.Sleep(*duration)
	return stop(), nil
}}

func garbageBesidePoller(device string) probe {
	return probe{"garbage beside weft " + device, megabytes, func() (float64, error) {
		_, garbage, err := pingPong(device, true)
		return garbage, err
	}}
}

func tailLatency(device string, allocating bool) probe {
	name := "weft " + device + " p99"
	if allocating {
		name += " beside garbage"
	}
	return probe{name, microseconds, func() (float64, error) {
		result, _, err := pingPong(device, allocating)
		return result.P99US, err
	}}
}

func pingPong(device string, allocating bool) (result bench.Result, garbage float64, err error) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	url, err := startListener(ctx, device)
	if err != nil {
		return result, 0, err
	}
	domain, err := openDomain(device)
	if err != nil {
		return result, 0, err
	}
	defer domain.Close()
	if allocating {
		stop := makeGarbage()
		defer func() {
			var memory runtime.MemStats
			garbage = stop()
			if runtime.ReadMemStats(&memory); err == nil && memory.NumGC == 0 {
				err = errors.New("the collector never ran")
			}
		}()
	}
	result, err = bench.Run(ctx, domain, url, bench.Case{
		Op: bench.Send, Mode: bench.Latency, Size: 64, Memory: bench.Allocated, Connections: 1, Time: *duration,
	})
	return result, 0, err
}

func startListener(ctx context.Context, device string) (url string, err error) {
	listener := self(ctx, listenerRole+device)
	listener.Stderr = os.Stderr
	said, err := listener.StdoutPipe()
	if err == nil {
		err = listener.Start()
	}
	if err == nil {
		url, err = bufio.NewReader(said).ReadString('\n')
	}
	return strings.TrimSpace(url), err
}

// serve prints a URL, and serves there until it is killed.
func serve(device string) error {
	domain, err := openDomain(device)
	if err != nil {
		return err
	}
	listener, err := bench.Listen(domain, device+"://127.0.0.1:0")
	if err != nil {
		return err
	}
	fmt.Println(listener.URL())
	return bench.Serve(context.Background(), listener, verbs.Config{}, func(err error) { log.Print(err) })
}

// openDomain opens a device that stays open for the rest of the process.
func openDomain(kind string) (*fabric.Domain, error) {
	device, err := verbs.Open(kind+"://127.0.0.1", verbs.Config{})
	if err != nil {
		return nil, err
	}
	return fabric.NewDomain(device)
}
