package fabric_test

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/weft-rdma/weft/fabric"
	"github.com/weft-rdma/weft/verbs"
)

const servedSize = 256 << 10

// serve sends the place of a region to client, and then echoes its messages until it is gone.
func serve(ctx context.Context, e *fabric.Endpoint, client fabric.Addr) error {
	region, err := e.Domain().Alloc(servedSize, fabric.RemoteRead|fabric.RemoteWrite|fabric.RemoteAtomic)
	if err != nil {
		return err
	}
	defer region.Close()
	message, buffer := must(region.Remote().MarshalBinary()), make([]byte, servedSize)
	for err == nil {
		if err = e.SendTo(ctx, message, client); err == nil {
			var c fabric.Completion
			c, err = e.Do(ctx, fabric.Operation{Op: fabric.OpRecv, Buffer: buffer, Peer: client})
			message = buffer[:c.Len]
		}
	}
	return err
}

// useServer does all sorts of operation with a peer that runs serve, and reports whether e's own device carried them.
func useServer(ctx context.Context, t *testing.T, e *fabric.Endpoint) (server fabric.Addr, remote fabric.Remote, carried bool) {
	t.Helper()
	before := e.Domain().Device().Counters().BytesSent
	do := func(op fabric.Operation) fabric.Completion {
		t.Helper()
		op.Peer = server
		c, err := e.Do(ctx, op)
		noError(t, err)
		return c
	}
	in := make([]byte, servedSize)
	c := do(fabric.Operation{Op: fabric.OpRecv, Buffer: in})
	server = c.Peer
	noError(t, remote.UnmarshalBinary(in[:c.Len]))

	do(fabric.Operation{Op: fabric.OpFetchAdd, Remote: remote, Value: 2})
	old := []uint64{0}
	do(fabric.Atomic[uint64]{Op: fabric.Product, Remote: remote, Operands: []uint64{3}, Results: old}.Operation())
	if found := do(fabric.Operation{Op: fabric.OpCompareSwap, Remote: remote}).Value; old[0] != 2 || found != 6 {
		t.Errorf("the atomics found %d and %d", old[0], found)
	}
	registered := must(e.Domain().Alloc(servedSize, fabric.RemoteRead))
	defer registered.Close()
	for i, out := range [][]byte{make([]byte, 100), make([]byte, servedSize), registered.Bytes()} {
		copy(out, bytes.Repeat([]byte{byte(i), 1, 2}, servedSize))
		for _, pair := range [][2]fabric.Op{{fabric.OpSend, fabric.OpRecv}, {fabric.OpWrite, fabric.OpRead}} {
			clear(in)
			do(fabric.Operation{Op: pair[0], Buffer: out, Remote: remote})
			if do(fabric.Operation{Op: pair[1], Buffer: in[:len(out)], Remote: remote}); !slices.Equal(in[:len(out)], out) {
				t.Errorf("a %v of %d bytes came back changed", pair[0], len(out))
			}
		}
	}
	return server, remote, e.Domain().Device().Counters().BytesSent-before > servedSize
}

func patientContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func TestTheShortcutIsTakenOnlyIfNothingIsNamed(t *testing.T) {
	type maker func(*testing.T) *fabric.Endpoint
	bind := func(url string) maker {
		return func(*testing.T) *fabric.Endpoint { return must(fabric.Bind(fabric.RDM, url)) }
	}
	open := func(device string, config verbs.Config) maker {
		return func(t *testing.T) *fabric.Endpoint {
			d := must(fabric.Open(t.Context(), fabric.Hints{Type: fabric.RDM, Device: device}, config))
			t.Cleanup(func() { noError(t, d.Close()) })
			return must(d.NewEndpoint(fabric.Config{Type: fabric.RDM}))
		}
	}
	const host = "127.0.0.1" // with no device
	automatic := open(host, verbs.Config{})
	for name, c := range map[string]struct {
		client, server maker
		shortcut       bool
	}{
		"Bind":               {bind(":0"), bind(host), true},
		"Open":               {automatic, automatic, true},
		"Bind with a device": {bind("roce://127.0.0.1"), automatic, false},
		"Open with a device": {open("roce://127.0.0.1", verbs.Config{}), automatic, false},
		"a named server":     {automatic, bind("roce://127.0.0.1"), false},
		"faults":             {open(host, verbs.Config{Faults: "duplicate=0.01"}), automatic, false},
		"capture":            {open(host, verbs.Config{Capture: filepath.Join(t.TempDir(), "capture")}), automatic, false},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, client, server := patientContext(t), c.client(t), c.server(t)
			defer server.Close()
			defer client.Close()
			served := make(chan error, 1)
			go func() { served <- serve(ctx, server, client.Addr()) }()
			if from, _, carried := useServer(ctx, t, client); carried == c.shortcut || from != server.Addr() {
				t.Errorf("the network device carried the traffic: %t; %v was seen as %v", carried, server.Addr(), from)
			}
			noError(t, client.Close())
			if err := <-served; !errors.Is(err, fabric.ErrUnreachable) {
				t.Errorf("the server ended with %v", err)
			}
		})
	}
}

func TestTheShortcutJoinsProcessesUntilOneIsKilled(t *testing.T) {
	const clientVariable = "WEFT_TEST_CLIENT"
	ctx, e := patientContext(t), must(fabric.Bind(fabric.RDM, ":0"))
	defer e.Close()
	if client := os.Getenv(clientVariable); client != "" {
		t.Fatal(serve(ctx, e, must(fabric.ParseAddr(client))))
	}
	child := exec.CommandContext(ctx, must(os.Executable()), "-test.run=^"+t.Name()+"$")
	child.Env, child.Stdout = append(os.Environ(), clientVariable+"="+e.Addr().String()), os.Stdout
	noError(t, child.Start())
	server, remote, carried := useServer(ctx, t, e)
	if carried {
		t.Error("the network device carried the traffic")
	}
	noError(t, e.Post(fabric.Operation{Op: fabric.OpSendTagged, Peer: server, Buffer: make([]byte, servedSize), Flags: fabric.Delivered}))
	noError(t, e.Post(fabric.Operation{Op: fabric.OpRecv, Peer: server}))
	noError(t, child.Process.Kill())
	_ = child.Wait() // which says that it was killed
	errs := []error{must(e.Queue().Wait(ctx)).Err, must(e.Queue().Wait(ctx)).Err}
	for _, op := range []fabric.Op{fabric.OpSend, fabric.OpRead} {
		_, err := e.Do(ctx, fabric.Operation{Op: op, Peer: server, Buffer: make([]byte, 8), Remote: remote})
		errs = append(errs, err)
	}
	for i, err := range errs {
		if !errors.Is(err, fabric.ErrUnreachable) {
			t.Errorf("operation %d ended with %v", i, err)
		}
	}
}
