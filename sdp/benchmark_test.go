package sdp_test

import (
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weft-rdma/weft/internal/test/testnet"
	"github.com/weft-rdma/weft/sdp"
	"github.com/weft-rdma/weft/verbs"
)

// BenchmarkRequests has each of many connections send a short request and await
// its echo, as the clients of a busy server do. Kernel TCP is there to compare with.
func BenchmarkRequests(b *testing.B) {
	for _, conns := range []int{1, 16, 256} {
		b.Run(fmt.Sprint("tcp/", conns), func(b *testing.B) {
			l, err := net.Listen("tcp", "127.0.0.1:0")
			check(b, err)
			defer l.Close()
			timeRequests(b, conns, l, func() (net.Conn, error) { return net.Dial("tcp", l.Addr().String()) })
		})
		for _, env := range realDevices {
			b.Run(fmt.Sprint(env.Name, "/", conns), func(b *testing.B) {
				l, dialer := listen(b, sdp.Config{Device: benchDevice(b, env)}), sdp.Dialer{Config: sdp.Config{Device: benchDevice(b, env)}}
				timeRequests(b, conns, l, func() (net.Conn, error) { return dialer.Dial(b.Context(), l.URL()) })
			})
		}
	}
}

func timeRequests(b *testing.B, conns int, l net.Listener, dial func() (net.Conn, error)) {
	var clients []net.Conn
	for range conns {
		client, err := dial()
		check(b, err)
		defer client.Close()
		server, err := l.Accept()
		check(b, err)
		go func() {
			defer server.Close()
			_, _ = io.CopyBuffer(struct{ io.Writer }{server}, plain{server}, make([]byte, 4096)) // the client sees any failure
		}()
		clients = append(clients, client)
	}
	var begun atomic.Int64
	var asking sync.WaitGroup
	b.ResetTimer()
	for _, client := range clients {
		asking.Go(func() {
			for request := make([]byte, 100); begun.Add(1) <= int64(b.N); {
				_, _ = client.Write(request) // the read sees any failure
				if _, err := io.ReadFull(client, request); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	asking.Wait()
	b.StopTimer()
}

// BenchmarkUnequalPeers reports the speed with each sort of peer as a share of
// that between two ends that have the final size from the start. The two take
// turns, since a machine's speed drifts.
func BenchmarkUnequalPeers(b *testing.B) {
	for _, env := range realDevices {
		for _, u := range unequals {
			b.Run(env.Name+"/"+u.name, func(b *testing.B) {
				theirs, ours := benchPair(b, env, u.config, small)
				u.apply(theirs)
				fixedTheirs, fixedOurs := benchPair(b, env, fixed(u.theirs), fixed(u.ours))
				var to, from, fixedTo, fixedFrom time.Duration
				for b.Loop() {
					to += timeStream(b, ours, theirs)
					fixedTo += timeStream(b, fixedOurs, fixedTheirs)
					from += timeStream(b, theirs, ours)
					fixedFrom += timeStream(b, fixedTheirs, fixedOurs)
				}
				b.ReportMetric(fixedTo.Seconds()/to.Seconds(), "share-to")
				b.ReportMetric(fixedFrom.Seconds()/from.Seconds(), "share-from")
				b.ReportMetric(float64(b.N)*turnSize/1e6/to.Seconds(), "MB/s-to")
				b.ReportMetric(float64(b.N)*turnSize/1e6/from.Seconds(), "MB/s-from")
			})
		}
	}
}

func fixed(size int) sdp.Config { return sdp.Config{BufferSize: size, MaxBufferSize: size} }

func benchDevice(b *testing.B, env testnet.Env) *verbs.Device {
	device, err := verbs.Open(env.URL, verbs.Config{})
	check(b, err)
	b.Cleanup(func() { device.Close() })
	return device
}

func benchPair(b *testing.B, env testnet.Env, dialing, listening sdp.Config) (client, server *sdp.Conn) {
	dialing.Device, listening.Device = benchDevice(b, env), benchDevice(b, env)
	return join(b, listen(b, listening), dialing)
}

const turnSize = 16 << 20

func timeStream(b *testing.B, from, to *sdp.Conn) time.Duration {
	buffer, before := make([]byte, piece), time.Now()
	writing := start(func(p []byte) (n int, err error) {
		for i := 0; i < turnSize/piece && err == nil; i++ {
			n, err = from.Write(p)
		}
		return n, err
	}, pattern(piece))
	for range turnSize / piece {
		_, err := io.ReadFull(to, buffer)
		check(b, err)
	}
	check(b, (<-writing).err)
	return time.Since(before)
}
