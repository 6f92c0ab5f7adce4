package conformance

import (
	"context"
	"os"
	"strings"
	"time"

	"github.com/weft-rdma/weft/internal/test/testnet"
	"github.com/weft-rdma/weft/verbs"
)

var connections = group{tests: []test{
	oneGoroutineListensAndDialsInOneDomain, dialNeedsNothingButTheAddress, endsAgreeOnTheirAddresses,
	connectionDataArrivesUpToItsLimit, rejectionDataArrivesUpToItsLimit, tooMuchConnectionDataIsRefusedLocally,
	endsSettleOnTheLesserReads, connectionWithoutReadsRefusesThem, acceptorMaySendAtOnce, requestIsAnsweredOnce,
	dialFindsNoListener, portHasOneListenerAtATime, dialersBeyondTheBacklogKeepTrying, cancelledDialWithdrawsItsRequest,
	requestThatIsNeverAcceptedTimesOut, dialOfAMutePeerTimesOut, badURLsAreRefused,
}}

func oneGoroutineListensAndDialsInOneDomain(r *rig) {
	n := r.node(0)
	a, b := connect(n.rc(), n.rc())
	a.reaches(b)
	b.reaches(a)
}

// serve accepts the next request in the background.
func (e *end) serve(listener *verbs.Listener) (join func()) {
	return e.spawn(func() { e.conn = must(must(listener.Next(e.ctx)).Accept(e.qp, verbs.ConnConfig{})) })
}

func dialNeedsNothingButTheAddress(r *rig) {
	client, server := r.node(0), r.node(0)
	listener := server.listen(verbs.ListenConfig{})
	_, bare, _ := strings.Cut(listener.URL(), "://")
	for _, url := range []string{listener.URL(), bare, " " + strings.ToUpper(listener.URL()) + "\r\n"} {
		a, b := client.rc(), server.rc()
		join := b.serve(listener)
		must(a.qp.Dial(r.ctx, url, verbs.ConnConfig{}))
		join()
		a.reaches(b)
	}
}

// An offer is a dial of a that has reached b's listener.
type offer struct {
	*verbs.Request
	a, b     *end
	listener *verbs.Listener
}

func (r *rig) offer(config verbs.ConnConfig) offer {
	a, b := r.ends(0, verbs.QueuePairConfig{})
	listener := b.listen(verbs.ListenConfig{})
	a.conn = must(a.qp.Connect(r.ctx, listener.URL(), config))
	return offer{must(listener.Next(r.ctx)), a, b, listener}
}

func (o offer) accept(config verbs.ConnConfig) {
	o.b.conn = must(o.Accept(o.b.qp, config))
	check(o.a.conn.Wait(o.a.ctx))
}

func endsAgreeOnTheirAddresses(r *rig) {
	o := r.offer(verbs.ConnConfig{})
	o.accept(verbs.ConnConfig{})
	equal("the dialer's peer", o.a.conn.RemoteURL(), o.listener.URL())
	equal("the acceptor's address", o.b.conn.LocalURL(), o.listener.URL())
	equal("the acceptor's peer", o.b.conn.RemoteURL(), o.a.conn.LocalURL())
	equal("the request's peer", o.RemoteURL(), o.a.conn.LocalURL())
}

func connectionDataArrivesUpToItsLimit(r *rig) {
	limits := r.node(0).limits
	for _, sizes := range [][2]int{{0, 0}, {1, 1}, {limits.MaxConnectData, limits.MaxAcceptData}} {
		question, answer := pattern(sizes[0], 1), pattern(sizes[1], 2)
		o := r.offer(verbs.ConnConfig{Data: question})
		samePadded("the offer's data", o.Offer().Data, question)
		o.accept(verbs.ConnConfig{Data: answer})
		samePadded("the dialer's data", o.b.conn.PeerData(), question)
		samePadded("the acceptor's data", o.a.conn.PeerData(), answer)
	}
}

func rejectedWith(err error, want []byte) {
	refused(err, verbs.ErrRejected)
	data, ok := verbs.RejectData(err)
	equal("whether the error has data", ok, true)
	samePadded("the rejection's data", data, want)
}

