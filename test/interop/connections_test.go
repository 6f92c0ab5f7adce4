//go:build interop

package interop

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/weft-rdma/weft/verbs"
)

// The most private data that InfiniBand's messages carry.
const connectData, acceptData, rejectData = 56, 196, 148

func inBothFamiliesAndWays(t *testing.T, test func(t *testing.T, a, b end)) {
	forEachFamily(t, func(t *testing.T, f family) { bothWays(t, openDevice(t, f, verbs.Config{}), f, test) })
}

func expectOutcome(t *testing.T, e end, want error) []byte {
	t.Helper()
	data, err := e.awaitOutcome()
	if !errors.Is(err, want) {
		t.Fatalf("%T connected with the outcome %v, want %v", e, err, want)
	}
	return data
}

func TestPrivateDataOfConnectAndAccept(t *testing.T) {
	inBothFamiliesAndWays(t, func(t *testing.T, a, b end) {
		a.connect(b.listen(), offer{data: noise(connectData, 1)})
		expectBytes(t, b.awaitRequest(), noise(connectData, 1))
		b.accept(offer{data: noise(acceptData, 2)})
		expectBytes(t, expectOutcome(t, a, nil), noise(acceptData, 2))
		expectOutcome(t, b, nil)
	})
}

func TestPrivateDataOfReject(t *testing.T) {
	inBothFamiliesAndWays(t, func(t *testing.T, a, b end) {
		a.connect(b.listen(), offer{data: []byte("hi")})
		expectBytes(t, b.awaitRequest(), slices.Concat([]byte("hi"), make([]byte, connectData-2)))
		b.reject(noise(rejectData, 3))
		expectBytes(t, expectOutcome(t, a, verbs.ErrRejected), noise(rejectData, 3))
	})
}

func TestNoListener(t *testing.T) {
	inBothFamiliesAndWays(t, func(t *testing.T, a, b end) {
		a.connect(netip.AddrPortFrom(b.listen().Addr(), 9), offer{})
		expectOutcome(t, a, verbs.ErrNoListener)
	})
}

// Each dialer repeats its request meanwhile, and is told to wait.
func TestASlowAccept(t *testing.T) {
	bothWays(t, openDevice(t, ipv4, verbs.Config{}), ipv4, func(t *testing.T, a, b end) {
		t.Parallel()
		a.connect(b.listen(), offer{})
		b.awaitRequest()
		time.Sleep(6 * time.Second)
		b.accept(offer{})
		expectOutcome(t, a, nil)
		expectOutcome(t, b, nil)
		read(t, a, b, 100)
	})
}

func TestDisconnectFlushesBothEnds(t *testing.T) {
	hangUp := func(t *testing.T, from, to end) {
		from.postRecv(blank(from, 8, 0))
		to.postRecv(blank(to, 8, 0))
		from.disconnect()
		to.awaitDisconnect()
		expect(t, from, result{status: verbs.StatusFlushed})
		expect(t, to, result{status: verbs.StatusFlushed})
	}
	t.Run("by the dialer", func(t *testing.T) {
		inBothFamiliesAndWays(t, func(t *testing.T, a, b end) { join(t, a, b); hangUp(t, a, b) })
	})
	t.Run("by the listener", func(t *testing.T) {
		inBothFamiliesAndWays(t, func(t *testing.T, a, b end) { join(t, b, a); hangUp(t, a, b) })
	})
}

func TestAnIdleConnectionSurvivesKeepAliveProbes(t *testing.T) {
	device := openDevice(t, ipv4, verbs.Config{})
	weft, linux := newWeftEnd(t, device, ipv4), newLinuxEnd(t, ipv4)
	weft.config = verbs.ConnConfig{KeepAlive: 50 * time.Millisecond, Timeout: 130 * time.Millisecond} // it gives up in 1.1 s
	join(t, weft, linux)
	for range 2 { // before any request, and after some
		before := device.Counters()
		time.Sleep(2 * time.Second)
		check(t, context.Cause(weft.conn.Context()))
		if answers := device.Counters().PacketsReceived - before.PacketsReceived; answers < 3 {
			t.Fatalf("Linux answered %d probes", answers)
		}
		write(t, weft, linux, 5000)
		read(t, weft, linux, 5000)
		write(t, linux, weft, 5000)
	}
}

func TestLinuxReachesADeviceThatDoesNotHoldThePort(t *testing.T) {
	forEachFamily(t, func(t *testing.T, f family) {
		holder, device := openDevice(t, f, verbs.Config{}), openDevice(t, f, verbs.Config{})
		exchange := func(t *testing.T, a, b end) {
			write(t, a, b, 70001)
			read(t, a, b, 70001)
		}
		connectAndExchange := func(t *testing.T, a, b end) { join(t, a, b); exchange(t, a, b) }

		weft, linux := newWeftEnd(t, device, f), newLinuxEnd(t, f)
		connectAndExchange(t, linux, weft)
		bothWays(t, device, f, connectAndExchange)
		if holder.Counters().Relayed == 0 {
			t.Fatal("the first device relayed nothing")
		}
		check(t, holder.Close())
		exchange(t, linux, weft)
		exchange(t, weft, linux)
		bothWays(t, device, f, connectAndExchange)
	})
}
