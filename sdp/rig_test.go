package sdp_test

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/weft-rdma/weft/internal/test/testnet"
	"github.com/weft-rdma/weft/sdp"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	realDevices = testnet.OrAdapter(testnet.Loopback, testnet.IWARP, testnet.SHM)
	devices     = slices.Concat(realDevices, testnet.Disguised())
	// small has the buffers that a connection starts with on an adapter.
	small = sdp.Config{BufferSize: 4096}
	// distant has a round trip of 2 ms, so that a test can act in the middle of a transfer.
	distant = testnet.Env{Name: "distant", Faults: "delay=1ms"}
)

func on(t *testing.T, envs []testnet.Env, body func(*testing.T, *testnet.Net)) {
	t.Parallel()
	for _, env := range envs {
		t.Run(env.Name, func(t *testing.T) {
			t.Parallel()
			env.Run(t, body)
		})
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expect(t testing.TB, err error, targets ...error) {
	t.Helper()
	for _, target := range targets {
		if !errors.Is(err, target) {
			t.Errorf("got %v, want %v", err, target)
		}
	}
}

func listen(t testing.TB, config sdp.Config) *sdp.Listener {
	t.Helper()
	l, err := (&sdp.ListenConfig{Config: config}).Listen(testnet.ListenURL(config.Device))
	check(t, err)
	t.Cleanup(func() { l.Close() })
	return l
}

func reset(c *sdp.Conn) {
	_ = c.SetLinger(0) // it may be closed already
	c.Close()
}

// join dials and then accepts, in one goroutine.
func join(t testing.TB, l *sdp.Listener, config sdp.Config) (client, server *sdp.Conn) {
	t.Helper()
	dialed, err := (&sdp.Dialer{Config: config}).Dial(t.Context(), l.URL())
	check(t, err)
	accepted, err := l.Accept()
	check(t, err)
	return dialed.(*sdp.Conn), accepted.(*sdp.Conn)
}

// pairWith connects two ends, each on a new device unless its config has one.
func pairWith(t *testing.T, n *testnet.Net, dialing, listening sdp.Config) (client, server *sdp.Conn) {
	t.Helper()
	for _, config := range []*sdp.Config{&dialing, &listening} {
		if config.Device == nil {
			config.Device = n.Open()
		}
	}
	client, server = join(t, listen(t, listening), dialing)
	t.Cleanup(func() {
		reset(client)
		reset(server)
	})
	return client, server
}

func pair(t *testing.T, n *testnet.Net) (client, server *sdp.Conn) {
	t.Helper()
	return pairWith(t, n, sdp.Config{}, sdp.Config{})
}

var noise = sync.OnceValue(func() []byte {
	b := make([]byte, max(streamSize, 6<<20))
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
})

// pattern returns bytes that all tests share, and none may change.
func pattern(size int) []byte { return noise()[:size:size] }

// A result is what a Read or Write returned.
type result struct {
	n   int
	err error
}

func start(call func([]byte) (int, error), p []byte) <-chan result {
	done := make(chan result, 1)
	go func() {
		n, err := call(p)
		done <- result{n, err}
	}()
	return done
}

func expectBytes(t testing.TB, from io.Reader, want []byte) {
	t.Helper()
	got := make([]byte, len(want))
	if n, err := io.ReadFull(from, got); err != nil || !bytes.Equal(got, want) {
		t.Errorf("read %d of %d bytes, with the error %v, or not the right ones", n, len(want), err)
	}
}

// transfer writes data in pieces of the given size, and reads it at the other end.
func transfer(t testing.TB, from io.Writer, to io.Reader, data []byte, piece int) {
	t.Helper()
	written := start(func(rest []byte) (n int, err error) {
		for ; len(rest) > 0 && err == nil; rest = rest[n:] {
			n, err = from.Write(rest[:min(piece, len(rest))])
		}
		return 0, err
	}, data)
	expectBytes(t, to, data)
	if err := (<-written).err; err != nil {
		t.Error(err)
	}
}

// eventually waits for something that takes no call of the test's.
func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(200 * time.Microsecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain until %s", what)
		}
	}
}
