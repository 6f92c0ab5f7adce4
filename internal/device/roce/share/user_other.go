//go:build !linux

package share

import "net"

// sameUser cannot tell on this system, so all of the machine's users share an address.
func sameUser(*net.TCPConn) bool { return true }
