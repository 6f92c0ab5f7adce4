package sdp_test

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"

	"golang.org/x/net/nettest"

	"github.com/weft-rdma/weft/internal/test/testnet"
	"github.com/weft-rdma/weft/sdp"
)

func TestItIsANetConn(t *testing.T) {
	envs := slices.DeleteFunc(testnet.Envs(), func(env testnet.Env) bool {
		return env.Virtual() || !soak && strings.HasSuffix(env.Name, "ipv6") // nettest makes subtests, which virtual time forbids
	})
	on(t, envs, func(t *testing.T, n *testnet.Net) {
		l, dialing := listen(t, sdp.Config{Device: n.Open()}), sdp.Config{Device: n.Open()}
		nettest.TestConn(t, func() (_, _ net.Conn, stop func(), _ error) {
			client, server := join(t, l, dialing)
			return client, server, func() {
				reset(client)
				reset(server)
			}, nil
		})
	})
}

// Both ends write and read slices of all sizes, while deadlines strike at any
// moment. Each call's slice is spoilt when it returns, which must harm nothing.
func TestInterruptedCallsLoseAndRepeatNothing(t *testing.T) {
	on(t, append(testnet.Envs(), testnet.Disguised()...), func(t *testing.T, n *testnet.Net) {
		config := sdp.Config{ZeroCopySize: 16 << 10}
		client, server := pairWith(t, n, config, config)
		want := pattern(streamSize / 2)
		var streams, heckler sync.WaitGroup
		for i, c := range []*sdp.Conn{client, server} {
			streams.Go(func() { writeDespiteDeadlines(t, c, want, rand.New(rand.NewPCG(1, uint64(i)))) })
			streams.Go(func() { readDespiteDeadlines(t, c, want, rand.New(rand.NewPCG(2, uint64(i)))) })
		}
		done := make(chan struct{})
		heckler.Go(func() {
			for random := rand.New(rand.NewPCG(3, 0)); ; {
				select {
				case <-done:
					return
				case <-time.After(time.Duration(random.IntN(2000)) * time.Microsecond):
					_ = []*sdp.Conn{client, server}[random.IntN(2)].SetDeadline(time.Now())
				}
			}
		})
		streams.Wait()
		close(done)
		heckler.Wait()
	})
}

func anySize(random *rand.Rand) int { return 1 + random.IntN(1<<random.IntN(20)) }

func writeDespiteDeadlines(t *testing.T, c *sdp.Conn, rest []byte, random *rand.Rand) {
	for len(rest) > 0 {
		p := bytes.Clone(rest[:min(anySize(random), len(rest))])
		n, err := c.Write(p)
		clear(p)
		if rest = rest[n:]; os.IsTimeout(err) {
			err = c.SetWriteDeadline(time.Time{})
		}
		if err != nil {
			t.Error(err)
			return
		}
	}
	if err := c.CloseWrite(); err != nil {
		t.Error(err)
	}
}

func readDespiteDeadlines(t *testing.T, c *sdp.Conn, rest []byte, random *rand.Rand) {
	for buffer := make([]byte, 1<<19); ; {
		n, err := c.Read(buffer[:anySize(random)])
		if !bytes.HasPrefix(rest, buffer[:n]) {
			t.Errorf("wrong bytes, %d before the end", len(rest))
			reset(c)
			return
		}
		clear(buffer[:n])
		if rest = rest[n:]; os.IsTimeout(err) {
			err = c.SetReadDeadline(time.Time{})
		}
		if err != nil {
			if err != io.EOF || len(rest) > 0 { //nolint:errorlint // An end is the bare value.
				t.Errorf("%v, %d bytes before the end", err, len(rest))
			}
			return
		}
	}
}

func TestConcurrentWritesStayWhole(t *testing.T) {
	on(t, devices, func(t *testing.T, n *testnet.Net) {
		client, server := pairWith(t, n, sdp.Config{ZeroCopySize: 50_000}, sdp.Config{})
		const writers = 8
		var writing sync.WaitGroup
		for i := 1; i <= writers; i++ {
			writing.Go(func() { _, _ = client.Write(bytes.Repeat([]byte{byte(i)}, i*10_000)) })
		}
		for range writers {
			var first [1]byte
			_, err := server.Read(first[:])
			check(t, err)
			expectBytes(t, server, bytes.Repeat(first[:], int(first[0])*10_000-1))
		}
		writing.Wait()
	})
}

// plain hides all but Read, so that io.Copy asks the destination.
type plain struct{ io.Reader }

