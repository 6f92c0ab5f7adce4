//go:build unix

package forward

import (
	"net"
	"syscall"
)

// isDisconnected reports whether conn is a socket of the system's that has no peer any more.
func isDisconnected(conn net.Conn) bool {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return false
	}
	var noPeer error
	raw, err := tcp.SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) { _, noPeer = syscall.Getpeername(int(fd)) })
	}
	return err != nil || noPeer != nil
}
