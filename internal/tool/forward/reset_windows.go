package forward

import "net"

// Windows tells every call of a reset.
func isDisconnected(net.Conn) bool { return false }
