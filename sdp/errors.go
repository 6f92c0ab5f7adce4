package sdp

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"

	"github.com/weft-rdma/weft/verbs"
)

// ErrProtocol says that the peer has broken the rules of SDP, which ends the
// connection. The text of the error says how.
var ErrProtocol = errors.New("the peer broke the rules of SDP")

var (
	errReset = &failure{syscall.ECONNRESET, errors.New("connection reset by peer")}
	errShut  = &failure{syscall.EPIPE, errors.New("broken pipe: this end has closed for writing")}
)

// A failure is an error that also matches what a socket would report.
type failure struct{ like, cause error }

func (f *failure) Error() string { return f.cause.Error() }

// Is stands in for Unwrap. A device may blame the end of its own socket, and
// that must not pass for the end of the stream.
func (f *failure) Is(target error) bool {
	return target != io.EOF && (errors.Is(f.like, target) || errors.Is(f.cause, target))
}

func (f *failure) Timeout() bool { return os.IsTimeout(f.like) }

func violation(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrProtocol, fmt.Errorf(format, args...))
}

// lost explains the failure of a request.
func lost(err error) error {
	switch {
	case errors.Is(err, verbs.StatusLocalLength):
		return violation("it sent more than a buffer holds: %w", err)
	case errors.Is(err, verbs.ErrClosed):
		return &failure{syscall.ECONNABORTED, fmt.Errorf("connection aborted: %w", err)}
	}
	return &failure{syscall.ECONNRESET, fmt.Errorf("connection cut: %w", err)}
}

// undelivered is the error of a Close that could not see the stream to the peer.
func undelivered(cause error) error {
	return &failure{verbs.ErrUndelivered, fmt.Errorf("the peer may lack the end of what was written: %w", cause)}
}

// setupError is the error of a dial or a listen.
func setupError(op string, err error) error {
	switch {
	case errors.Is(err, verbs.ErrNoListener), errors.Is(err, verbs.ErrRejected):
		err = &failure{syscall.ECONNREFUSED, err}
	case errors.Is(err, verbs.ErrAddrInUse):
		err = &failure{syscall.EADDRINUSE, err}
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, os.ErrDeadlineExceeded):
		err = &failure{os.ErrDeadlineExceeded, err}
	}
	return &net.OpError{Op: op, Net: "sdp", Err: err}
}

func (c *Conn) wrap(op string, err error) error {
	if err == nil || err == io.EOF { //nolint:errorlint // Only the bare value is an end.
		return err
	}
	return &net.OpError{Op: op, Net: c.local.Scheme, Source: c.local, Addr: c.remote, Err: err}
}
