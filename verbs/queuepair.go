package verbs

import (
	"cmp"
	"errors"

	"github.com/weft-rdma/weft/internal/driver"
)

// A Type is the service that a queue pair gives.
type Type uint8

// The types of queue pair.
const (
	RC Type = iota // reliable and connected: every operation, once and in order
	UC             // unreliable and connected: sends and writes; a message that loses a packet is dropped
	UD             // unreliable datagrams: sends of up to one MTU, to and from anyone
)

// String returns the type's name.
func (t Type) String() string { return driver.Type(t).String() }

const defaultDepth = 128

// QueuePairConfig holds the options of [Domain.NewQueuePair].
type QueuePairConfig struct {
	Type Type // the default is RC
	// SendQueue gets the completions of the send queue. It is required.
	SendQueue *CompletionQueue
	// RecvQueue gets those of receives; the default is SendQueue.
	RecvQueue *CompletionQueue
	// Shared, if set, supplies the receives in place of PostRecv.
	Shared *SharedQueue
	// SendDepth and RecvDepth are how many requests may be outstanding; the default is 128.
	SendDepth, RecvDepth int
	// MaxBuffers is how many buffers one request may have; the default is 4.
	MaxBuffers int
	// MaxInline is how many bytes an Inline request may have; the default is 64.
	MaxInline int

	_ [0]func() // forbids ==, so that a field of any type can be added
}

// A QueuePair is one end of RDMA traffic: a send queue and a receive queue.
type QueuePair struct {
	impl   driver.QueuePair
	domain *Domain
	config QueuePairConfig
}

// NewQueuePair makes a queue pair in [StateInit], so that receives can be posted at once.
func (d *Domain) NewQueuePair(config QueuePairConfig) (*QueuePair, error) {
	config.RecvQueue = cmp.Or(config.RecvQueue, config.SendQueue)
	config.SendDepth = cmp.Or(config.SendDepth, defaultDepth)
	config.RecvDepth = cmp.Or(config.RecvDepth, defaultDepth)
	config.MaxBuffers = cmp.Or(config.MaxBuffers, min(4, d.device.limits.MaxBuffers))
	config.MaxInline = cmp.Or(config.MaxInline, min(64, d.device.limits.MaxInline))
	if err := d.checkQueuePair(config); err != nil {
		return nil, err
	}
	inner := driver.QueuePairConfig{
		Type: driver.Type(config.Type), SendQueue: config.SendQueue.impl, RecvQueue: config.RecvQueue.impl,
		SendDepth: config.SendDepth, RecvDepth: config.RecvDepth, MaxBuffers: config.MaxBuffers, MaxInline: config.MaxInline,
	}
	if config.Shared != nil {
		inner.Shared = config.Shared.impl
	}
	q := &QueuePair{domain: d, config: config}
	var err error
	if q.impl, err = d.impl.NewQueuePair(q, inner); err != nil {
		return nil, err
	}
	return q, nil
}

func (d *Domain) checkQueuePair(config QueuePairConfig) error {
	switch {
	case config.Type > UD:
		return invalid("queue pair type %d", config.Type)
	case config.SendQueue == nil:
		return invalid("a queue pair needs a SendQueue for its completions")
	case config.SendQueue.device != d.device || config.RecvQueue.device != d.device:
		return invalid("the completion queue belongs to another device")
	case config.Shared != nil && config.Shared.domain != d:
		return invalid("the shared queue belongs to another domain")
	}
	limits := &d.device.limits
	return errors.Join(
		d.device.need([...]Capabilities{UC: CanUC, UD: CanUD}[config.Type]),
		checkRange("SendDepth", config.SendDepth, limits.MaxDepth),
		checkRange("RecvDepth", config.RecvDepth, limits.MaxDepth),
		checkRange("MaxBuffers", config.MaxBuffers, limits.MaxBuffers),
		checkRange("MaxInline", config.MaxInline, limits.MaxInline))
}

// Number returns the number by which peers address the queue pair.
func (q *QueuePair) Number() uint32 { return q.impl.Number() }

// Close ends the queue pair's connection as [Conn.Close] does, flushes its requests and releases it.
func (q *QueuePair) Close() error {
	if err := q.impl.Close(); err != nil {
		return err
	}
	return driver.AwaitDelivery(q.impl)
}

// SharedQueueConfig holds the options of [Domain.NewSharedQueue].
type SharedQueueConfig struct {
	RecvDepth  int // how many receives may be posted; the default is 128
	MaxBuffers int // how many buffers one receive may have; the default is 4

	_ [0]func() // forbids ==, so that a field of any type can be added
}

// A SharedQueue holds receives for any number of queue pairs. Each completes
// on the RecvQueue of the queue pair that used it.
type SharedQueue struct {
	impl       driver.SharedQueue
	domain     *Domain
	maxBuffers int
}

// NewSharedQueue makes a shared receive queue.
func (d *Domain) NewSharedQueue(config SharedQueueConfig) (*SharedQueue, error) {
	limits := &d.device.limits
	config.RecvDepth = cmp.Or(config.RecvDepth, defaultDepth)
	config.MaxBuffers = cmp.Or(config.MaxBuffers, min(4, limits.MaxBuffers))
	err := errors.Join(d.device.need(CanSharedQueue),
		checkRange("RecvDepth", config.RecvDepth, limits.MaxDepth),
		checkRange("MaxBuffers", config.MaxBuffers, limits.MaxBuffers))
	if err != nil {
		return nil, err
	}
	q := &SharedQueue{domain: d, maxBuffers: config.MaxBuffers}
	if q.impl, err = d.impl.NewSharedQueue(q, driver.SharedQueueConfig{Depth: config.RecvDepth, MaxBuffers: config.MaxBuffers}); err != nil {
		return nil, err
	}
	return q, nil
}

// WarnBelow asks for one [EventReceivesLow], when a message leaves fewer than
// count receives posted. A count of 0 cancels that.
func (q *SharedQueue) WarnBelow(count int) error { return q.impl.WarnBelow(count) }

// Close releases the queue, once its queue pairs are closed. Receives that are
// still in it are dropped: they belong to no completion queue.
func (q *SharedQueue) Close() error { return q.impl.Close() }
