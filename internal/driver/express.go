package driver

import (
	"net/netip"

	"github.com/weft-rdma/weft/internal/base/clock"
)

// On a software device a lone short message spends more time in queues than on
// its way. So its objects have these methods besides, and Unwrap leads to them.
// Each may decline, and the usual calls then do the same work.

// An ExpressQueuePair sends and receives short messages past its queues.
type ExpressQueuePair interface {
	// Inject is PostSend for a valid Inline send of one Buffer, perhaps Unsignaled
	// or on UD WithImmediate, that can leave at once. It has no limit of MaxInline.
	Inject(request *SendRequest) Injection
	// SetTaker has messages offered to t before they take a receive.
	SetTaker(t Taker)
}

// An Injection is the outcome of Inject.
type Injection uint8

// The outcomes.
const (
	Declined Injection = iota // nothing was done
	Posted                    // it is a request like any other
	Finished                  // it has left, needs nothing more of this end, and has no completion
)

// A Taker is lent datagrams, and whole messages that have no flags. One that it takes uses no
// receive and has no completion. It is called in a Poll of an ExpressQueue that
// is empty, under the device's lock, so it must not call the device.
type Taker interface {
	Take(message []byte) bool
	TakeDatagram(message []byte, from Origin) bool
}

// An Origin is what comes with a datagram.
type Origin struct {
	Addr         netip.Addr
	QueuePair    uint32
	Immediate    uint32
	HasImmediate bool
}

// An ExpressQueue is a completion queue whose polls can call Takers.
type ExpressQueue interface {
	// Drive says that the queue has one caller, who stores the time in *now before each Poll.
	Drive(now *clock.Time)
}
