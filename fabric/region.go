package fabric

import (
	"errors"

	"github.com/weft-rdma/weft/internal/base/interval"
	"github.com/weft-rdma/weft/verbs"
)

// Access is a set of rights that peers have to a [Region].
type Access = verbs.Access

// The rights. With none, a region serves only as this end's buffers.
const (
	RemoteRead   = verbs.RemoteRead
	RemoteWrite  = verbs.RemoteWrite
	RemoteAtomic = verbs.RemoteAtomic
)

// A Remote names a peer's region, or a part of one. It is a small value that
// can be sliced, and encoded to send it.
type Remote = verbs.Remote

// A Region is registered memory. Any slice of it is a buffer.
type Region struct {
	domain *Domain
	inner  *verbs.Region
	twin   *verbs.Region // on the domain's shortcut, with the same key
	remote Remote
	access Access
	entry  interval.Entry[*Region]
	users  int // parts of operations
}

// Register makes a region of buffer.
func (d *Domain) Register(buffer []byte, access Access) (*Region, error) {
	return d.newRegion(access, func(pd *verbs.Domain) (*verbs.Region, error) { return pd.Register(buffer, access|verbs.LocalWrite) })
}

// Alloc makes a region of size zero bytes, in the memory that suits the device best.
func (d *Domain) Alloc(size int, access Access) (*Region, error) {
	return d.newRegion(access, func(pd *verbs.Domain) (*verbs.Region, error) { return pd.Alloc(size, access|verbs.LocalWrite) })
}

func (d *Domain) newRegion(access Access, register func(*verbs.Domain) (*verbs.Region, error)) (*Region, error) {
	r := &Region{domain: d, access: access}
	var err error
	if d.shortcut == nil {
		r.inner, err = register(d.main.pd)
	} else if r.twin, err = register(d.shortcut.pd); err == nil { // which is the one to care where memory lies
		err = r.registerTwice()
	}
	d.loop.Lock()
	defer d.loop.Unlock()
	if d.closed {
		err = errDomainClosed
	}
	if err != nil {
		return nil, errors.Join(err, r.deregister())
	}
	r.remote, r.entry.Value = r.inner.Remote(), r
	d.regions[r.remote.Key] = r
	d.index.Insert(&r.entry, r.inner.Bytes(), 0)
	return r, nil
}

// registerTwice gives the twin's memory to the main device, which may be one that chooses its own keys.
func (r *Region) registerTwice() (err error) {
	buffer, access := r.twin.Bytes(), r.access|verbs.LocalWrite
	for r.inner, err = r.domain.main.pd.Register(buffer, access); err == nil; err = r.inner.Reset(buffer, access) {
		if err = r.twin.SetKey(r.inner.Remote().Key); !errors.Is(err, verbs.ErrBusy) {
			break
		}
	}
	return err
}

func (r *Region) deregister() (err error) {
	for _, region := range [...]*verbs.Region{r.inner, r.twin} {
		if region != nil {
			err = errors.Join(err, region.Close())
		}
	}
	return err
}

// Bytes returns the region's memory, which stays usable after Close.
func (r *Region) Bytes() []byte { return r.inner.Bytes() }

// Remote returns what a peer needs to reach the region.
func (r *Region) Remote() Remote { return r.remote }

// Close takes the memory back: weft does not touch it again. The accesses of
// peers fail from now on, and operations that still use it are cancelled.
func (r *Region) Close() error {
	r.domain.loop.Lock()
	defer r.domain.loop.Unlock()
	return r.shut()
}

func (r *Region) shut() error {
	d := r.domain
	if d.regions[r.remote.Key] != r {
		return nil
	}
	for x := range d.lanes {
		x.mergeLane()
	}
	delete(d.regions, r.remote.Key)
	d.index.Remove(&r.entry)
	// To cancel an operation that has started polls, so all that can take a message go first.
	var started []*operation
	for e := range d.endpoints {
		if r.users == 0 {
			break
		}
		for _, o := range e.live.Values() {
			if o.evict(r) && !o.withdraw(errRegionClosed) {
				started = append(started, o)
			}
		}
	}
	cancelAll(started, errRegionClosed)
	return r.deregister()
}
