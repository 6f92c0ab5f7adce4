package fabricsuite

import (
	"errors"
	"io"

	"github.com/weft-rdma/weft/fabric"
	"github.com/weft-rdma/weft/verbs"
)

var tags = []behaviour{
	{"MatchingAgreesWithAModel", weftOnly, matchingAgreesWithAModel},
	{"AClaimedMessageIsTakenOnce", weftOnly, claimedMessageIsTakenOnce},
	{"AMultiReceiveIsReleasedOnce", weftOnly, multiReceiveIsReleasedOnce},
	{"AMultiReceiveGetsEveryMessageBeforeEOF", extended, multiReceivePrecedesEOF},
	{"APlainConnectionRefusesTags", plain, plainRefusesTags},
}

// catchUp returns once all that from has sent has reached to.
func (f *fixture) catchUp(from, to *fabric.Endpoint) {
	f.Helper()
	const tag = 1 << 63
	f.must(f.try(from, fabric.Operation{Op: fabric.OpSendTagged, Tag: tag, Peer: to.Addr()}))
	f.must(f.try(to, fabric.Operation{Op: fabric.OpRecvTagged, Tag: tag}))
}

func claimedMessageIsTakenOnce(f *fixture) {
	a, b := f.pair(fabric.Config{})
	filter, in := fabric.Filter{Tagged: true, Tag: 5}, make([]byte, long)
	f.start(a, fabric.Operation{Op: fabric.OpSendTagged, Tag: 5, Buffer: pattern(0, long)})
	m, err := b.Claim(filter)
	for errors.Is(err, fabric.ErrNoMessage) && f.ctx.Err() == nil { // which is all that drives b
		m, err = b.Claim(filter)
	}
	f.must(err)
	_, err = b.Peek(filter)
	f.wantError(err, fabric.ErrNoMessage)
	n, err := m.Recv(f.ctx, in)
	f.must(err)
	f.wantBytes(in[:n], pattern(0, long))
	f.done(a)
	f.wantError(m.Discard(), verbs.ErrState, "already")
	f.wantError(m.Post(0, in), verbs.ErrState, "already")

	f.start(a, fabric.Operation{Op: fabric.OpSendTagged, Tag: 5, Buffer: in, Flags: fabric.Delivered}) // which is never buffered
	f.catchUp(a, b)
	m, err = b.Claim(filter)
	f.must(errors.Join(err, a.Close()))
	_, err = m.Recv(f.ctx, make([]byte, long))
	f.wantError(err, fabric.ErrDisconnected, "middle of a message")
}

func multiReceiveIsReleasedOnce(f *fixture) {
	a, b := f.pair(fabric.Config{})
	for _, used := range []int{0, 2 * eager} {
		f.post(b, fabric.OpRecvMulti, 1, make([]byte, long))
		if used > 0 {
			f.must(a.SendTo(f.ctx, make([]byte, used-1), b.Addr()))
			f.done(b)
		}
		if !b.Cancel(1) || b.Cancel(1) {
			f.Fatal("the buffer was not cancelled just once")
		}
		if c := f.next(b); c.Op != fabric.OpRecvMulti || c.Len != used || !errors.Is(c.Err, fabric.ErrCanceled) {
			f.Fatalf("with %d bytes used, it ended as %+v", used, c)
		}
		f.wantNothing(b)
	}
}

func multiReceivePrecedesEOF(f *fixture) {
	a, b := f.pair(fabric.Config{})
	f.start(a, fabric.Operation{Flags: fabric.Delivered, Buffer: []byte("12345678")})
	f.must(a.Send(f.ctx, []byte("9")))
	f.must(a.Close())
	f.wantError(f.try(b, fabric.Operation{Op: fabric.OpRecvTagged}), io.EOF)
	in := make([]byte, 100)
	f.post(b, fabric.OpRecvMulti, 0, in)
	f.done(b)
	f.done(b)
	f.wantError(f.next(b).Err, io.EOF)
	f.wantBytes(in[:9], []byte("123456789"))
}

func plainRefusesTags(f *fixture) {
	a, b := f.endpoint(f.near, fabric.Config{}), f.endpoint(f.far, fabric.Config{})
	f.join(a, b)
	for _, op := range []fabric.Op{fabric.OpSendTagged, fabric.OpRecvTagged, fabric.OpRecvMulti} {
		f.wantError(a.Post(fabric.Operation{Op: op, Buffer: make([]byte, 8)}), errors.ErrUnsupported, "extended")
	}
	_, err := a.Peek(fabric.Filter{})
	f.wantError(err, errors.ErrUnsupported, "extended")
	f.pass(a, b, nil)
}
