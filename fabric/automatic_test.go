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
