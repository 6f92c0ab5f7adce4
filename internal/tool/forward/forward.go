// Package forward joins each connection of a listener to one that it dials.
package forward

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"
)

// retryTime is the pause after a failed Accept, as when the process is out of files.
const retryTime = 100 * time.Millisecond

// A Forwarder carries streams. Its listener and Dial must give TCP or SDP connections.
type Forwarder struct {
	Dial func(context.Context) (net.Conn, error)
	// Report is told of each stream that fails, from any goroutine.
	Report func(error)
	// Limit is how many streams are carried at once. Others wait in the listener's backlog.
	Limit int
	// Drain is how long streams may go on once Serve is told to stop.
	Drain time.Duration
}

var errStopped = errors.New("reset, since it was still open when the forwarder stopped")

// Serve forwards until ctx ends or the listener is closed, and then closes the
// listener and waits for the streams. Those that outlast Drain are reset.
func (f *Forwarder) Serve(ctx context.Context, listener net.Listener) error {
	carrying, cut := context.WithCancelCause(context.WithoutCancel(ctx))
	defer cut(nil)
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	var streams sync.WaitGroup
	err := f.accept(ctx, listener, func(client net.Conn, done func()) {
		streams.Go(func() {
			defer done()
			if err := f.carry(carrying, client); err != nil {
				f.Report(fmt.Errorf("%v: %w", client.RemoteAddr(), err))
			}
		})
	})
	listener.Close()
	defer time.AfterFunc(f.Drain, func() { cut(errStopped) }).Stop()
	streams.Wait()
	return err
}

func (f *Forwarder) accept(ctx context.Context, listener net.Listener, start func(client net.Conn, done func())) error {
	places := make(chan struct{}, f.Limit)
	leave := func() { <-places }
	for {
		select {
		case places <- struct{}{}:
		case <-ctx.Done():
			return nil
		}
		client, err := listener.Accept()
		switch {
		case err == nil:
			start(client, leave)
		case ctx.Err() != nil:
			return nil //nolint:nilerr // Being told to stop is how a server ends well.
		case errors.Is(err, net.ErrClosed):
			return err
		default:
			leave()
			f.Report(err)
			time.Sleep(retryTime)
		}
	}
}
