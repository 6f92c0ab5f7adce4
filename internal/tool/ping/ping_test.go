package ping

import (
	"bytes"
	"context"
	"errors"
	"strconv"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/weft-rdma/weft/verbs"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func listen(t *testing.T, config verbs.Config) (*verbs.Device, *verbs.Listener) {
	t.Helper()
	device, err := verbs.Open("127.0.0.1", config)
	check(t, err)
	t.Cleanup(func() { device.Close() })
	listener, err := device.Listen("127.0.0.1:0", verbs.ListenConfig{})
	check(t, err)
	return device, listener
}

type outcome struct {
	rounds int
	err    error
}

func (o outcome) expect(t *testing.T, who string, rounds int, err error) {
	t.Helper()
	if o.rounds != rounds || !errors.Is(o.err, err) {
		t.Errorf("the %s ended after %d rounds with %v, want %d and %v", who, o.rounds, o.err, rounds, err)
	}
}

func serve(t *testing.T, device *verbs.Device, listener *verbs.Listener, o Options) <-chan outcome {
	done := make(chan outcome, 1)
	go func() {
		rounds, err := Serve(t.Context(), device, listener, o)
		done <- outcome{rounds, err}
	}()
	return done
}

func dial(ctx context.Context, device *verbs.Device, listener *verbs.Listener, o Options) outcome {
	rounds, err := Dial(ctx, device, listener.URL(), o)
	return outcome{rounds, err}
}

func TestBothEndsReportEachRoundAtTheClientsSize(t *testing.T) {
	for size, want := range map[int]int{0: 64, 1: 1, 4097: 4097, 1 << 20: 1 << 20} {
		t.Run(strconv.Itoa(size), func(t *testing.T) {
			var reports [2]int
			counter := func(seen *int) func(Round) {
				return func(r Round) {
					if *seen++; r.Number != *seen || r.Size != want {
						t.Errorf("report %d is %+v", *seen, r)
					}
				}
			}
			device, listener := listen(t, verbs.Config{})
			server := serve(t, device, listener, Options{Report: counter(&reports[0])})
			dial(t.Context(), device, listener, Options{Count: 3, Size: size, Report: counter(&reports[1])}).expect(t, "client", 3, nil)
			(<-server).expect(t, "server", 3, nil)
			if reports != [2]int{3, 3} {
				t.Errorf("the ends made %v reports", reports)
			}
		})
	}
}

func TestPingsSurviveLoss(t *testing.T) {
	device, listener := listen(t, verbs.Config{Faults: "loss=0.02,seed=1"})
	server := serve(t, device, listener, Options{Count: 30})
	dial(t.Context(), device, listener, Options{Count: 30}).expect(t, "client", 30, nil)
	(<-server).expect(t, "server", 30, nil)
}

func TestServerStopsAtItsCount(t *testing.T) {
	device, listener := listen(t, verbs.Config{})
	server := serve(t, device, listener, Options{Count: 2})
	dial(t.Context(), device, listener, Options{Count: 5}).expect(t, "client", 2, verbs.ErrDisconnected)
	(<-server).expect(t, "server", 2, nil)
}

func TestCancellingIsAnErrorOnlyShortOfACount(t *testing.T) {
	for count, want := range map[int]error{0: nil, 9: context.Canceled} {
		device, listener := listen(t, verbs.Config{})
		ctx, cancel := context.WithCancel(t.Context())
		server := serve(t, device, listener, Options{})
		dial(ctx, device, listener, Options{Count: count, Report: func(Round) { cancel() }}).expect(t, "client", 1, want)
		(<-server).expect(t, "server", 1, nil)
		cancel()
	}
}

func TestClientNoticesAServerThatWritesNothing(t *testing.T) {
	device, listener := listen(t, verbs.Config{})
	client := make(chan outcome, 1)
	go func() { client <- dial(t.Context(), device, listener, Options{Count: 1, Size: 1}) }()
	var s server
	defer s.close()
	check(t, s.accept(t.Context(), device, listener))
	for range 2 {
		_, err := s.receive(t.Context())
		check(t, err)
		check(t, s.send(0, verbs.Remote{}))
	}
	(<-client).expect(t, "client", 0, ErrMismatch)
}

func TestServerRefusesABadClient(t *testing.T) {
	for name, test := range map[string]struct {
		act  func(*testing.T, *client)
		want error
	}{
		"too large": {func(t *testing.T, c *client) { check(t, c.send(0, verbs.Remote{Len: MaxSize + 1})) }, verbs.ErrLimit},
		"short message": {func(t *testing.T, c *client) {
			check(t, c.qp.PostSend(verbs.SendRequest{Flags: verbs.Inline, Buffer: []byte("hello")}))
		}, ErrProtocol},
		"small sink": {func(t *testing.T, c *client) {
			offerSource(t, c)
			check(t, c.send(0, c.sink.Remote().Slice(0, 8)))
		}, ErrProtocol},
		"leaves within a round": {func(t *testing.T, c *client) { offerSource(t, c); c.close() }, verbs.ErrDisconnected},
	} {
		t.Run(name, func(t *testing.T) {
			device, listener := listen(t, verbs.Config{})
			server := serve(t, device, listener, Options{})
			var c client
			defer c.close()
			check(t, c.connect(t.Context(), device, listener.URL(), DefaultSize))
			test.act(t, &c)
			(<-server).expect(t, "server", 0, test.want)
		})
	}
}

func offerSource(t *testing.T, c *client) {
	t.Helper()
	check(t, c.send(0, c.source.Remote()))
	_, err := c.receive(t.Context())
	check(t, err)
}

func TestBadOptionsAreNamed(t *testing.T) {
	device, listener := listen(t, verbs.Config{})
	for want, o := range map[string]Options{"count is -1": {Count: -1}, "size is -1": {Size: -1}, "67108864": {Size: MaxSize + 1}} {
		if err := dial(t.Context(), device, listener, o).err; err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func FuzzMessage(f *testing.F) {
	f.Add([]byte("0123456789abcdef"))
	f.Fuzz(func(t *testing.T, b []byte) {
		remote, err := parseMessage(b)
		if (err == nil) != (len(b) == messageSize) || err == nil && !bytes.Equal(appendMessage(nil, remote), b) {
			t.Errorf("%x gave %+v, %v", b, remote, err)
		}
	})
}
