package sdp_test

import (
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/weft-rdma/weft/internal/test/testnet"
	wire "github.com/weft-rdma/weft/internal/wire/sdp"
	"github.com/weft-rdma/weft/sdp"
)

func data(size int) wire.Message { return wire.Message{MID: wire.Data, Payload: pattern(size)} }

// violations are what a peer may do wrong, by the words that its error must have.
var violations = map[string]func(*peer){
	"overran its credits": func(p *peer) {
		for range 600 {
			p.send(data(4000))
		}
	},
	"gives its length as 116":  func(p *peer) { p.sendBytes(p.encode(data(100))[:50]) },
	"shorter than its headers": func(p *peer) { p.sendBytes([]byte{0xFF}) },
	"more than a buffer holds": func(p *peer) { p.send(data(5000)) },
	"2 came where 1 was due": func(p *peer) {
		p.sent++
		p.send(data(1))
	},
	"acknowledged message 9":       func(p *peer) { p.send(wire.Message{MID: wire.Data, Ack: 9}) },
	"kind 0xfd":                    func(p *peer) { p.send(wire.Message{MID: wire.SinkAvail}) },
	"read of 5 bytes, with 0 on":   func(p *peer) { p.send(wire.Message{MID: wire.RdmaRdCompl, Size: 5}) },
	"that brings 2 bytes offers 1": func(p *peer) { p.send(wire.Message{MID: wire.SrcAvail, Size: 1, Payload: pattern(2)}) },
	"after its DisConn": func(p *peer) {
		p.send(wire.Message{MID: wire.DisConn})
		p.send(data(1))
	},
}

func TestAPeerThatBreaksTheRulesEndsOnlyItsOwnConnection(t *testing.T) {
	on(t, devices, func(t *testing.T, n *testnet.Net) {
		l := listen(t, sdp.Config{Device: n.Open(), BufferSize: small.BufferSize})
		client, server := join(t, l, sdp.Config{Device: n.Open()})
		for want, violate := range violations {
			p, c := dialByHand(t, n, l)
			violate(p)
			eventually(t, "the connection has ended: "+want, func() bool { return c.State().Ended })
			if _, err := c.Write([]byte("x")); !errors.Is(err, sdp.ErrProtocol) || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
			p.device.Close()
		}
		transfer(t, client, server, pattern(100), 100)
	})
}

func TestOffersAreDeclined(t *testing.T) {
	on(t, devices, func(t *testing.T, n *testnet.Net) {
		p, c := byHand(t, n)
		p.send(wire.Message{MID: wire.SrcAvail, Size: 1000, Key: 0xBAD00, Addr: 4096, Payload: pattern(1)})
		p.hear(wire.SendSm)
		p.send(wire.Message{MID: wire.SrcAvailCancel})
		p.send(wire.Message{MID: wire.Data, Payload: pattern(1000)[1:]})
		expectBytes(t, c, pattern(1000))
	})
}

func TestADisconnectionWithoutDisConnIsNoCleanEnd(t *testing.T) {
	on(t, devices, func(t *testing.T, n *testnet.Net) {
		p, c := byHand(t, n)
		p.send(data(10))
		check(t, p.qp.Close())
		expectBytes(t, c, pattern(10))
		expectCut(t, c)
	})
}

// FuzzPeer sends messages with a right header, and any kind and body.
func FuzzPeer(f *testing.F) {
	f.Add([]byte("\xff\x02hi\x0b\x04\x00\x00\x80\x00\x0c\x04\xff\xff\xff\xff\x08\x00\x04\x00\x06\x04\x00\x00\x00\x01\x02\x00"))
	f.Add([]byte("\xfe\x11\x00\x00\x01\x00keys\x00\x00\x00\x00\x00\x00\x10\x00!\x08\x00\x03\x00"))
	f.Fuzz(func(t *testing.T, script []byte) {
		testnet.Simulated.Run(t, func(t *testing.T, n *testnet.Net) {
			p, c := byHand(t, n)
			calls := []<-chan result{start(c.Write, pattern(600<<10)), start(func([]byte) (int, error) {
				_, err := io.Copy(io.Discard, c)
				return 0, err
			}, nil)}
			for rest := script[:min(len(script), 1000)]; len(rest) >= 2; {
				body := rest[2:][:min(int(rest[1]), len(rest)-2)]
				b := p.encode(wire.Message{MID: wire.Data, Payload: body})
				b[0], rest = rest[0], rest[2+len(body):]
				p.sendBytes(b)
			}
			if memory := c.State().Memory; memory > 4<<20 {
				t.Errorf("%d bytes are held", memory)
			}
			c.Close()
			for _, call := range calls {
				<-call
			}
			if time.Sleep(2 * time.Minute); !c.State().Ended || c.State().Memory != 0 {
				t.Error("the connection outlives its time")
			}
		})
	})
}
