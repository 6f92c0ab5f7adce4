package netdir_test

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"
	"time"
	"unsafe"

	"go.uber.org/goleak"
	"golang.org/x/sys/windows"

	"github.com/weft-rdma/weft/internal/device/netdir"
	"github.com/weft-rdma/weft/internal/test/testnet"
	"github.com/weft-rdma/weft/verbs"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const loopback = "netdir://127.0.0.1"

// A provider is the one of test/netdir/provider.
type provider struct{ control *windows.LazyProc }

// install gives the provider an adapter with some addresses, and checks afterwards that all its objects were released.
func install(t *testing.T, addresses string) provider {
	t.Setenv("NETDIR_TEST_ADDRESSES", addresses)
	netdir.Kind{}.Discover() // at which the provider says where it is
	library := os.Getenv("NETDIR_TEST_LIBRARY")
	if library == "" {
		t.Skip("only a build by test/rig/windows-go has the test provider")
	}
	p := provider{windows.NewLazyDLL(library).NewProc("TestControl")}
	t.Cleanup(func() {
		p.tell("mend", 0)
		for ctx := bounded(t); p.tell("count", 0) > 0; time.Sleep(time.Millisecond) { // its own thread may hold one
			if ctx.Err() != nil {
				t.Fatalf("%d objects of the provider were not released", p.tell("count", 0))
			}
		}
	})
	return p
}

func (p provider) tell(command string, value int) (objects int) {
	count, _, _ := p.control.Call(uintptr(unsafe.Pointer(unsafe.StringData(command+"\x00"))), uintptr(value))
	return int(count)
}

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), 30*time.Second)
	t.Cleanup(cancel)
	return ctx
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func refused(t *testing.T, err, want error, words ...string) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("the error is %v, want %v", err, want)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Fatalf("the error %q does not mention %q", err, word)
		}
	}
}

func errorOf[T any](_ T, err error) error { return err }

// An end is a device with one of everything.
type end struct {
	*testing.T
	device *verbs.Device
	domain *verbs.Domain
	cq     *verbs.CompletionQueue
	qp     *verbs.QueuePair
	conn   *verbs.Conn
	region *verbs.Region
}

const regionSize = 100_000

func open(t *testing.T, url string) *end {
	t.Helper()
	e := &end{T: t}
	var err error
	e.device, err = verbs.Open(url, verbs.Config{})
	check(t, err)
	t.Cleanup(func() { check(t, e.device.Close()) })
	e.domain, err = e.device.NewDomain()
	check(t, err)
	e.cq, err = e.device.NewCompletionQueue(verbs.CompletionQueueConfig{})
	check(t, err)
	e.qp, err = e.domain.NewQueuePair(verbs.QueuePairConfig{SendQueue: e.cq})
	check(t, err)
	e.region, err = e.domain.Alloc(regionSize, verbs.RemoteRead|verbs.RemoteWrite)
	check(t, err)
	return e
}

func (e *end) listen() *verbs.Listener {
	e.Helper()
	listener, err := e.device.Listen(testnet.ListenURL(e.device), verbs.ListenConfig{})
	check(e.T, err)
	return listener
}

// connect lets a dial b, which may be of another kind.
func connect(a, b *end, config verbs.ConnConfig) (_, _ *end) {
	t, ctx, listener := a.T, bounded(a.T), b.listen()
	t.Helper()
	defer listener.Close()
	_, bare, _ := strings.Cut(listener.URL(), "://")
	var err error
	a.conn, err = a.qp.Connect(ctx, bare, config)
	check(t, err)
	request, err := listener.Next(ctx)
	check(t, err)
	b.conn, err = request.Accept(b.qp, config)
	check(t, errors.Join(err, a.conn.Wait(ctx)))
	check(t, b.conn.Wait(ctx))
	return a, b
}

func pair(t *testing.T) (a, b *end) {
	return connect(open(t, loopback), open(t, loopback), verbs.ConnConfig{})
}

func (e *end) next() verbs.Completion {
	e.Helper()
	c, err := e.cq.Wait(bounded(e.T))
	check(e.T, err)
	return c
}

func (e *end) do(request verbs.SendRequest) {
	e.Helper()
	check(e.T, e.qp.PostSend(request))
	check(e.T, e.next().Err)
}

func (e *end) ended() error {
	e.Helper()
	select {
	case <-e.conn.Context().Done():
	case <-bounded(e.T).Done():
		e.Fatal("the connection did not end")
	}
	return context.Cause(e.conn.Context())
}
