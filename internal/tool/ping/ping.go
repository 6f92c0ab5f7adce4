// Package ping speaks the protocol of rping, at either end, on any device.
//
// In a round the client advertises a source, which the server reads, and then a
// sink, to which the server writes what it read. The server follows each with a
// send that tells the client to go on.
package ping

import (
	"errors"
	"fmt"
	"time"

	"github.com/weft-rdma/weft/internal/base/clock"
)

const (
	// DefaultSize is the size of a ping unless Options say otherwise, as in rping.
	DefaultSize = 64
	// MaxSize is the largest ping that either end takes.
	MaxSize = 64 << 20
)

var (
	// ErrMismatch says that the data came back changed.
	ErrMismatch = errors.New("the data came back changed")
	// ErrProtocol says that the peer does not follow rping's protocol.
	ErrProtocol = errors.New("the peer does not speak rping's protocol")

	errOutOfTurn = fmt.Errorf("%w: it sent a message out of turn", ErrProtocol)
)

// Options are the options of [Dial] and [Serve].
type Options struct {
	// Count is how many rounds to run. With 0, a client runs until its context
	// ends, and a server until its client leaves.
	Count int
	// Size is the bytes in each of a client's pings; 0 means DefaultSize. A
	// server takes the size that its client advertises.
	Size int
	// Report, if set, is called after each round.
	Report func(Round)
}

// A Round is one finished ping.
type Round struct {
	Number, Size int // the first Number is 1
	Time         time.Duration
}

func (o Options) check() error {
	switch {
	case o.Count < 0:
		return fmt.Errorf("the count is %d, and cannot be negative", o.Count)
	case o.Size < 0 || o.Size > MaxSize:
		return fmt.Errorf("the size is %d bytes, and must be from 1 to %d", o.Size, MaxSize)
	}
	return nil
}

func (o Options) wantsMore(rounds int) bool { return o.Count == 0 || rounds < o.Count }

func (o Options) report(number, size int, start clock.Time) {
	if o.Report != nil {
		o.Report(Round{Number: number, Size: size, Time: clock.Now().Sub(start)})
	}
}
