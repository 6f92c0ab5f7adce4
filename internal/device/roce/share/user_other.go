//go:build !linux

package share

import "net"

// checkUser cannot tell on this system, so all of the machine's users share an address.
func checkUser(*net.TCPConn) error { return nil }
