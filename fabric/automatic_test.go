package fabric_test

import (
	"errors"
	"os"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/weft-rdma/weft/fabric"
)

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// converse sends one message through Listen and Dial, and closes what they return.
func converse(t *testing.T) error {
	l, err := fabric.Listen(":0")
	if err != nil {
		return err
	}
	defer l.Close()
	if err := l.Domain().Close(); !errors.Is(err, fabric.ErrInvalid) {
		t.Errorf("closing a shared domain gave %v", err)
	}
	sent := make(chan error, 1)
	go func() {
		e, err := fabric.Dial(t.Context(), l.URL())
		if err == nil {
			err = errors.Join(e.Send(t.Context(), []byte("hello")), e.Close())
		}
		sent <- err
	}()
	e, err := l.Accept(t.Context())
	if err != nil {
		return err
	}
	buffer := make([]byte, 16)
	n, err := e.Recv(t.Context(), buffer)
	if string(buffer[:n]) != "hello" {
		t.Errorf("received %q", buffer[:n])
	}
	return errors.Join(err, <-sent, e.Close())
}

// openFiles returns 0 on a system that does not list them.
func openFiles() int {
	entries, _ := os.ReadDir("/proc/self/fd")
	return len(entries)
}

func TestSharedDomainsLeaveNoGoroutineOrFile(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	noError(t, converse(t)) // the runtime opens its poller once
	before := openFiles()
	var users sync.WaitGroup
	for range 4 {
		users.Go(func() {
			for range 10 {
				if err := converse(t); err != nil {
					t.Error(err)
				}
			}
		})
	}
	users.Wait()
	l, err := fabric.Listen(":0")
	noError(t, err)
	if _, err := fabric.Listen(l.URL()); err == nil {
		t.Error("two listeners have one port")
	}
	noError(t, l.Close())
	if _, err := fabric.Dial(t.Context(), l.URL()); !errors.Is(err, fabric.ErrNoListener) {
		t.Errorf("a dial to a closed listener gave %v", err)
	}
	if after := openFiles(); after > before {
		t.Errorf("%d files are open, and %d were", after, before)
	}
}

// connected returns the ends of a new connection to l.
func connected(t *testing.T, l *fabric.Listener) (dialer, acceptor *fabric.Endpoint) {
	var accepting sync.WaitGroup
	accepting.Go(func() { acceptor = must(l.Accept(t.Context())) })
	dialer = must(fabric.Dial(t.Context(), l.URL()))
	accepting.Wait()
	t.Cleanup(func() { dialer.Close(); acceptor.Close() })
	return dialer, acceptor
}

func TestARegionIsOpenOnlyToThePeersOfItsOwnCall(t *testing.T) {
	for _, url := range []string{"roce://127.0.0.1:0", "iwarp://127.0.0.1:0", "shm://127.0.0.1:0", "127.0.0.1:0"} {
		t.Run(url, func(t *testing.T) {
			// Each returns the domain of a new call, and a read by a peer of that.
			type reader func(fabric.Remote) error
			over := func(e *fabric.Endpoint, peer fabric.Addr) reader {
				return func(remote fabric.Remote) error {
					_, err := e.Do(t.Context(), fabric.Operation{Op: fabric.OpRead, Buffer: make([]byte, 8), Remote: remote, Peer: peer})
					return err
				}
			}
			listen := func() *fabric.Listener {
				l := must(fabric.Listen(url))
				t.Cleanup(func() { l.Close() })
				return l
			}
			calls := map[string]func() (*fabric.Domain, reader){
				"Listen": func() (*fabric.Domain, reader) {
					l := listen()
					dialer, _ := connected(t, l)
					return l.Domain(), over(dialer, fabric.Addr{})
				},
				"Dial": func() (*fabric.Domain, reader) {
					dialer, acceptor := connected(t, listen())
					return dialer.Domain(), over(acceptor, fabric.Addr{})
				},
				"Bind": func() (*fabric.Domain, reader) {
					e, peer := must(fabric.Bind(fabric.RDM, url)), must(fabric.Bind(fabric.RDM, url))
					t.Cleanup(func() { e.Close(); peer.Close() })
					return e.Domain(), over(peer, e.Addr())
				},
			}
			for owner, call := range calls {
				d, read := call()
				secret := must(d.Alloc(8, fabric.RemoteRead)).Remote()
				noError(t, read(secret))
				for other, call := range calls {
					if _, read := call(); !errors.Is(read(secret), fabric.ErrAccess) {
						t.Errorf("a region of one %s was not refused through another %s", owner, other)
					}
				}
			}
		})
	}
}