func TestCopyGoesThroughReadFromAndWriteTo(t *testing.T) {
	on(t, devices, func(t *testing.T, n *testnet.Net) {
		client, server := pair(t, n)
		data := pattern(streamSize/2 + 5000)
		go func() {
			_, _ = client.ReadFrom(iotest.OneByteReader(bytes.NewReader(data[:100])))
			_, _ = client.ReadFrom(iotest.DataErrReader(bytes.NewReader(data[100:5000])))
			_, _ = io.Copy(client, plain{bytes.NewReader(data[5000:])})
			_, _ = client.Write(data) // which is not copied
			_ = client.CloseWrite()
		}()
		var got bytes.Buffer
		if size, err := io.Copy(&got, server); err != nil || size != int64(2*len(data)) || !bytes.Equal(got.Bytes(), bytes.Repeat(data, 2)) {
			t.Errorf("copied %d of %d bytes, with the error %v, or not the right ones", size, 2*len(data), err)
		}
	})
}

func TestCopyReturnsTheErrorOfTheOtherParty(t *testing.T) {
	testnet.Simulated.Run(t, func(t *testing.T, n *testnet.Net) {
		client, server := pair(t, n)
		size, err := client.ReadFrom(io.MultiReader(bytes.NewReader(pattern(10)), iotest.ErrReader(os.ErrInvalid)))
		if expect(t, err, os.ErrInvalid); size != 10 {
			t.Errorf("copied %d bytes", size)
		}
		r, w := io.Pipe()
		r.Close()
		_, err = server.WriteTo(w)
		expect(t, err, io.ErrClosedPipe)
	})
}

func TestBothEndsMayWriteBeforeEitherReads(t *testing.T) {
	on(t, devices, func(t *testing.T, n *testnet.Net) {
		client, server := pair(t, n)
		data := pattern(1 << 20)
		for _, c := range []*sdp.Conn{client, server} {
			_, err := c.Write(data)
			check(t, err)
		}
		expectBytes(t, client, data)
		expectBytes(t, server, data)
	})
}

// fill writes until the writer is held back, and returns how much that took.
func fill(t *testing.T, c *sdp.Conn, piece int) (total int) {
	t.Helper()
	for {
		check(t, c.SetWriteDeadline(time.Now().Add(1500*time.Millisecond)))
		n, err := c.Write(noise()[total:][:piece])
		if total += n; err != nil {
			expect(t, err, os.ErrDeadlineExceeded)
			check(t, c.SetWriteDeadline(time.Time{}))
			return total
		}
	}
}

func TestAStalledReaderHoldsTheWriterBack(t *testing.T) {
	for _, piece := range []int{100, 20_000, 1 << 20} {
		testnet.Simulated.Run(t, func(t *testing.T, n *testnet.Net) {
			client, server := pair(t, n)
			transfer(t, client, server, pattern(1<<20), 64<<10)
			total := fill(t, client, piece)
			if sender, receiver := client.State().Memory, server.State().Memory; sender > 0 || receiver > 2200<<10 || total < 1<<20 {
				t.Errorf("writes of %d stopped at %d, with %d bytes at the sender and %d at the receiver", piece, total, sender, receiver)
			}
			expectBytes(t, server, pattern(total))
		})
	}
}

func TestShortWritesLeaveTogetherOnADistantLink(t *testing.T) {
	distant.Run(t, func(t *testing.T, n *testnet.Net) {
		client, server := pair(t, n)
		var waited time.Duration
		for part := range slices.Chunk(pattern(100_000), 100) {
			time.Sleep(10 * time.Microsecond)
			before := time.Now()
			_, err := client.Write(part)
			check(t, err)
			waited += time.Since(before)
		}
		if expectBytes(t, server, pattern(100_000)); waited > 0 {
			t.Errorf("writes waited %v for credits", waited)
		}
	})
}

func TestTwoStalledEndsFallSilentAndEitherCanGoOn(t *testing.T) {
	for first := range 2 {
		distant.Run(t, func(t *testing.T, n *testnet.Net) {
			client, server := pair(t, n)
			ends := []*sdp.Conn{client, server}
			totals := []int{fill(t, client, 30_000), fill(t, server, 30_000)}
			before := client.State().Sent + server.State().Sent
			time.Sleep(time.Minute)
			if after := client.State().Sent + server.State().Sent; after != before {
				t.Errorf("%d messages in a minute of stalling", after-before)
			}
			// The direction that goes on needs answers from an end that is short of credits.
			from, to := ends[first], ends[1-first]
			expectBytes(t, to, pattern(totals[first]))
			for range 4 {
				transfer(t, from, to, pattern(1<<19), 1<<19)
			}
			check(t, from.CloseWrite())
			_, err := to.Read(make([]byte, 1))
			expect(t, err, io.EOF)
			expectBytes(t, from, pattern(totals[1-first]))
		})
	}
}

func TestManySendersReachOneReceiverDespiteLoss(t *testing.T) {
	testnet.Env{Name: "lossy", Faults: "loss=0.01"}.Run(t, func(t *testing.T, n *testnet.Net) {
		l := listen(t, sdp.Config{Device: n.Open()})
		var streams sync.WaitGroup
		for range 32 {
			client, server := join(t, l, sdp.Config{Device: n.Open()})
			streams.Go(func() { transfer(t, client, server, pattern(streamSize/32), 1<<20) })
		}
		streams.Wait()
	})
}
