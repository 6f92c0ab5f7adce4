//go:build unix && !linux

package stream

import (
	"syscall"

	"golang.org/x/sys/unix"
)

func (h handle) read(buffers [][]byte) (int, error)  { return unix.Readv(h.fd, buffers) }
func (h handle) write(buffers [][]byte) (int, error) { return unix.Writev(h.fd, buffers) }

// ForLoopback is the Control of a dialer or listener on loopback. Here it has nothing to tune.
func ForLoopback(string, string, syscall.RawConn) error { return nil }

// New returns the fastest poller that this system has.
func New() (Poller, error) { return NewPortable() }
