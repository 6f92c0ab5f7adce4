package conformance

import (
	"bytes"
	"context"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"

	"github.com/weft-rdma/weft/verbs"
)

var revocation = group{real: true, lossless: true, software: true, costly: true, tests: []test{
	stoppedPeersWriteDoesNotLandAfterAClose, stoppedPeersReadSeesNothingFromAfterAClose,
}}

// floodVariable tells a child process where to dial.
const floodVariable = "WEFT_TEST_FLOOD"

// reused is what a program stores in memory that it has taken back.
const reused = 0xFF

func stoppedPeersWriteDoesNotLandAfterAClose(r *rig)    { r.revokeFromStopped(verbs.OpWrite) }
func stoppedPeersReadSeesNothingFromAfterAClose(r *rig) { r.revokeFromStopped(verbs.OpRead) }

// revokeFromStopped ends a peer's access in each way, while that is stopped in the middle of op.
func (r *rig) revokeFromStopped(op verbs.Op) {
	if runtime.GOOS != "linux" {
		r.Skip("only on Linux does a process reach into another's region by itself")
	}
	if url := os.Getenv(floodVariable); url != "" {
		r.floodUntilTold(url, op)
		return
	}
	ways := []func(*end, *verbs.Region) error{
		func(_ *end, region *verbs.Region) error { return region.Close() },
		func(_ *end, region *verbs.Region) error { return region.Reset(nil, 0) },
		func(_ *end, region *verbs.Region) error { return region.SetKey(region.Remote().Key ^ 1) },
		func(e *end, _ *verbs.Region) error { return e.conn.Close() },
		func(e *end, _ *verbs.Region) error { return e.device.Close() },
	}
	r.together(len(ways), func(way int) {
		e := r.node(0).rc()
		listener, region := e.listen(verbs.ListenConfig{}), must(e.domain.Alloc(1<<20, remoteRights))
		memory, want := region.Bytes(), bytes.Repeat([]byte{reused}, 1<<20)

		child := exec.CommandContext(r.ctx, must(os.Executable()), "-test.run=^"+strings.ReplaceAll(r.Name(), "/", "$/^")+"$")
		child.Env = append(os.Environ(), floodVariable+"="+listener.URL(), "GORACE=atexit_sleep_ms=0")
		tell, hear := must(child.StdinPipe()), must(child.StdoutPipe())
		check(child.Start())
		e.conn = must(must(listener.Next(r.ctx)).Accept(e.qp, verbs.ConnConfig{Data: must(region.Remote().MarshalBinary())}))
		must(hear.Read(make([]byte, 1)))
		suspend(child.Process)

		check(ways[way](e, region))
		copy(memory, want)
		resume(child.Process)
		check(tell.Close())
		if said := must(io.ReadAll(hear)); child.Wait() != nil {
			fail("after close %d, the peer says: %s", way, said)
		}
		e.holds(memory, want)
	})
}

// floodUntilTold repeats op until that fails or the standard input ends. It prints a byte once it is at full speed.
func (r *rig) floodUntilTold(url string, op verbs.Op) {
	e := r.node(0).rc()
	e.conn = must(e.qp.Dial(r.ctx, url, verbs.ConnConfig{}))
	var at verbs.Remote
	check(at.UnmarshalBinary(e.conn.PeerData()[:len(must(at.MarshalBinary()))]))
	ctx, cancel := context.WithCancel(r.ctx)
	go func() {
		defer cancel()
		_, _ = io.Copy(io.Discard, os.Stdin) // any end will do
	}()
	buffer := e.blank(int(at.Len))
	for i := 0; ctx.Err() == nil; i++ {
		e.post(verbs.SendRequest{Op: op, Buffer: buffer, Remote: at})
		if c, err := e.cq.Wait(ctx); err != nil || c.Err != nil {
			equal("whether it ended before the close", i <= 3, false)
			return
		}
		equal("whether a read has bytes from after the close", buffer[0] == reused || buffer[len(buffer)/2] == reused || buffer[len(buffer)-1] == reused, false)
		if i == 3 {
			must(os.Stdout.WriteString("\n"))
		}
	}
}
