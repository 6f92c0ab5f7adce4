package sdp_test

import (
	"context"
	"testing"
	"time"

	"github.com/weft-rdma/weft/internal/test/testnet"
	wire "github.com/weft-rdma/weft/internal/wire/sdp"
	"github.com/weft-rdma/weft/sdp"
	"github.com/weft-rdma/weft/verbs"
)

const peerBuffers, peerSize = 64, 32784 // as Linux has them

// A peer speaks SDP by hand, and keeps only the rules that a test makes it keep.
type peer struct {
	t            *testing.T
	device       *verbs.Device
	domain       *verbs.Domain
	qp           *verbs.QueuePair
	sends, recvs *verbs.CompletionQueue
	inbox        []byte
	sent, heard  uint32
}

func newPeer(t *testing.T, n *testnet.Net) *peer {
	p := &peer{t: t, device: n.Open(), inbox: make([]byte, peerBuffers*peerSize)}
	var err error
	p.domain, err = p.device.NewDomain()
	check(t, err)
	for _, queue := range []**verbs.CompletionQueue{&p.sends, &p.recvs} {
		*queue, err = p.device.NewCompletionQueue(verbs.CompletionQueueConfig{})
		check(t, err)
	}
	p.qp, err = p.domain.NewQueuePair(verbs.QueuePairConfig{SendQueue: p.sends, RecvQueue: p.recvs})
	check(t, err)
	p.register(p.inbox)
	for i := range peerBuffers {
		check(t, p.qp.PostRecv(verbs.RecvRequest{Buffer: p.inbox[i*peerSize:][:peerSize]}))
	}
	return p
}

// dialByHand returns a peer, and the connection that l made for it.
func dialByHand(t *testing.T, n *testnet.Net, l *sdp.Listener) (*peer, *sdp.Conn) {
	p := newPeer(t, n)
	hello := wire.Greeting{MID: wire.Hello, Bufs: peerBuffers, Size: peerSize}
	_, err := p.qp.Dial(t.Context(), l.URL(), verbs.ConnConfig{SDP: true, Data: hello.Encode(), RNRRetries: verbs.None})
	check(t, err)
	c, err := l.Accept()
	check(t, err)
	t.Cleanup(func() { reset(c.(*sdp.Conn)) })
	return p, c.(*sdp.Conn)
}

func byHand(t *testing.T, n *testnet.Net) (*peer, *sdp.Conn) {
	return dialByHand(t, n, listen(t, sdp.Config{Device: n.Open()}))
}

func (p *peer) register(b []byte) {
	_, err := p.domain.Register(b, verbs.LocalWrite)
	check(p.t, err)
}

func (p *peer) wait(queue *verbs.CompletionQueue) verbs.Completion {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.t.Context(), time.Minute)
	defer cancel()
	done, err := queue.Wait(ctx)
	check(p.t, err)
	return done
}

func (p *peer) do(request verbs.SendRequest) error {
	p.register(request.Buffer)
	check(p.t, p.qp.PostSend(request))
	return p.wait(p.sends).Err
}

func (p *peer) encode(m wire.Message) []byte {
	p.sent++
	m.Seq, m.Ack, m.Bufs = p.sent, m.Ack+p.heard, uint16(peerBuffers-p.heard)
	return append(m.AppendHeaders(nil), m.Payload...)
}

// sendBytes does not mind a failure, since the other end may have hung up on the message before.
func (p *peer) sendBytes(b []byte)  { _ = p.do(verbs.SendRequest{Buffer: b}) }
func (p *peer) send(m wire.Message) { p.sendBytes(p.encode(m)) }

// hear returns the next message that is more than a credit update, which must be of the given kind.
func (p *peer) hear(mid wire.MID) (m wire.Message) {
	p.t.Helper()
	for m.MID = wire.Data; m.MID == wire.Data && len(m.Payload) == 0; p.heard++ {
		done := p.wait(p.recvs)
		check(p.t, done.Err)
		check(p.t, m.Parse(p.inbox[p.heard*peerSize:][:done.Len]))
	}
	if m.MID != mid {
		p.t.Fatalf("heard a message of kind %#x, want %#x", m.MID, mid)
	}
	return m
}
