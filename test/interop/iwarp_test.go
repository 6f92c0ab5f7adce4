//go:build interop

package interop

import (
	"errors"
	"strings"
	"testing"

	"github.com/weft-rdma/weft/verbs"
)

// failByTerminate is fail on iWARP. A send or write is complete once it is
// written, so the refusal may show only in how the connection ends.
func failByTerminate(t *testing.T, e end, b buffer, r verbs.SendRequest, want verbs.Status) {
	t.Helper()
	weft, isWeft := e.(*weftEnd)
	e.post(b, r)
	got := e.next()
	if got.status == verbs.StatusSuccess && r.Op == verbs.OpRead {
		t.Fatalf("%T completed a read that must be refused", e)
	}
	if isWeft {
		weft.awaitEnd(want)
		return
	}
	e.awaitDisconnect()
	// Soft-iWARP tells only the kernel's log what a Terminate says.
	log := run(t, "guest", "dmesg --read-clear")
	if strings.Count(log, "got TERMINATE") != 1 || strings.Contains(log, "bogus") || !strings.Contains(log, loggedFaults[want]) {
		t.Fatalf("want one Terminate with %q, and the kernel logged:\n%s", loggedFaults[want], log)
	}
}

// loggedFaults has the layer and the type exchanged, as Soft-iWARP reads them.
var loggedFaults = map[verbs.Status]string{
	verbs.StatusRNRRetryExceeded:     "layer 2, type 1, code 2",
	verbs.StatusRemoteInvalidRequest: "layer 2, type 1, code 5",
	verbs.StatusRemoteAccess:         "layer 1, type ",
}

func TestWhatSoftIWARPLacksIsRefusedBeforeItIsSent(t *testing.T) {
	need(t, iwarp)
	bothWays(t, openDevice(t, ipv4, verbs.Config{}), ipv4, func(t *testing.T, dialer, listener end) {
		join(t, dialer, listener)
		weft, dialed := dialer.(*weftEnd)
		linux := listener
		if !dialed {
			weft, linux = listener.(*weftEnd), dialer
		}
		local, target := blank(weft, 8, 0), blank(linux, 8, verbs.RemoteWrite)
		for _, r := range []verbs.SendRequest{
			{Op: verbs.OpFetchAdd}, {Op: verbs.OpCompareSwap},
			{Op: verbs.OpSend, Flags: verbs.WithImmediate}, {Op: verbs.OpWrite, Flags: verbs.WithImmediate},
		} {
			r.Buffer, r.Remote = weft.memory(local), target.Remote
			if err := weft.qp.PostSend(r); !errors.Is(err, errors.ErrUnsupported) {
				t.Errorf("posting %v gives %v, want it unsupported", r.Op, err)
			}
		}
		write(t, weft, linux, 100)
	})
}
