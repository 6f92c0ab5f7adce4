package address

import (
	"iter"
	"math/rand/v2"
	"sync/atomic"
)

// The range that Linux picks ports from. Its size is 8 times a prime, so a
// stride that is odd and below that prime visits all of it.
const firstPort, portCount = 32768, 8 * 3529

var (
	portStart, portStride = rand.Uint64N(portCount), rand.Uint64N(portCount/8-1) | 1
	portsDrawn            atomic.Uint64
)

// RandomPort returns a port from that range. None comes again before all have,
// so that a new listener does not get the dials of one that has just closed.
func RandomPort() uint16 {
	return uint16(firstPort + (portStart+portStride*portsDrawn.Add(1))%portCount)
}

// portTries bounds the search for a free port.
const portTries = 200

// PortsToTry yields the ports for a listener that asked for port: that one, or for 0 a series of random ones.
func PortsToTry(port uint16) iter.Seq[uint16] {
	return func(yield func(uint16) bool) {
		if port != 0 {
			yield(port)
			return
		}
		for range portTries {
			if !yield(RandomPort()) {
				return
			}
		}
	}
}
