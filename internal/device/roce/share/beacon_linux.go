package share

import (
	"errors"

	"golang.org/x/sys/unix"
)

// Here a beacon is an abstract Unix socket, which like an address belongs to one network namespace.

func lightBeacon(name string) (putOut func(), err error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.Bind(fd, &unix.SockaddrUnix{Name: "@" + name}); err != nil {
		unix.Close(fd)
		if errors.Is(err, unix.EADDRINUSE) {
			err = errLit
		}
		return nil, err
	}
	_ = unix.Shutdown(fd, unix.SHUT_RD) // nothing reads it, so let nothing be queued
	return func() { unix.Close(fd) }, nil
}

func beaconIsLit(name string) bool {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return true // not knowing must not pass for a free port
	}
	defer unix.Close(fd)
	return unix.Connect(fd, &unix.SockaddrUnix{Name: "@" + name}) == nil
}
