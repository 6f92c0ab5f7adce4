// Package verbs is the RDMA verbs API, for every device that weft has.
//
// A [Device] is an adapter. In a protection [Domain] of it you register memory
// as [Region]s and make [QueuePair]s. You post requests to a queue pair and
// later take their [Completion]s from a [CompletionQueue]. Connect a queue pair
// with [QueuePair.Dial] and [Device.Listen], or by hand with [QueuePair.Ready].
// Package fabric does all of that for you, and is the place to start.
//
// # Buffers
//
// Any slice of a registered region is a buffer; there are no local keys. From
// the post until the completion the buffer is the device's. A send's completion
// means that its buffer is free and, on RC with [CanConfirm], that the peer's
// device has the data. Without that capability, a peer's refusal ends the
// connection after the request has completed.
// Once a completion is delivered, or no open region covers the buffer, the
// device never touches that memory again.
//
// A peer reaches a region through a [Remote], with no call by the region's
// owner. To see a remote write without a data race, take a completion that the
// writer caused after it: that of a write with immediate data, or of a later
// send on the same queue pair. Read memory that peers change by atomics with
// package sync/atomic.
//
// # Progress
//
// On a software device, the goroutine that polls or waits does the I/O. A send
// posted while others are in flight, or an acknowledgement, may be held back to
// leave with more: it leaves when you next wait or find nothing to poll, and
// within a millisecond if you never do. Queues take memory as they first fill;
// from then on, posting and polling allocate nothing.
//
// # Concurrency and closing
//
// Every method is safe for concurrent use. Cancelling a wait leaves requests
// posted. Close never waits for a peer for more than a second, and a second
// Close does nothing. An object that others depend on refuses with [ErrBusy],
// except that [Device.Close] closes everything.
package verbs
