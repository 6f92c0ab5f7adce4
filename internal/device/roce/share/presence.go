package share

import (
	"context"
	"errors"
	"iter"
	"net"
	"net/netip"
	"sync"
	"time"
)

// Each UDP port that a device binds has a presence: a stream socket that only
// this machine can reach. The system connects to it even while its process is
// stopped, and ends the connection when the process ends. A process that runs
// sends a byte when it accepts, and one in answer to each that it is sent.

var (
	errAbsent = errors.New("no weft has that port")
	// errBusy is a presence whose backlog is full, as that of a stopped process is in the end.
	errBusy = errors.New("the process is not accepting")
)

// maxCallers bounds the connections to one server.
const maxCallers = 2 * blocks

func presenceName(port netip.AddrPort) string {
	return beaconName(port.Addr(), "port", uint64(port.Port()))
}

// startPresence announces that this process has a UDP port.
func startPresence(port netip.AddrPort) (stop func(), err error) {
	listener, err := listenPresence(presenceName(port))
	if err != nil {
		return nil, err
	}
	return serve(listener, func(conn net.Conn) {
		for question := make([]byte, 1); sendByte(conn) == nil; {
			if _, err := conn.Read(question); err != nil {
				return
			}
		}
	}), nil
}

// serve runs talk for each connection. Its stop closes the listener and then the connections.
func serve(listener net.Listener, talk func(net.Conn)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var tasks sync.WaitGroup
	callers := make(chan struct{}, maxCallers)
	tasks.Go(func() {
		for {
			conn, err := listener.Accept()
			switch {
			case errors.Is(err, net.ErrClosed):
				return
			case err != nil: // out of files, for now
				time.Sleep(10 * time.Millisecond)
			case len(callers) == maxCallers:
				conn.Close()
			default:
				callers <- struct{}{}
				tasks.Go(func() {
					defer func() { <-callers }()
					converse(ctx, conn, talk)
				})
			}
		}
	})
	return func() {
		listener.Close()
		cancel()
		tasks.Wait()
	}
}

// converse runs talk, which the end of ctx interrupts, and closes conn.
func converse(ctx context.Context, conn net.Conn, talk func(net.Conn)) {
	closed := make(chan struct{})
	hangUp := func() {
		conn.Close()
		close(closed)
	}
	stop := context.AfterFunc(ctx, hangUp)
	if talk(conn); stop() {
		hangUp()
	}
	<-closed
}

// pause waits for d, and reports whether ctx lasted.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// maxRecall is the longest pause between calls to a presence that does not keep them.
const maxRecall = 250 * time.Millisecond

// calls yields before each call to a presence, until ctx ends. The first pauses are
// short, since a process that is ending may take one more call as its files close.
func calls(ctx context.Context) iter.Seq[struct{}] {
	return func(yield func(struct{}) bool) {
		for wait := time.Duration(0); ctx.Err() == nil; wait = min(2*wait+time.Millisecond, maxRecall) {
			called := time.Now()
			if !yield(struct{}{}) {
				return
			}
			if time.Since(called) > maxRecall {
				wait = 0
			}
			pause(ctx, wait)
		}
	}
}
