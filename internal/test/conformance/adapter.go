package conformance

import (
	"errors"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/weft-rdma/weft/verbs"
)

var adapters = group{real: true, alone: true, tests: []test{registrationBeyondTheLockedMemoryNamesTheLimit, removedAdapterFlushesAndIsNamed}}

// An adapter does the protocol itself, and reports far less than a software device
// knows: a status, perhaps an event, and no count of packets. So of an adapter the
// suite asks the same effects on memory, queues and connections, and fewer words.

func (n *node) isAdapter() bool { return n.limits.Adapter != "" }

// needSoftware skips a test on an adapter, which lacks what it is about.
func (r *rig) needSoftware(lack string) {
	if r.node(0).isAdapter() {
		r.Skip("an adapter " + lack)
	}
}

// isMute reports whether a refusal reaches the requester only as the end of the connection.
func (n *node) isMute() bool { return n.isAdapter() && !n.can(verbs.CanConfirm) }

// needFirmReads skips a test of the acceptor's limit on reads.
func (n *node) needFirmReads() {
	if n.isMute() {
		n.Skip("an iWARP adapter may grant the dialer more reads than the acceptor asks")
	}
}

// details returns those words of an error that only a software device can know.
func (n *node) details(words ...any) []any {
	if n.isAdapter() {
		return nil
	}
	return words
}

// drops waits until a packet has been dropped and, unless by an adapter, counted.
func (n *node) drops(what string, count func(verbs.Counters) uint64) {
	if n.isAdapter() {
		time.Sleep(5 * moment)
		return
	}
	n.until(what+" rises", func() bool { return count(n.device.Counters()) == 1 })
}

// abortion returns what a connection ends with when the peer's queue pair fails. No connection manager but weft's says why.
func (n *node) abortion() error {
	if n.isAdapter() {
		return verbs.ErrDisconnected
	}
	return verbs.ErrAborted
}

// failedSomehow checks that the next completion is a failure of request id, with any status.
func (e *end) failedSomehow(id uint64) {
	c := e.next()
	equal("the completion's ID", c.ID, id)
	equal("whether it failed", c.Err != nil && c.Status != verbs.StatusSuccess, true)
}

// refusedWith checks that receive id fails because of what the peer sent. Adapters differ in its status.
func (e *end) refusedWith(id uint64, status verbs.Status, words ...any) {
	if e.isAdapter() {
		e.failedSomehow(id)
	} else {
		e.failed(id, status, words...)
	}
}

// cutOff is turnedDown on a mute adapter.
func (e *end) cutOff(request verbs.SendRequest) {
	e.post(request)
	_ = e.ended()
	own := make([]verbs.Completion, 1)
	if must(e.cq.Poll(own)) == 1 || request.Flags&verbs.Unsignaled == 0 {
		equal("the completion's ID", own[0].ID, request.ID)
		equal("whether a refused read succeeded", own[0].Err == nil && !e.unconfirmed(request), false)
	}
	e.attempt(verbs.SendRequest{}, verbs.StatusFlushed)
}

// sized is scaled, with a still smaller size for go test -short.
func sized(short, quick, full int) int {
	if testing.Short() {
		return short
	}
	return scaled(quick, full)
}

func registrationBeyondTheLockedMemoryNamesTheLimit(r *rig) {
	if !r.node(0).isAdapter() {
		r.Skip("the device locks no memory")
	}
	a, b := r.pair(0)
	restore := limitLockedMemory(64 << 10)
	err := errorOf(a.domain.Register(make([]byte, 1<<20), verbs.LocalWrite))
	if restore(); err == nil {
		r.Skip("this process may lock any amount of memory")
	}
	refused(err, verbs.ErrLimit, a.limits.Adapter, "64KiB", "ulimit -l")
	a.reaches(b)
}

func removedAdapterFlushesAndIsNamed(r *rig) {
	command := os.Getenv("WEFT_ADAPTER_REMOVAL")
	if command == "" {
		r.Skip("WEFT_ADAPTER_REMOVAL has no command that removes the adapter")
	}
	a := r.node(0).rc()
	listener, region := a.listen(verbs.ListenConfig{}), a.region(make([]byte, 8), verbs.LocalWrite)
	check(a.qp.PostRecv(verbs.RecvRequest{ID: 1, Buffer: region.Bytes()}))
	check(exec.Command("sh", "-c", command).Start()) // it may not end while this process has the libraries open
	for _, err := range []error{a.failed(1, verbs.StatusFlushed).Err, errorOf(listener.Next(r.ctx)), errorOf(a.domain.Alloc(8, 0))} {
		refused(err, verbs.ErrAdapterGone, a.limits.Adapter)
	}
	check(errors.Join(a.qp.Close(), region.Close(), a.domain.Close(), a.device.Close()))
}
