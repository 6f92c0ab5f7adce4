package netdir

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/windows"

	"github.com/weft-rdma/weft/internal/base/clock"
	"github.com/weft-rdma/weft/internal/base/ring"
	"github.com/weft-rdma/weft/internal/device/netdir/spi"
	"github.com/weft-rdma/weft/internal/device/soft"
	"github.com/weft-rdma/weft/internal/driver"
	"github.com/weft-rdma/weft/internal/worker"
)

const (
	// lingerTime is how long Close waits for peers to answer its disconnections.
	lingerTime = 500 * time.Millisecond
	// cancelTime is how long the provider gets to give back what has been cancelled or flushed.
	cancelTime = 2 * time.Second
	// stalledTime takes its place after a flush that was not answered, so that many queue pairs do not each wait in vain.
	stalledTime = 5 * time.Millisecond
)

type device struct {
	soft.Core
	adapter    *spi.Adapter
	port       *spi.Port
	info       spi.AdapterInfo
	attributes driver.Attributes
	alarm      *clock.Alarm
	close      func()

	gone       error // why the adapter can no longer be used, or nil
	timers     clock.Timers
	queuePairs map[uint32]*queuePair
	lastNumber uint32
	regions    map[*region]struct{}
	listeners  map[*listener]struct{}
	requests   map[*request]struct{} // those that have no answer yet
	handles    map[*handle]struct{}
	sentinel   *handle // see watch
	released   worker.Signal

	banks       []*bank
	engines     map[uintptr]*engine // by the context of their results
	lastContext uintptr
	failing     ring.Queue[*queuePair] // those of which a result has shown a failure
	stalled     bool                   // the last flush was not answered
	results     [32]spi.Result
	pieces      []spi.Piece
}

func open(a *adapter, addr netip.Addr) (driver.Device, error) {
	opened, info, err := a.open()
	if err != nil {
		return nil, err
	}
	port, err := opened.NewPort()
	if err != nil {
		opened.Release()
		return nil, err
	}
	addrs := a.matching(addr)
	d := &device{
		adapter: opened, port: port, info: info, attributes: a.describe(&info, addrs, listLinks()[addrs[0]]),
		alarm: clock.NewAlarm(), queuePairs: map[uint32]*queuePair{}, regions: map[*region]struct{}{},
		listeners: map[*listener]struct{}{}, requests: map[*request]struct{}{}, handles: map[*handle]struct{}{}, engines: map[uintptr]*engine{},
	}
	d.close = sync.OnceFunc(d.shutDown)
	d.Start(d, false)
	if err := d.watch(); err != nil {
		d.close()
		return nil, err
	}
	return d, nil
}

// watch keeps a request pending for as long as the device is open, since only
// the end of one tells that the adapter has gone.
func (d *device) watch() error {
	d.Lock()
	defer d.Unlock()
	idle, s := d.adapter.NewQueue(d.port, 1)
	if s != spi.Success {
		return failure("make a completion queue", s)
	}
	h := d.hold(&idle.Overlapped)
	h.start(func(o *windows.Overlapped) spi.Status { return idle.Notify(spi.NotifyErrors, o) }, func(spi.Status) { h.retire() })
	d.sentinel = h
	return d.gone
}

func (d *device) Attributes() driver.Attributes {
	a := d.attributes
	a.Addrs, a.GIDs, a.Notes = slices.Clone(a.Addrs), slices.Clone(a.GIDs), slices.Clone(a.Notes)
	return a
}

func (d *device) Route(path driver.Path) (driver.Path, error) { return path, errNoDatagrams }

func (d *device) Resolve(context.Context, netip.AddrPort, []byte) (driver.Service, error) {
	return driver.Service{}, errNoDatagrams
}

// usable returns an error if nothing more can be made on the device.
func (d *device) usable() error {
	if d.Closed {
		return soft.ErrDeviceClosed
	}
	return d.gone
}

// notice looks at a status for the news that the adapter has gone.
func (d *device) notice(s spi.Status) {
	if s == spi.DeviceRemoved {
		d.lose(driver.Errorf(driver.ErrAdapterGone, "adapter %s was removed, disabled or reset: close the device, and open it again once it is back",
			d.attributes.Adapter))
	}
}

// failure is the function of that name for a call that was made under the lock.
func (d *device) failure(what string, s spi.Status) error {
	d.notice(s)
	return cmp.Or(d.gone, failure(what, s))
}

// lose notes that the adapter is of no more use. The next Progress ends all that needs it.
func (d *device) lose(cause error) {
	if d.gone != nil {
		return
	}
	d.gone = cause
	for _, q := range d.queuePairs {
		q.suspect(cause)
	}
	for l := range d.listeners {
		l.end(cause)
	}
}

func (d *device) Progress(now clock.Time) bool {
	if d.timers.Next() <= now {
		d.timers.Expire(now)
	}
	return d.settle()
}

// settle takes what the adapter has done, and stops the queue pairs that have failed. It reports whether there was any of either.
func (d *device) settle() (worked bool) {
	for _, b := range d.banks {
		worked = b.drain() || worked
	}
	if d.Overran {
		d.Overran = false
		for _, q := range d.queuePairs {
			if err := q.Overrun(); err != nil {
				q.suspect(err)
			}
		}
	}
	for d.failing.Len() > 0 {
		d.failing.Pop().fail()
		worked = true
	}
	return worked
}

func (d *device) Deadline() clock.Time {
	if d.Overran || d.failing.Len() > 0 {
		return 0
	}
	return d.timers.Next()
}

func (d *device) Arm() bool {
	for _, b := range d.banks {
		if !b.arm() {
			return false
		}
	}
	return true
}

// Flush has nothing to do: a request goes to the adapter as it is posted.
func (d *device) Flush() bool { return false }

// Sleep need not listen: the port's goroutine does, and calls Wake.
func (d *device) Sleep(until clock.Time, _ bool) { d.alarm.Sleep(until, nil) }

func (d *device) Wake() { d.alarm.Wake() }

func (d *device) Close() error {
	d.close()
	return nil
}

func (d *device) shutDown() {
	d.Lock()
	d.Shut()
	for _, q := range d.queuePairs {
		q.stop(soft.ErrDeviceClosed)
	}
	clear(d.queuePairs)
	for l := range d.listeners {
		l.end(soft.ErrDeviceClosed)
	}
	for r := range d.requests {
		r.refuse(nil, soft.ErrDeviceClosed)
	}
	d.releaseHandles()
	regions := slices.Collect(maps.Keys(d.regions))
	d.Unlock()

	for _, r := range regions {
		r.Close()
	}
	d.Stop()
	d.port.Close()
	d.adapter.Release()
}

// releaseHandles lets the disconnections finish, and cancels those that take too long.
func (d *device) releaseHandles() {
	for _, b := range d.banks {
		b.retire()
	}
	d.banks = nil
	if d.sentinel != nil {
		d.sentinel.retire()
	}
	for _, patience := range []time.Duration{lingerTime, cancelTime} {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		_ = d.Block(ctx, &d.released, func() bool { return len(d.handles) == 0 }) // what a provider never gives back is left to it
		cancel()
		for h := range d.handles {
			h.retire()
		}
	}
}
