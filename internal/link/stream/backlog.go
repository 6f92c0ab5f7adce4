package stream

import "math"

// Sizes of a backlog that are no count. Both exceed any that is.
const (
	Unknown   = math.MaxInt64 // the system does not tell
	Uncounted = Unknown - 1   // it tells that there may be some, and not how much
)

// A Backlog is what a TCP socket was given and the peer's system has not acknowledged.
type Backlog struct {
	Bytes int64
	// Sent grows with the progress of a backlog whose size is Uncounted.
	Sent uint64
	// Stalled says that it waits for the peer to read, and not for the network.
	Stalled bool
}