func rejectionDataArrivesUpToItsLimit(r *rig) {
	for _, size := range []int{0, 1, r.node(0).limits.MaxRejectData} {
		o := r.offer(verbs.ConnConfig{})
		check(o.Reject(pattern(size, 1)))
		rejectedWith(o.a.conn.Wait(r.ctx), pattern(size, 1))
		o.a.inState(verbs.StateError)
	}
}

func tooMuchConnectionDataIsRefusedLocally(r *rig) {
	o := r.offer(verbs.ConnConfig{})
	limits := o.a.limits
	beyond := func(limit int) verbs.ConnConfig { return verbs.ConnConfig{Data: make([]byte, limit+1)} }
	refused(errorOf(o.a.rc().qp.Dial(r.ctx, o.listener.URL(), beyond(limits.MaxConnectData))), verbs.ErrLimit, limits.MaxConnectData)
	refused(errorOf(o.Accept(o.b.qp, beyond(limits.MaxAcceptData))), verbs.ErrLimit, limits.MaxAcceptData)
	refused(o.Reject(beyond(limits.MaxRejectData).Data), verbs.ErrLimit, limits.MaxRejectData)
	o.accept(verbs.ConnConfig{})
	o.a.reaches(o.b)
}

func endsSettleOnTheLesserReads(r *rig) {
	o := r.offer(verbs.ConnConfig{MaxReads: 8, MaxInboundReads: 2})
	equal("the reads offered", [2]int{o.Offer().MaxReads, o.Offer().MaxInboundReads}, [2]int{8, 2})
	o.accept(verbs.ConnConfig{MaxReads: 5, MaxInboundReads: 3})
	o.a.needFirmReads()
	_, dialer := o.a.qp.Query()
	_, acceptor := o.b.qp.Query()
	equal("the dialer's reads", [2]int{dialer.MaxReads, dialer.MaxInboundReads}, [2]int{3, 2})
	equal("the acceptor's reads", [2]int{acceptor.MaxReads, acceptor.MaxInboundReads}, [2]int{2, 3})
}

func connectionWithoutReadsRefusesThem(r *rig) {
	o := r.offer(verbs.ConnConfig{})
	o.accept(verbs.ConnConfig{MaxInboundReads: verbs.None})
	o.a.needFirmReads()
	refused(o.a.qp.PostSend(verbs.SendRequest{Op: verbs.OpRead}), verbs.ErrLimit, "MaxInboundReads")
	o.b.do(verbs.SendRequest{Op: verbs.OpRead})
}

func acceptorMaySendAtOnce(r *rig) {
	o := r.offer(verbs.ConnConfig{})
	o.a.expect(1, 0)
	must(o.Accept(o.b.qp, verbs.ConnConfig{}))
	o.b.do(verbs.SendRequest{})
	o.a.done(1)
}

func requestIsAnsweredOnce(r *rig) {
	o := r.offer(verbs.ConnConfig{})
	refused(errorOf(o.Accept(nil, verbs.ConnConfig{})), verbs.ErrInvalid)
	refused(errorOf(o.Accept(o.a.qp, verbs.ConnConfig{})), verbs.ErrInvalid, "same device")
	refused(o.Answer(o.b.qp, nil), verbs.ErrInvalid, "Accept")
	o.accept(verbs.ConnConfig{})
	refused(errorOf(o.Accept(o.b.rc().qp, verbs.ConnConfig{})), verbs.ErrState, "answered")
	refused(o.Reject(nil), verbs.ErrState, "answered")
	o.a.reaches(o.b)
}

func dialFindsNoListener(r *rig) {
	a, b := r.ends(0, verbs.QueuePairConfig{})
	listener := b.listen(verbs.ListenConfig{})
	check(listener.Close())
	a.expect(1, 8)
	err := errorOf(a.qp.Dial(r.ctx, listener.URL(), verbs.ConnConfig{}))
	refused(err, verbs.ErrNoListener, listener.URL())
	_, rejected := verbs.RejectData(err)
	equal("whether it is a rejection", rejected, false)
	refused(a.failed(1, verbs.StatusFlushed).Err, verbs.ErrNoListener)
}

