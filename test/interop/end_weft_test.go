//go:build interop

package interop

import (
	"bytes"
	"context"
	"errors"
	"net/netip"
	"testing"

	"github.com/weft-rdma/weft/verbs"
)

type weftEnd struct {
	t       *testing.T
	family  family
	device  *verbs.Device
	domain  *verbs.Domain
	queue   *verbs.CompletionQueue
	qp      *verbs.QueuePair
	config  verbs.ConnConfig
	regions []*verbs.Region

	listener *verbs.Listener
	request  *verbs.Request
	conn     *verbs.Conn
}

func newWeftEnd(t *testing.T, device *verbs.Device, f family) *weftEnd {
	return newWeftEndOf(t, device, f, verbs.RC)
}

func newWeftEndOf(t *testing.T, device *verbs.Device, f family, kind verbs.Type) *weftEnd {
	w := &weftEnd{t: t, family: f, device: device}
	var err error
	w.domain, err = device.NewDomain()
	check(t, err)
	w.queue, err = device.NewCompletionQueue(verbs.CompletionQueueConfig{})
	check(t, err)
	w.qp, err = w.domain.NewQueuePair(verbs.QueuePairConfig{Type: kind, SendQueue: w.queue})
	check(t, err)
	t.Cleanup(func() { w.qp.Close() })
	return w
}

func (w *weftEnd) listen() netip.AddrPort {
	var err error
	w.listener, err = w.device.Listen(urlOf(w.family.here, 0), verbs.ListenConfig{})
	check(w.t, err)
	return netip.AddrPortFrom(w.family.here, portOf(w.t, w.listener.URL()))
}

func (w *weftEnd) configFor(o offer) verbs.ConnConfig {
	config := w.config
	config.Data = o.data
	if o.noRNRRetry {
		config.RNRRetries = verbs.None
	}
	return config
}

func (w *weftEnd) connect(to netip.AddrPort, o offer) {
	var err error
	w.conn, err = w.qp.Connect(w.t.Context(), urlOf(to.Addr(), to.Port()), w.configFor(o))
	check(w.t, err)
}

func (w *weftEnd) awaitRequest() []byte {
	var err error
	w.request, err = w.listener.Next(bounded(w.t))
	check(w.t, err)
	return w.request.Offer().Data
}

func (w *weftEnd) accept(o offer) {
	var err error
	w.conn, err = w.request.Accept(w.qp, w.configFor(o))
	check(w.t, err)
}

func (w *weftEnd) reject(data []byte) { check(w.t, w.request.Reject(data)) }

func (w *weftEnd) awaitOutcome() ([]byte, error) {
	err := w.conn.Wait(bounded(w.t))
	if data, rejected := verbs.RejectData(err); rejected {
		return data, err
	}
	return w.conn.PeerData(), err
}

func (w *weftEnd) disconnect() { check(w.t, w.conn.Close()) }

func (w *weftEnd) awaitDisconnect() { w.awaitEnd(verbs.ErrDisconnected) }

func (w *weftEnd) awaitEnd(want error) {
	w.t.Helper()
	select {
	case <-w.conn.Context().Done():
	case <-bounded(w.t).Done():
	}
	if cause := context.Cause(w.conn.Context()); !errors.Is(cause, want) {
		w.t.Fatalf("the connection's end has the cause %v, want %v", cause, want)
	}
}

func (w *weftEnd) register(data []byte, access verbs.Access) buffer {
	region, err := w.domain.Alloc(len(data), access)
	check(w.t, err)
	copy(region.Bytes(), data)
	w.regions = append(w.regions, region)
	return buffer{len(w.regions) - 1, region.Remote()}
}

func (w *weftEnd) memory(b buffer) []byte { return w.regions[b.index].Bytes() }

func (w *weftEnd) contents(b buffer) []byte { return bytes.Clone(w.memory(b)) }

func (w *weftEnd) postRecv(b buffer) {
	check(w.t, w.qp.PostRecv(verbs.RecvRequest{Buffer: w.memory(b)}))
}

func (w *weftEnd) post(b buffer, r verbs.SendRequest) {
	r.Buffer = w.memory(b)
	check(w.t, w.qp.PostSend(r))
}

func (w *weftEnd) bind(b buffer, low, high uint64, access verbs.Access) verbs.Remote {
	window, err := w.domain.NewWindow(verbs.QueuePairWindow)
	check(w.t, err)
	check(w.t, w.qp.PostSend(verbs.SendRequest{Op: verbs.OpBind, Window: window, Buffer: w.memory(b)[low:high], Access: access}))
	return window.Remote()
}

func (w *weftEnd) completion() verbs.Completion {
	completion, err := w.queue.Wait(bounded(w.t))
	check(w.t, err)
	w.t.Cleanup(func() {
		if completion.Err != nil && w.t.Failed() {
			w.t.Logf("weft completed with: %v", completion.Err)
		}
	})
	return completion
}

func (w *weftEnd) next() result { return resultOf(w.completion()) }

func (w *weftEnd) state() (verbs.State, int) {
	state, attributes := w.qp.Query()
	return state, attributes.MTU
}
