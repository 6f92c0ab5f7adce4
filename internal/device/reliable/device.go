// Package reliable is what the devices share whose connections begin on a stream
// socket and run over a reliable channel: listeners, dials, and the order of a
// send queue. A device adds its handshake and its Channel.
package reliable

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/weft-rdma/weft/internal/base/clock"
	"github.com/weft-rdma/weft/internal/base/ring"
	"github.com/weft-rdma/weft/internal/device/soft"
	"github.com/weft-rdma/weft/internal/driver"
	"github.com/weft-rdma/weft/internal/host/address"
	"github.com/weft-rdma/weft/internal/link/faults"
	"github.com/weft-rdma/weft/internal/link/stream"
	"github.com/weft-rdma/weft/internal/worker"
)

const (
	maxQueuePairs = 1 << 18
	// MaxReads is the most reads and atomics under way on a queue pair, each way.
	MaxReads = 128
	// FirstNumber is the lowest number that this package gives a queue pair. Those below are the device's to give.
	FirstNumber = 1 << 23
)

// Limits returns the attributes that are the same for all such devices.
func Limits() driver.Attributes {
	a := soft.Limits()
	a.MaxQueuePairs, a.MaxReads = maxQueuePairs, MaxReads
	return a
}

// A Dialer makes the active side's handshake. It runs without the lock, and must end with ctx.
type Dialer func(ctx context.Context, addr netip.AddrPort, config driver.ConnConfig) (Terms, error)

// A Device is the shared part of one device. The Core's lock guards it.
type Device struct {
	soft.Core
	Addrs  []netip.Addr
	Poller stream.Poller
	Faults *faults.Stream
	Timers clock.Timers

	dial   Dialer
	ctx    context.Context // ends when the device closes
	cancel context.CancelFunc
	tasks  sync.WaitGroup

	queuePairs map[uint32]*QueuePair
	lastNumber uint32
	sending    ring.Queue[*QueuePair]
	starved    ring.Queue[*QueuePair]
	recvsSeen  uint64
}

// Init readies d for the local addresses that addr matches. After that, only ShutDown releases it.
func (d *Device) Init(addr netip.Addr, config driver.Config, dial Dialer) (err error) {
	if d.Faults, err = faults.ForStreams(config.Faults); err != nil {
		return driver.Errorf(driver.ErrInvalid, "%w", err)
	}
	locals, err := address.Select(addr)
	if err != nil {
		return err
	}
	for _, local := range locals {
		d.Addrs = append(d.Addrs, local.Addr)
	}
	if config.Portable {
		d.Poller, err = stream.NewPortable()
	} else {
		d.Poller, err = stream.New()
	}
	d.UseSleeper(d.Poller, config)
	d.Worker = config.Worker
	d.dial, d.queuePairs = dial, map[uint32]*QueuePair{}
	d.ctx, d.cancel = context.WithCancel(context.Background())
	return err
}

// Go runs task on a goroutine, which must end with its context. The caller holds
// the lock and has found the device open.
func (d *Device) Go(task func(context.Context)) { d.tasks.Go(func() { task(d.ctx) }) }

// ShutDown closes the device. It calls linger under the lock, once all queue
// pairs have stopped; that must close the sockets that are left. It returns a failed
// delivery of a queue pair that was still open, if there is one.
func (d *Device) ShutDown(linger func()) (err error) {
	d.Lock()
	d.Shut()
	d.cancel()
	for _, q := range d.queuePairs {
		q.Stop(soft.ErrDeviceClosed)
	}
	open := slices.Collect(maps.Values(d.queuePairs))
	clear(d.queuePairs)
	linger()
	for _, q := range open {
		err = cmp.Or(err, q.deliveries.failure)
	}
	d.Unlock()
	d.tasks.Wait()
	d.Stop()
	d.Poller.Close()
	return err
}

// CheckLocal returns an error unless pattern matches an address of the device.
func (d *Device) CheckLocal(pattern netip.Addr) error {
	if !slices.ContainsFunc(d.Addrs, func(local netip.Addr) bool { return address.Matches(pattern, local) }) {
		return soft.NotLocal(d.Addrs)
	}
	return nil
}

// QueuePair returns the queue pair with a number, or nil.
func (d *Device) QueuePair(number uint32) *QueuePair { return d.queuePairs[number] }

// Flush gives each queue pair that has something to send one turn.
func (d *Device) Flush() bool { return d.sending.Len() > 0 && d.takeTurns() }

func (d *Device) Home() (*worker.Worker, bool) { return d.Worker, false }

func (d *Device) takeTurns() bool {
	for range d.sending.Len() {
		q := d.sending.Pop()
		if q.queued = false; q.Channel != nil {
			q.Channel.Transmit()
		}
	}
	return true
}

// Tend is the part of Progress that reads no socket, and reports whether it found work.
func (d *Device) Tend(now clock.Time) (worked bool) {
	if d.Timers.Next() <= now {
		d.Timers.Expire(now)
	}
	if d.mayResume() {
		d.recvsSeen, worked = d.RecvsPosted, true
		for range d.starved.Len() {
			q := d.starved.Pop()
			if q.starving = false; q.Channel != nil {
				q.Channel.Resume()
			}
		}
	}
	if d.Overran {
		soft.FailOverrun(&d.Core, d.queuePairs, (*QueuePair).FailAside)
	}
	return worked
}

func (d *Device) mayResume() bool { return d.starved.Len() > 0 && d.recvsSeen != d.RecvsPosted }

func (d *Device) Deadline() clock.Time {
	if d.sending.Len() > 0 || d.Overran || d.mayResume() {
		return 0
	}
	return d.Timers.Next()
}

func (d *Device) Wake() { d.Poller.Wake() }

// Bound returns a context that also ends with the device, or after timeout.
func (d *Device) Bound(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	ctx, release := context.WithTimeoutCause(ctx, timeout, soft.NotAccepted(timeout))
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(d.ctx, func() { cancel(soft.ErrDeviceClosed) })
	return ctx, func() {
		stop()
		release()
	}
}