func portHasOneListenerAtATime(r *rig) {
	a, b := r.ends(0, verbs.QueuePairConfig{})
	first := b.listen(verbs.ListenConfig{})
	refused(errorOf(b.device.Listen(first.URL(), verbs.ListenConfig{})), verbs.ErrAddrInUse, first.URL())
	if testnet.Addr(a.device) == testnet.Addr(b.device) {
		refused(errorOf(a.device.Listen(first.URL(), verbs.ListenConfig{})), verbs.ErrAddrInUse)
	}
	check(first.Close())
	connectAt(must(b.device.Listen(first.URL(), verbs.ListenConfig{})), a, b, verbs.ConnConfig{})
}

// dials starts count dials.
func (n *node) dials(count int, listener *verbs.Listener) []*verbs.Conn {
	conns := make([]*verbs.Conn, count)
	for i := range conns {
		conns[i] = must(n.rc().qp.Connect(n.ctx, listener.URL(), verbs.ConnConfig{}))
	}
	return conns
}

// overflows waits until dials that are under way have filled a listener's backlog.
func (n *node) overflows() {
	if !n.hasPackets() { // the dialers wait, and nothing is dropped
		time.Sleep(5 * moment)
		return
	}
	n.until("DropBacklog rises", func() bool { return n.device.Counters().DropBacklog > 0 })
}

func dialersBeyondTheBacklogKeepTrying(r *rig) {
	client, server := r.node(0), r.node(0)
	listener := server.listen(verbs.ListenConfig{Backlog: 2})
	conns := client.dials(4, listener)
	server.overflows()
	for range conns {
		server.rc().serve(listener)()
	}
	for _, conn := range conns {
		check(conn.Wait(r.ctx))
	}
}

func cancelledDialWithdrawsItsRequest(r *rig) {
	a, b := r.ends(0, verbs.QueuePairConfig{})
	listener := b.listen(verbs.ListenConfig{})
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	join := r.spawn(func() { refused(errorOf(a.qp.Dial(ctx, listener.URL(), verbs.ConnConfig{})), context.Canceled) })
	request := must(listener.Next(r.ctx))
	cancel()
	join()
	conn, err := request.Accept(b.qp, verbs.ConnConfig{})
	if err == nil {
		err = conn.Wait(r.ctx)
	}
	if err == nil && !r.hasPackets() { // a reliable link has no confirmation to wait for
		b.conn = conn
		err = b.ended()
	}
	refused(err, verbs.ErrDisconnected)
}

func requestThatIsNeverAcceptedTimesOut(r *rig) {
	o := r.offer(verbs.ConnConfig{ConnectTimeout: time.Second})
	refused(o.a.conn.Wait(r.ctx), os.ErrDeadlineExceeded, "did not accept")
}

func dialOfAMutePeerTimesOut(r *rig) {
	a, mute := r.node(0).rc(), r.faultyNode(0, "loss=1")
	config := verbs.ConnConfig{ConnectTimeout: 50 * time.Millisecond}
	refused(errorOf(a.qp.Dial(r.ctx, mute.listen(verbs.ListenConfig{}).URL(), config)), verbs.ErrUnreachable, "50ms")
}

func badURLsAreRefused(r *rig) {
	a := r.node(0).rc()
	for url, cause := range map[string]string{"127.0.0.1": "port", "127.0.0.1:65536": "65535", "other://127.0.0.1:1": a.limits.Kind} {
		refused(errorOf(a.qp.Dial(r.ctx, url, verbs.ConnConfig{})), verbs.ErrInvalid, cause)
		refused(errorOf(a.device.Listen(url, verbs.ListenConfig{})), verbs.ErrInvalid, cause)
	}
	refused(errorOf(a.device.Listen("192.0.2.1:0", verbs.ListenConfig{})), verbs.ErrInvalid, testnet.Addr(a.device))
	a.inState(verbs.StateInit)
}
