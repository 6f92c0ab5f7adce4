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

// mostData returns how much private data the protocol's messages carry.
func mostData() (connect, accept, reject int) {
	if protocol == iwarp {
		return 251, 251, 251
	}
	return 56, 196, 148
}

func inBothFamiliesAndWays(t *testing.T, test func(t *testing.T, a, b end)) {
	forEachWire(t, func(t *testing.T, f family, crc bool) { bothWays(t, openDevice(t, f, verbs.Config{CRC: crc}), f, test) })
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
	connectData, acceptData, _ := mostData()
	inBothFamiliesAndWays(t, func(t *testing.T, a, b end) {
		a.connect(b.listen(), offer{data: noise(connectData, 1)})
		expectBytes(t, b.awaitRequest(), noise(connectData, 1))
		b.accept(offer{data: noise(acceptData, 2)})
		expectBytes(t, expectOutcome(t, a, nil), noise(acceptData, 2))
		expectOutcome(t, b, nil)
	})
}

func TestPrivateDataOfReject(t *testing.T) {
	connectData, _, rejectData := mostData()
	padded := []byte("hi")
	if protocol == roce {
		padded = slices.Concat(padded, make([]byte, connectData-len(padded)))
	}
	inBothFamiliesAndWays(t, func(t *testing.T, a, b end) {
		a.connect(b.listen(), offer{data: []byte("hi")})
		expectBytes(t, b.awaitRequest(), padded)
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

// Soft-iWARP dials with no ready-to-receive message, so weft hears nothing before it sends.
func TestTheListenerSpeaksFirst(t *testing.T) {
	inBothFamiliesAndWays(t, func(t *testing.T, a, b end) {
		greeting := noise(100, 4)
		source, inbox := b.register(greeting, 0), blank(a, len(greeting), 0)
		a.connect(b.listen(), offer{})
		a.postRecv(inbox)
		b.awaitRequest()
		b.accept(offer{})
		expectOutcome(t, a, nil)
		expectOutcome(t, b, nil)
		perform(t, b, source, verbs.SendRequest{})
		expect(t, a, result{op: verbs.OpRecv, length: len(greeting)})
		expectContents(t, a, inbox, greeting)
	})
}

// On RoCE, each dialer repeats its request meanwhile, and is told to wait.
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
	need(t, roce)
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
	need(t, roce)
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
