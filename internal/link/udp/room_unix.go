//go:build unix

package udp

import "golang.org/x/sys/unix"

// roomOf returns half of the receive buffer that the system has granted: it counts its own overhead in that.
func roomOf(fd uintptr) int {
	size, _ := unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUF)
	return max(size, 0) / 2
}
