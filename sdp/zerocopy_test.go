package sdp_test

import (
	"bytes"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/weft-rdma/weft/internal/test/testnet"
	wire "github.com/weft-rdma/weft/internal/wire/sdp"
	"github.com/weft-rdma/weft/sdp"
	"github.com/weft-rdma/weft/verbs"
)

const large = 512 << 10

func TestALargeWriteIsReadInPlace(t *testing.T) {
	testnet.Simulated.Run(t, func(t *testing.T, n *testnet.Net) {
		client, server := pair(t, n)
		transfer(t, client, server, pattern(5<<20), 5<<20)
		if state := client.State(); state.Sent > 4 || state.Memory > 64<<10 {
			t.Errorf("it took %d messages and %d bytes of buffers", state.Sent, state.Memory)
		}
	})
}

func TestAnOfferReachesOnlyItsPeerAndOnlyUntilItIsAnswered(t *testing.T) {
	on(t, devices, func(t *testing.T, n *testnet.Net) {
		l := listen(t, sdp.Config{Device: n.Open()})
		p, c := dialByHand(t, n, l)
		stranger, _ := dialByHand(t, n, l)
		writing := start(c.Write, pattern(large))
		offer := p.hear(wire.SrcAvail)
		if !n.Open().Attributes().OneDomain {
			expectRefused(t, n, stranger.fetch(offer, make([]byte, 1)))
		}

		rest := make([]byte, int(offer.Size)-len(offer.Payload))
		if check(t, p.fetch(offer, rest)); !bytes.Equal(append(offer.Payload, rest...), pattern(large)) {
			t.Error("the offer has the wrong bytes")
		}
		p.send(wire.Message{MID: wire.RdmaRdCompl, Size: 1})
		p.send(wire.Message{MID: wire.RdmaRdCompl, Size: uint32(len(rest) - 1)})
		if r := <-writing; r.n != large || r.err != nil {
			t.Errorf("wrote %d bytes, %v", r.n, r.err)
		}
		expectRefused(t, n, p.fetch(offer, rest[:1]))
	})
}

func TestTheRestOfADeclinedOfferComesAsData(t *testing.T) {
	testnet.Simulated.Run(t, func(t *testing.T, n *testnet.Net) {
		p, c := byHand(t, n)
		writing := start(c.Write, pattern(large))
		taken := len(p.hear(wire.SrcAvail).Payload) + 1000
		p.send(wire.Message{MID: wire.RdmaRdCompl, Size: 1000})
		p.send(wire.Message{MID: wire.SendSm})
		if got := p.hear(wire.Data).Payload; len(got) != peerSize-wire.HeaderSize || !bytes.HasPrefix(noise()[taken:], got) {
			t.Errorf("the first message has %d bytes, or the wrong ones", len(got))
		}
		check(t, (<-writing).err)
	})
}

func TestADeadlineCancelsAnOffer(t *testing.T) {
	testnet.Simulated.Run(t, func(t *testing.T, n *testnet.Net) {
		p, c := byHand(t, n)
		check(t, c.SetWriteDeadline(time.Now().Add(time.Second*3)))
		writing := start(c.Write, pattern(large))
		offer := p.hear(wire.SrcAvail)
		p.hear(wire.SrcAvailCancel)
		p.send(wire.Message{MID: wire.RdmaRdCompl, Size: 1000})
		p.send(wire.Message{MID: wire.SendSm})
		r := <-writing
		if expect(t, r.err, os.ErrDeadlineExceeded); r.n != len(offer.Payload)+1000 {
			t.Errorf("wrote %d bytes", r.n)
		}
		check(t, c.SetWriteDeadline(time.Time{}))
		start(c.Write, pattern(1))
		p.hear(wire.Data)
		expect(t, p.fetch(offer, make([]byte, 1)), verbs.StatusRemoteAccess)
	})
}

func TestAnOfferIsTakenBackFromAPeerThatDoesNotAnswer(t *testing.T) {
	for want, interrupt := range map[error]func(*sdp.Conn){
		os.ErrDeadlineExceeded: func(c *sdp.Conn) { _ = c.SetDeadline(time.Now()) },
		net.ErrClosed:          func(c *sdp.Conn) { c.Close() },
	} {
		testnet.Simulated.Run(t, func(t *testing.T, n *testnet.Net) {
			p, c := byHand(t, n)
			writing := start(c.Write, pattern(large))
			offer, before := p.hear(wire.SrcAvail), time.Now()
			interrupt(c)
			if expect(t, (<-writing).err, want); time.Since(before) > time.Second {
				t.Errorf("it took %v", time.Since(before))
			}
			if p.fetch(offer, make([]byte, 1)) == nil {
				t.Error("the peer can still read")
			}
		})
	}
}

func TestOffersAreReadOrDeclined(t *testing.T) {
	testnet.Simulated.Run(t, func(t *testing.T, n *testnet.Net) {
		p, c := byHand(t, n)
		p.offer(pattern(large))
		expectBytes(t, c, pattern(large-1000))
		if got := p.hear(wire.RdmaRdCompl).Size; got != large-1001 {
			t.Errorf("it reports %d bytes", got)
		}
		p.send(wire.Message{MID: wire.SrcAvailCancel})
		before := time.Now()
		if p.hear(wire.SendSm); time.Since(before) > time.Millisecond {
			t.Errorf("a cancellation was answered after %v", time.Since(before))
		}

		p.offer(pattern(large)) // to a reader with a small slice
		_, err := c.Read(make([]byte, 4096))
		check(t, err)
		p.hear(wire.SendSm)

		p.offer(pattern(large)) // to no reader
		p.hear(wire.SendSm)
	})
}

func TestAReadGivesItsSliceBackInTheMiddleOfAFetch(t *testing.T) {
	for _, vanishes := range []bool{false, true} {
		distant.Run(t, func(t *testing.T, n *testnet.Net) {
			far := n.Open()
			client, server := pairWith(t, n, sdp.Config{Device: far}, sdp.Config{})
			buffer := make([]byte, large)
			reading := start(server.Read, buffer)
			start(client.Write, pattern(large))
			eventually(t, "the fetch has begun", func() bool { return server.State().Fetching })
			if vanishes {
				n.Isolate(far)
			}
			check(t, server.SetReadDeadline(time.Now()))
			r := <-reading
			if !bytes.Equal(buffer[:r.n], pattern(r.n)) || (r.n == large) == vanishes {
				t.Errorf("read %d bytes, %v", r.n, r.err)
			}
			clear(buffer)
			n.Wire.SetFilter(nil)
			if time.Sleep(time.Minute); bytes.Count(buffer, []byte{0}) != large {
				t.Error("the slice was written after Read had returned")
			}
			check(t, server.SetReadDeadline(time.Time{}))
			if vanishes {
				expectCut(t, server, syscall.ECONNABORTED)
			} else {
				transfer(t, client, server, pattern(10), 10)
			}
		})
	}
}

func TestZeroCopyCanBeTurnedOffAtEitherEnd(t *testing.T) {
	for _, configs := range [][2]sdp.Config{{{ZeroCopySize: -1}, {}}, {{}, {ZeroCopySize: -1}}} {
		testnet.Simulated.Run(t, func(t *testing.T, n *testnet.Net) {
			client, server := pairWith(t, n, configs[0], configs[1])
			start(client.Write, pattern(large))
			_, err := io.ReadFull(server, make([]byte, large))
			if check(t, err); client.State().Sent < large/(64<<10) {
				t.Errorf("it took %d messages", client.State().Sent)
			}
		})
	}
}
