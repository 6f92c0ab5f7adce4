package stream

import "math"

// Unknown is the size of a backlog that the system does not tell.
const Unknown = math.MaxInt64

// A Backlog is what a TCP socket was given and the peer's system has not acknowledged.
type Backlog struct {
	Bytes int64
	// Sent grows with the progress of a backlog whose size is Unknown.
	Sent uint64
	// Stalled says that it waits for the peer to read, and not for the network.
	Stalled bool
}
