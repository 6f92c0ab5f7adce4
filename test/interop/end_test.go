//go:build interop

package interop

import (
	"bytes"
	"math/rand/v2"
	"net/netip"
	"testing"

	"github.com/weft-rdma/weft/verbs"
)

// An end is one end of an RC connection, weft's or Linux's, so that a scenario
// is written once and runs both ways. Its methods fail the test on an error.
type end interface {
	listen() netip.AddrPort
	connect(to netip.AddrPort, o offer)
	awaitRequest() (data []byte)
	accept(o offer)
	reject(data []byte)
	// awaitOutcome returns the peer's data and nil, ErrRejected or ErrNoListener.
	awaitOutcome() (data []byte, err error)
	disconnect()
	awaitDisconnect()

	register(data []byte, access verbs.Access) buffer
	contents(b buffer) []byte
	postRecv(b buffer)
	// post takes the request's local memory from b.
	post(b buffer, r verbs.SendRequest)
	// bind lends a part of b through a new window of type 2.
	bind(b buffer, low, high uint64, access verbs.Access) verbs.Remote
	next() result
	state() (state verbs.State, mtu int)
}

// An offer is what an end says as it connects or accepts.
type offer struct {
	data []byte
	// noRNRRetry makes the peer's send fail at once if no receive is posted.
	noRNRRetry bool
}

// A buffer is a whole region of an end.
type buffer struct {
	index int
	verbs.Remote
}

// A result is the part of a completion that the specification defines.
type result struct {
	status    verbs.Status
	op        verbs.Op    // on success
	length    int         // of a receive
	flags     verbs.Flags // of a receive
	immediate uint32
}

func resultOf(c verbs.Completion) result {
	switch {
	case c.Status != verbs.StatusSuccess:
		return result{status: c.Status}
	case c.Op != verbs.OpRecv && c.Op != verbs.OpRecvWrite:
		return result{op: c.Op}
	}
	return result{op: c.Op, length: c.Len, flags: c.Flags, immediate: c.Immediate}
}

func expect(t *testing.T, e end, want result) {
	t.Helper()
	if got := e.next(); got != want {
		t.Fatalf("%T completed %#v (%v), want %#v (%v)", e, got, got.status, want, want.status)
	}
}

// perform posts a request and waits for its success.
func perform(t *testing.T, e end, b buffer, r verbs.SendRequest) {
	t.Helper()
	e.post(b, r)
	expect(t, e, result{op: r.Op})
}

// fail posts a request that the peer must refuse.
func fail(t *testing.T, e end, b buffer, r verbs.SendRequest, want verbs.Status) {
	t.Helper()
	if protocol == iwarp {
		failByTerminate(t, e, b, r, want)
		return
	}
	e.post(b, r)
	expect(t, e, result{status: want})
}

func expectContents(t *testing.T, e end, b buffer, want []byte) {
	t.Helper()
	expectBytes(t, e.contents(b), want)
}

func expectBytes(t *testing.T, got, want []byte) {
	t.Helper()
	if bytes.Equal(got, want) {
		return
	}
	at := 0
	for at < min(len(got), len(want)) && got[at] == want[at] {
		at++
	}
	t.Fatalf("got %d bytes and want %d; from byte %d they are %.16x, want %.16x", len(got), len(want), at, got[at:], want[at:])
}

// noise returns bytes that depend on their number and a seed.
func noise(size, seed int) []byte {
	data := make([]byte, size)
	random := rand.New(rand.NewPCG(uint64(size), uint64(seed)))
	for i := range data {
		data[i] = byte(random.Uint32())
	}
	return data
}

func blank(e end, size int, access verbs.Access) buffer {
	return e.register(make([]byte, size), access|verbs.LocalWrite)
}

func join(t *testing.T, dialer, listener end) {
	t.Helper()
	joinWith(t, dialer, listener, nil)
}

func joinWith(t *testing.T, dialer, listener end, offers map[end]offer) {
	t.Helper()
	dialer.connect(listener.listen(), offers[dialer])
	listener.awaitRequest()
	listener.accept(offers[listener])
	for _, e := range []end{dialer, listener} {
		_, err := e.awaitOutcome()
		check(t, err)
	}
}

// bothWays runs a test with weft as a and Linux as b, and then the reverse.
func bothWays(t *testing.T, device *verbs.Device, f family, test func(t *testing.T, a, b end)) {
	t.Run("weft to Linux", func(t *testing.T) { test(t, newWeftEnd(t, device, f), newLinuxEnd(t, f)) })
	t.Run("Linux to weft", func(t *testing.T) { test(t, newLinuxEnd(t, f), newWeftEnd(t, device, f)) })
}
