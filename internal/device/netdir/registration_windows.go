package netdir

import (
	"runtime"
	"sync"

	"golang.org/x/sys/windows"

	"github.com/weft-rdma/weft/internal/base/interval"
	"github.com/weft-rdma/weft/internal/device/netdir/spi"
	"github.com/weft-rdma/weft/internal/driver"
)

const remoteRights = driver.RemoteRead | driver.RemoteWrite

// A registration is memory that the adapter has. Granting and withdrawing it wait
// for the provider, so they are done without the device's lock.
type registration struct {
	device     *device
	token, key uint32
	objects    []*spi.Region
	pinner     runtime.Pinner
	request    spi.Request
	outcome    chan spi.Status

	// The device's lock guards these.
	entry  interval.Entry[*registration]
	listed bool
}

// appendRights adds the rights of each of the provider's regions that it takes to
// grant access. The first gives the local token, and the last the key.
//
// Any writable memory may be read into. On iWARP that right can be the right of
// peers to write, so it stays off a key that is meant only for their reads.
func appendRights(rights []uintptr, access driver.Access) []uintptr {
	var local, remote uintptr
	if access&driver.LocalWrite != 0 {
		local = spi.AllowLocalWrite | spi.AllowReadSink
	}
	if access&driver.RemoteRead != 0 {
		remote |= spi.AllowRemoteRead
	}
	if access&driver.RemoteWrite != 0 {
		remote |= spi.AllowRemoteWrite
	}
	if local != 0 && remote == spi.AllowRemoteRead {
		return append(rights, local, remote)
	}
	return append(rights, local|remote)
}

func (d *device) newRegistration() *registration {
	r := &registration{device: d, outcome: make(chan spi.Status, 1)}
	r.request.Done = func(s spi.Status) { r.outcome <- s }
	return r
}

// grant gives buffer to the adapter. It can be called again after withdraw.
func (r *registration) grant(buffer []byte, access driver.Access) spi.Status {
	r.objects = r.objects[:0]
	r.pinner.Pin(&buffer[0])
	for _, rights := range appendRights(make([]uintptr, 0, 2), access) {
		if s := r.add(buffer, rights); s != spi.Success {
			_ = r.withdraw() // a failure there is the device's, and the caller's error will name it
			return s
		}
	}
	r.token, r.key = r.objects[0].Token(), r.objects[len(r.objects)-1].Key()
	return spi.Success
}

func (r *registration) add(buffer []byte, rights uintptr) spi.Status {
	object, s := r.device.adapter.NewRegion(r.device.port)
	if s != spi.Success {
		return s
	}
	if s := r.await(object, func(o *windows.Overlapped) spi.Status { return object.Register(buffer, rights, o) }); s != spi.Success {
		object.Release()
		return s
	}
	r.objects = append(r.objects, object)
	return spi.Success
}

// forfeited holds the registrations that an adapter would not let go, so that their memory is never used for anything else.
var forfeited sync.Map

// withdraw takes the memory from the adapter. If that refuses, it ends all
// connections instead, so that neither a peer nor a request reaches the memory.
func (r *registration) withdraw() error {
	refusal := spi.Success
	for _, object := range r.objects {
		if s := r.await(object, object.Deregister); s != spi.Success && s != spi.DeviceRemoved {
			refusal = s
		}
		object.Release()
	}
	if refusal == spi.Success {
		r.pinner.Unpin()
		return nil
	}
	forfeited.Store(r, nil)
	d := r.device
	d.Lock()
	defer d.Unlock()
	d.lose(driver.Errorf(driver.ErrAdapterGone, "adapter %s refused to deregister a region, so its connections were ended: %w", d.attributes.Adapter, refusal))
	d.settle()
	return d.gone
}

func (r *registration) await(object *spi.Region, begin func(*windows.Overlapped) spi.Status) spi.Status {
	if s := r.device.port.Start(&r.request, &object.Overlapped, begin); s != spi.Pending {
		return s
	}
	return <-r.outcome
}
