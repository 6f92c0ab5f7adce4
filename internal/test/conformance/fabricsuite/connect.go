package fabricsuite

import (
	"context"
	"errors"
	"time"

	"github.com/weft-rdma/weft/fabric"
	"github.com/weft-rdma/weft/verbs"
)

var connections = []behaviour{
	{"ConnectionDataHasItsExactLength", both, connectionDataIsExact},
	{"TooMuchConnectionDataIsRefusedLocally", auto, tooMuchDataIsRefused},
	{"EachPairOfProtocolsAgreesOrFails", auto, protocolsAgree},
	{"AcceptPassesOverDialersThatCannotConnect", extended, acceptPassesOver},
	{"AcceptPassesOverARequestThatHasExpired", auto, acceptPassesOverTheExpired},
	{"OneGoroutineListensAndDialsInOneDomain", both, oneGoroutineOneDomain},
	{"BothEndsSendFirstWhatWasPostedBeforeConnecting", both, bothEndsSendFirst},
	{"ADialThatFailsEndsWhatWasPosted", both, failedDialEndsOperations},
	{"AnEndpointConnectsOnce", auto, endpointConnectsOnce},
	{"BadOptionsAreNamed", auto, badOptionsAreNamed},
}

func connectionDataIsExact(f *fixture) {
	for _, size := range []int{0, 1, 51, 52, fabric.MaxConnData} {
		// Zeros at the end look like a connection manager's padding.
		for _, data := range [][]byte{pattern(size, size), make([]byte, size)} {
			answer := pattern(-size, size)
			a, b := f.endpoint(f.near, fabric.Config{Data: data}), f.endpoint(f.far, fabric.Config{Data: answer})
			request := f.ask(a, f.far)
			f.wantBytes(request.Data(), data)
			f.must(request.Accept(b))
			f.must(a.Wait(f.ctx))
			f.wantBytes(a.PeerData(), answer)
			f.wantBytes(b.PeerData(), data)
			f.wantProtocol(f.protocol, a, b)

			a = f.endpoint(f.near, fabric.Config{})
			f.must(f.ask(a, f.far).Reject(data))
			err := a.Wait(f.ctx)
			f.wantError(err, fabric.ErrRejected)
			got, ok := fabric.RejectData(err)
			if f.wantBytes(got, data); !ok {
				f.Fatalf("%v has no data", err)
			}
		}
	}
}

func (f *fixture) wantProtocol(want fabric.Protocol, a, b *fabric.Endpoint) {
	f.Helper()
	if a.Protocol() != want || b.Protocol() != want {
		f.Fatalf("the ends speak %v and %v, want %v", a.Protocol(), b.Protocol(), want)
	}
	f.pass(a, b, []byte("there"))
	f.pass(b, a, []byte("back"))
}

func tooMuchDataIsRefused(f *fixture) {
	config := fabric.Config{Data: make([]byte, fabric.MaxConnData+1)}
	_, err := f.near.NewEndpoint(config)
	f.wantError(err, fabric.ErrLimit, "56", "55")
	_, err = f.near.Listen(":0", config)
	f.wantError(err, fabric.ErrLimit, "56", "55")
	a := f.endpoint(f.near, fabric.Config{})
	request := f.ask(a, f.far)
	f.wantError(request.Reject(config.Data), fabric.ErrLimit, "56", "55")
	f.must(request.Accept(f.endpoint(f.far, fabric.Config{})))
	f.must(a.Wait(f.ctx))
}

func protocolsAgree(f *fixture) {
	for _, data := range [][]byte{nil, make([]byte, fabric.MaxConnData)} {
		connect := func(dials, accepts fabric.Protocol) (a, b *fabric.Endpoint, dialErr, acceptErr error) {
			a, b = f.endpoint(f.near, fabric.Config{Protocol: dials, Data: data}), f.endpoint(f.far, fabric.Config{Protocol: accepts})
			acceptErr = f.ask(a, f.far).Accept(b)
			return a, b, a.Wait(f.ctx), acceptErr
		}
		for _, c := range []struct{ dials, accepts, want fabric.Protocol }{
			{fabric.Auto, fabric.Auto, fabric.Extended},
			{fabric.Auto, fabric.Extended, fabric.Extended},
			{fabric.Extended, fabric.Auto, fabric.Extended},
			{fabric.Extended, fabric.Extended, fabric.Extended},
			{fabric.Auto, fabric.Plain, fabric.Plain},
			{fabric.Plain, fabric.Auto, fabric.Plain},
			{fabric.Plain, fabric.Plain, fabric.Plain},
		} {
			a, b, dialErr, acceptErr := connect(c.dials, c.accepts)
			f.must(errors.Join(dialErr, acceptErr))
			f.wantProtocol(c.want, a, b)
		}
		_, _, dialErr, acceptErr := connect(fabric.Plain, fabric.Extended)
		f.wantError(dialErr, fabric.ErrRejected)
		f.wantError(acceptErr, errors.ErrUnsupported, "plain")
		_, _, dialErr, _ = connect(fabric.Extended, fabric.Plain)
		f.wantError(dialErr, errors.ErrUnsupported, "plain")
	}
}

