// Package fabric is RDMA in libfabric's programming model, on every device that
// weft has: connected endpoints that send and receive messages, and read, write
// and change a peer's memory.
//
// A first program needs [Listen], [Dial], [Endpoint.Send] and [Endpoint.Recv].
// For speed, [Endpoint.Post] starts operations without waiting, and a
// [CompletionQueue] reports their ends. For options, open a device with package
// verbs and make a [Domain] on it.
//
// # Memory
//
// Any byte slice is a buffer. One that lies in a [Region] saves registering it
// for each operation; only memory that peers reach must be a Region. A buffer
// belongs to weft from the start of an operation until its completion, or until
// the blocking call returns, however that ends.
//
// A peer's reads, writes and atomics need no call by the memory's owner. To see
// a write without a data race, receive a message that the writer sent after it.
// Read memory that peers change by atomics with package sync/atomic.
//
// # Order
//
// An endpoint's sends, writes, reads and atomics start in the order of posting.
// Messages arrive in order, and receives complete in order. A write is in place
// before a later message arrives. A read may see a later write, so wait for the
// read first where that matters.
//
// An operation posted while others are under way may be held back, to leave with
// more. It leaves when you next wait or find nothing to poll, and in about a
// millisecond if you never do.
//
// # Cancelling
//
// A receive that is cancelled never costs the connection or a message. Any other
// operation that is cancelled after it has started ends the connection, since
// no adapter can take one back.
//
// Every method is safe for concurrent use. Once the queues have filled for the
// first time, operations allocate nothing.
package fabric
