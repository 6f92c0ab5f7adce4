package forward

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
)

// A socket is a connection of package net or package sdp.
type socket interface {
	net.Conn
	CloseWrite() error
	SetLinger(seconds int) error
}

// An end is one of the two connections of a stream.
type end struct {
	socket socket
	shut   atomic.Bool // for writing
}

// newEnd makes any close of conn before its closeWrite a reset, so that not even
// the death of this process can pass for the end of a stream.
func newEnd(conn net.Conn) *end {
	e := &end{socket: conn.(socket)}
	_ = e.socket.SetLinger(0) // it fails only on a connection that is gone
	return e
}

func (e *end) closeWrite() error {
	_ = e.socket.SetLinger(-1) // now, since macOS takes no option once both directions have ended
	e.shut.Store(true)
	return e.socket.CloseWrite()
}

func (e *end) reset() {
	_ = e.socket.SetLinger(0)
	e.socket.Close()
}

// finish closes the ends in order, and returns once what was written no longer depends on
// this process. If ctx ends first, closing its device resets the one that still waits.
func finish(ctx context.Context, ends ...*end) (err error) {
	closed := make(chan error, len(ends))
	for _, e := range ends {
		go func() { closed <- e.socket.Close() }()
	}
	for range ends {
		select {
		case failed := <-closed:
			err = errors.Join(err, failed)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return err
}

// carry passes the end of each direction on as an end, and any failure as a reset.
func (f *Forwarder) carry(ctx context.Context, accepted net.Conn) error {
	client := newEnd(accepted)
	dialed, err := f.Dial(ctx)
	if err != nil {
		accepted.Close()
		return err
	}
	server := newEnd(dialed)
	reset := func() {
		client.reset()
		server.reset()
	}

	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	spare := context.AfterFunc(ctx, reset)
	var directions sync.WaitGroup
	directions.Go(func() { pass(server, client, fail) })
	pass(client, server, fail)
	if directions.Wait(); !spare() {
		reset() // which the other call may not have got through yet
		return context.Cause(ctx)
	}
	return finish(ctx, client, server)
}

func pass(to, from *end, fail func(error)) {
	_, err := io.Copy(to.socket, from.socket)
	// A system may tell of a reset only once. If a write has had that, a read finds an end.
	if err == nil && isDisconnected(from.socket) && !from.shut.Load() {
		err = fmt.Errorf("read from %v: %w", from.socket.RemoteAddr(), syscall.ECONNRESET)
	}
	if err == nil {
		err = to.closeWrite()
	}
	if err != nil {
		fail(err)
	}
}