func acceptPassesOver(f *fixture) {
	l := f.listen(f.far, fabric.Config{})
	var a, b *fabric.Endpoint
	f.together(
		func() (err error) { b, err = l.Accept(f.ctx); return err },
		func() (err error) {
			if _, err = f.near.Dial(f.ctx, l.URL(), fabric.Config{Protocol: fabric.Plain}); !errors.Is(err, fabric.ErrRejected) {
				return errors.Join(errors.New("a plain dialer was not rejected"), err)
			}
			a, err = f.near.Dial(f.ctx, l.URL(), fabric.Config{})
			return err
		})
	f.wantProtocol(fabric.Extended, a, b)
	if a.RemoteURL() != l.URL() || b.LocalURL() != l.URL() || a.LocalURL() != b.RemoteURL() {
		f.Fatalf("%s to %s was accepted as %s to %s", a.LocalURL(), a.RemoteURL(), b.RemoteURL(), b.LocalURL())
	}
}

func acceptPassesOverTheExpired(f *fixture) {
	f.needVirtualTime()
	l := f.listen(f.far, fabric.Config{})
	early, late := f.endpoint(f.near, fabric.Config{Timeout: time.Hour}), f.endpoint(f.near, fabric.Config{Data: []byte("late")})
	f.must(early.Connect(f.ctx, l.URL()))
	time.Sleep(2 * time.Minute) // as a server does that has one client at a time
	ctx, cancel := context.WithTimeout(f.Context(), time.Minute)
	defer cancel()
	f.must(late.Connect(ctx, l.URL()))
	e, err := l.Accept(ctx)
	f.must(err)
	f.wantBytes(e.PeerData(), []byte("late"))
}

func oneGoroutineOneDomain(f *fixture) {
	l, a := f.listen(f.near, fabric.Config{}), f.endpoint(f.near, fabric.Config{})
	f.must(a.Connect(f.ctx, l.URL()))
	b, err := l.Accept(f.ctx)
	f.must(err)
	f.must(errors.Join(l.Close(), a.Wait(f.ctx)))
	f.wantProtocol(f.protocol, a, b)
	f.pass(a, b, pattern(1, long))
}

func bothEndsSendFirst(f *fixture) {
	for round := range 30 {
		message := pattern(round, []int{0, 100, 3 * eager}[round%3])
		ends := []*fabric.Endpoint{f.endpoint(f.near, fabric.Config{}), f.endpoint(f.far, fabric.Config{})}
		buffers := [][]byte{make([]byte, len(message)), make([]byte, len(message))}
		for i, e := range ends {
			f.post(e, fabric.OpSend, 0, message)
			f.post(e, fabric.OpRecv, 1, buffers[i])
		}
		f.join(ends[0], ends[1])
		for i, e := range ends {
			if first, second := f.done(e), f.done(e); first.ID == second.ID {
				f.Fatalf("operation %d completed twice", first.ID)
			}
			f.wantBytes(buffers[i], message)
		}
		f.must(errors.Join(ends[0].Close(), ends[1].Close()))
	}
}

func failedDialEndsOperations(f *fixture) {
	l, a := f.listen(f.far, fabric.Config{}), f.endpoint(f.near, fabric.Config{})
	f.must(l.Close())
	f.post(a, fabric.OpSend, 0, nil)
	f.post(a, fabric.OpRecv, 1, nil)
	f.must(a.Connect(f.ctx, l.URL()))
	f.wantError(a.Wait(f.ctx), fabric.ErrNoListener)
	f.wantError(f.next(a).Err, fabric.ErrNoListener)
	f.wantError(f.next(a).Err, fabric.ErrNoListener)

	ctx, cancel := context.WithTimeout(f.ctx, 10*time.Millisecond)
	defer cancel()
	_, err := f.near.Dial(ctx, f.listen(f.far, fabric.Config{}).URL(), fabric.Config{})
	f.wantError(err, context.DeadlineExceeded)
}

func endpointConnectsOnce(f *fixture) {
	a, b := f.pair(fabric.Config{})
	f.wantError(a.Connect(f.ctx, a.RemoteURL()), verbs.ErrState)
	f.wantError(f.ask(f.endpoint(f.near, fabric.Config{}), f.far).Accept(b), verbs.ErrState)
	f.wantProtocol(fabric.Extended, a, b)
}

func badOptionsAreNamed(f *fixture) {
	for _, c := range []struct {
		config fabric.Config
		want   error
		word   string
	}{
		{fabric.Config{Protocol: 9}, fabric.ErrInvalid, "Protocol(9)"},
		{fabric.Config{SendDepth: -1}, fabric.ErrInvalid, "SendDepth is -1"},
		{fabric.Config{Timeout: -time.Second}, fabric.ErrInvalid, "Timeout -1s"},
		{fabric.Config{RecvDepth: fabric.MaxDepth + 1}, fabric.ErrLimit, "1048576"},
	} {
		_, err := f.near.NewEndpoint(c.config)
		f.wantError(err, c.want, c.word)
	}
	a, b := f.pair(fabric.Config{SendDepth: fabric.MaxDepth, RecvDepth: fabric.MaxDepth, Timeout: verbs.Forever})
	f.wantProtocol(fabric.Extended, a, b)
}
