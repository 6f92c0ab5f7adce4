package udp

import "golang.org/x/sys/windows"

// roomOf returns the receive buffer that the system has granted.
func roomOf(fd uintptr) int {
	size, _ := windows.GetsockoptInt(windows.Handle(fd), windows.SOL_SOCKET, windows.SO_RCVBUF)
	return max(size, 0)
}
