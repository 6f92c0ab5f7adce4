package iwarp_test

import (
	"errors"
	"io"
	"runtime"
	"strings"
	"testing"

	"github.com/weft-rdma/weft/verbs"
)

// deaf returns a connection whose peer reads no more, as if its process were stopped.
func deaf(t *testing.T) (*end, *peer) {
	if runtime.GOOS != "linux" {
		t.Skip("the sizes here are those of Linux's socket buffers")
	}
	t.Parallel()
	e, p, _ := newHost(t, verbs.Config{}).call(plain)
	e.made()
	return e, p
}

// overfill completes more sends than the peer's socket holds.
func (e *end) overfill() {
	message := e.alloc(4096, 0).Bytes()
	for range 64 {
		e.post(verbs.SendRequest{Buffer: message})
		must(e.t, e.wait().Err)
	}
}

func TestCloseSaysWhatAStoppedPeerLacks(t *testing.T) {
	for name, closer := range map[string]func(*end) io.Closer{
		"conn":       func(e *end) io.Closer { return e.conn },
		"queue pair": func(e *end) io.Closer { return e.qp },
	} {
		t.Run(name, func(t *testing.T) {
			e, p := deaf(t)
			e.overfill()
			if err := closer(e).Close(); !errors.Is(err, verbs.ErrUndelivered) || !strings.Contains(err.Error(), "stopped") {
				t.Errorf("Close returned %v", err)
			}
			must(t, e.qp.Close())
			if rest, err := io.ReadAll(p); len(rest) < 64*4096 || err != nil {
				t.Errorf("the peer went on, and got %d bytes and %v", len(rest), err)
			}
		})
	}
}

func TestCloseNeedsNothingOfAStoppedPeerWhoseSystemHasAll(t *testing.T) {
	e, _ := deaf(t)
	e.postText("last")
	must(t, e.wait().Err)
	e.post(verbs.SendRequest{Buffer: e.alloc(32<<20, 0).Bytes()}) // which never completes, and so is not owed
	must(t, e.conn.Close())
}

func TestCloseSaysWhatADeadPeerLacks(t *testing.T) {
	e, p := deaf(t)
	e.overfill()
	must(t, p.Close())
	e.expectEnd(verbs.ErrUnreachable)
	if err := e.Close(); !errors.Is(err, verbs.ErrUndelivered) || !errors.Is(err, verbs.ErrUnreachable) {
		t.Errorf("Close returned %v", err)
	}
}
