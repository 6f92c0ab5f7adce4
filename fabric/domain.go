package fabric

import (
	"errors"
	"maps"
	"slices"

	"github.com/weft-rdma/weft/internal/base/clock"
	"github.com/weft-rdma/weft/internal/base/interval"
	"github.com/weft-rdma/weft/internal/host/shared"
	"github.com/weft-rdma/weft/internal/wire/extended"
	"github.com/weft-rdma/weft/internal/worker"
	"github.com/weft-rdma/weft/verbs"
)

// A Domain holds endpoints and the regions that their peers may reach.
type Domain struct {
	main     *domainDevice
	shortcut *domainDevice // to RDM peers on this machine, or nil
	devices  []*domainDevice
	owned    []*verbs.Device // those that close with the domain
	alarm    *clock.Alarm
	table    *shared.Table[*Domain] // if it is one of the shared domains
	close    func() error

	// The loop's lock guards the rest, and all of the domain's objects.
	loop       worker.Loop
	closed     bool
	conns      map[uint32]*conn // by serial
	recent     *conn
	lastSerial uint32
	touched    []*conn // those with completions in the batch at hand
	holding    []*conn // those with work put off until the next poll
	endpoints  map[*Endpoint]struct{}
	listeners  map[*Listener]struct{}
	waitables  map[waitable]struct{}
	regions    map[uint32]*Region    // by key
	lanes      map[*matcher]struct{} // those whose lanes may have receives
	index      interval.Index[*Region]
	operations spares[operation]
	messages   spares[message]
	signals    spares[worker.Signal]
	batch      [64]verbs.Completion
	buffers    [MaxBuffers][]byte
	results    [extended.MaxAtomic]byte
	expressState
}

// A waitable is a queue or counter, whose waits end when its domain closes.
type waitable interface{ shut() }

// NewDomain makes a domain on a device, which stays the caller's to close.
func NewDomain(device *verbs.Device) (*Domain, error) { return newDomain(device, nil) }

func newDomain(device, shortcut *verbs.Device) (d *Domain, err error) {
	d = &Domain{
		alarm: clock.NewAlarm(), conns: map[uint32]*conn{}, endpoints: map[*Endpoint]struct{}{},
		listeners: map[*Listener]struct{}{}, waitables: map[waitable]struct{}{}, regions: map[uint32]*Region{},
		lanes: map[*matcher]struct{}{}, expressState: expressState{polls: 1},
	}
	if d.main, err = newDomainDevice(device); err != nil {
		return nil, err
	}
	if d.devices = append(d.devices, d.main); shortcut != nil {
		if d.shortcut, err = newDomainDevice(shortcut); err != nil {
			return nil, errors.Join(err, d.main.close())
		}
		d.devices = append(d.devices, d.shortcut)
	}
	d.close = worker.Once(d.shutDown)
	d.loop.Start((*engine)(d), d.main.limits.Simulated)
	return d, nil
}

// Device returns the domain's device, for its attributes and counters.
func (d *Domain) Device() *verbs.Device { return d.main.verbs }

// Close closes the domain and all that is in it. The domains of [Listen], [Dial]
// and [Bind] are shared, and close by themselves with their last endpoint or listener.
func (d *Domain) Close() error {
	if d.table != nil {
		return invalid("this domain is shared by the whole process: close its endpoints and listeners instead")
	}
	return d.close()
}

func (d *Domain) shutDown() (err error) {
	d.loop.Lock()
	d.closed = true
	listeners, endpoints := slices.Collect(maps.Keys(d.listeners)), slices.Collect(maps.Keys(d.endpoints))
	d.settle(endpoints...)
	for _, e := range endpoints {
		e.shut()
	}
	for w := range d.waitables {
		w.shut()
	}
	for _, r := range d.regions {
		err = errors.Join(err, r.shut())
	}
	for _, r := range d.devices {
		r.pool.close()
	}
	d.loop.Unlock()
	for _, l := range listeners {
		err = errors.Join(err, l.Close())
	}
	for _, e := range endpoints {
		e.tasks.stop()
	}
	d.loop.Stop()
	for _, r := range d.devices {
		err = errors.Join(err, r.close())
	}
	for _, device := range d.owned {
		err = errors.Join(err, device.Close())
	}
	return err
}

// adopt makes w close with the domain.
func (d *Domain) adopt(w waitable) error {
	d.loop.Lock()
	defer d.loop.Unlock()
	if d.closed {
		return errDomainClosed
	}
	d.waitables[w] = struct{}{}
	return nil
}
