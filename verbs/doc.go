// Package verbs is the RDMA verbs API, for every device that weft has.
//
// A [Device] is an adapter. In a protection [Domain] of it you register memory
// as a [Region], and make a [QueuePair]. You post requests to the queue pair, and
// later take the [Completion] of each from a [CompletionQueue]. Connect a queue pair
// with [QueuePair.Dial] and [Device.Listen], or by hand with [QueuePair.Ready].
// Package [github.com/weft-rdma/weft/fabric] does all of that for you, and is the
// place to start. With error checks left out, a client is:
//
//	device, _ := verbs.Open("roce://192.0.2.2", verbs.Config{})
//	defer device.Close()
//	domain, _ := device.NewDomain()
//	queue, _ := device.NewCompletionQueue(verbs.CompletionQueueConfig{})
//	qp, _ := domain.NewQueuePair(verbs.QueuePairConfig{SendQueue: queue})
//	qp.Dial(ctx, "192.0.2.1:7471", verbs.ConnConfig{})
//
//	region, _ := domain.Register([]byte("hello"), 0)
//	qp.PostSend(verbs.SendRequest{Op: verbs.OpSend, Buffer: region.Bytes()})
//	done, _ := queue.Wait(ctx) // done.Err says how the send ended
//
// # Devices
//
// A URL's scheme names the kind of device. These need no hardware or privilege:
// roce (RoCEv2 on UDP, the default), iwarp (on TCP) and shm (within one machine).
// Adapters are netdir on Windows and, with package [github.com/weft-rdma/weft/ibv],
// ibv on Linux. [Discover] lists what this machine has. A program that is to run
// on all of them reads their [Attributes], and names none.
//
// # Options
//
// Options are the fields of a struct, whose zero values are good defaults. Where
// zero would mean something too, write [None] for a count. A timeout may be [Forever].
//
// # Buffers
//
// Any slice of a registered region is a buffer; there are no local keys. From
// the post until the completion the buffer is the device's. A send's completion
// means that its buffer is free and, on RC with [CanConfirm], that the peer's
// device has the data. Without that capability, a peer's refusal ends the
// connection after the request has completed, and [Conn.Close] waits for what is on its way.
// Once a completion is delivered, or no open region covers the buffer, the
// device never touches that memory again.
//
// A peer reaches a region through a [Remote], with no call by the region's
// owner. To see a remote write without a data race, take a completion that the
// writer caused after it: that of a write with immediate data, or of a later
// send on the same queue pair. Or, on a software device, poll its last word with
// package sync/atomic: that is placed after the rest, and after earlier writes.
// Read memory that peers change by atomics with that package too.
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
// posted. Close waits only for the network, never for the peer's program, and a
// second Close does nothing. An object that others depend on refuses with [ErrBusy],
// except that [Device.Close] closes everything.
package verbs
