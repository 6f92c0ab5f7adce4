package fabric

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/weft-rdma/weft/internal/clock"
	"github.com/weft-rdma/weft/internal/progress"
	"github.com/weft-rdma/weft/internal/span"
	"github.com/weft-rdma/weft/verbs"
)

// A Domain holds endpoints and the regions that their peers may reach.
type Domain struct {
	device *verbs.Device
	limits verbs.Attributes
	pd     *verbs.Domain
	cq     *verbs.CompletionQueue
	alarm  *clock.Alarm
	shared string // its key among the shared domains, if it is one
	close  func() error
	deaf   atomic.Bool // the device is closed, and its notifications mean nothing

	// The loop's lock guards the rest, and all of the domain's objects.
	loop       progress.Loop
	closed     bool
	endpoints  map[uint64]*Endpoint // by serial
	recent     *Endpoint
	lastSerial uint64
	touched    []*Endpoint // those with completions in the batch at hand
	holding    []*Endpoint // those with work put off until the next poll
	listeners  map[*Listener]struct{}
	queues     map[*CompletionQueue]struct{}
	regions    map[*Region]struct{}
	index      span.Index[*Region]
	pool       pool
	cqSize     int
	cqNeeded   int
	batch      [64]verbs.Completion
}

const firstCQSize = 1024

// NewDomain makes a domain on a device, which stays the caller's to close.
func NewDomain(device *verbs.Device) (*Domain, error) {
	pd, err := device.NewDomain()
	if err != nil {
		return nil, err
	}
	cq, err := device.NewCompletionQueue(verbs.CompletionQueueConfig{Size: firstCQSize, NoYield: true})
	if err != nil {
		return nil, errors.Join(err, pd.Close())
	}
	d := &Domain{
		device: device, limits: device.Attributes(), pd: pd, cq: cq, cqSize: firstCQSize, alarm: clock.NewAlarm(),
		endpoints: map[uint64]*Endpoint{}, listeners: map[*Listener]struct{}{},
		queues: map[*CompletionQueue]struct{}{}, regions: map[*Region]struct{}{}, pool: pool{pd: pd},
	}
	d.close = sync.OnceValue(d.shutDown)
	d.loop.Start((*engine)(d), d.limits.Simulated)
	return d, nil
}

// Device returns the domain's device, for its attributes and counters.
func (d *Domain) Device() *verbs.Device { return d.device }

// Close closes the domain and all that is in it. The domains of [Listen] and
// [Dial] are shared, and close by themselves with their last endpoint or listener.
func (d *Domain) Close() error {
	if d.shared != "" {
		return invalid("this domain is shared by the whole process: close its endpoints and listeners instead")
	}
	return d.close()
}

func (d *Domain) shutDown() error {
	d.loop.Lock()
	d.closed = true
	listeners := slices.Collect(maps.Keys(d.listeners))
	d.settle(slices.Collect(maps.Values(d.endpoints))...)
	for _, e := range d.endpoints {
		e.shut()
	}
	for q := range d.queues {
		q.shut()
	}
	var err error
	for r := range d.regions {
		err = errors.Join(err, r.shut())
	}
	d.pool.close()
	d.loop.Unlock()
	for _, l := range listeners {
		err = errors.Join(err, l.Close())
	}
	d.loop.Stop()
	return errors.Join(err, d.cq.Close(), d.pd.Close())
}

// reserve makes room in the completion queue for n more, so that it never overruns.
func (d *Domain) reserve(n int) error {
	if needed := d.cqNeeded + n; needed > d.cqSize {
		size := max(needed, min(2*d.cqSize, d.limits.MaxCompletions))
		if err := d.cq.Resize(size); err != nil {
			return err
		}
		d.cqSize = size
	}
	d.cqNeeded += n
	return nil
}
