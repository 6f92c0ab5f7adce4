package fabric

import (
	"github.com/weft-rdma/weft/internal/span"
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
	entry  span.Entry[*Region]
	users  int // operations
}

// Register makes a region of buffer.
func (d *Domain) Register(buffer []byte, access Access) (*Region, error) {
	return d.adopt(d.pd.Register(buffer, access|verbs.LocalWrite))
}

// Alloc makes a region of size zero bytes, in the memory that suits the device best.
func (d *Domain) Alloc(size int, access Access) (*Region, error) {
	return d.adopt(d.pd.Alloc(size, access|verbs.LocalWrite))
}

func (d *Domain) adopt(inner *verbs.Region, err error) (*Region, error) {
	if err != nil {
		return nil, err
	}
	d.loop.Lock()
	defer d.loop.Unlock()
	if d.closed {
		inner.Close()
		return nil, errDomainClosed
	}
	r := &Region{domain: d, inner: inner}
	r.entry.Value, d.regions[r] = r, struct{}{}
	d.index.Insert(&r.entry, inner.Bytes(), 0)
	return r, nil
}

// Bytes returns the region's memory, which stays usable after Close.
func (r *Region) Bytes() []byte { return r.inner.Bytes() }

// Remote returns what a peer needs to reach the region.
func (r *Region) Remote() Remote { return r.inner.Remote() }

// Close takes the memory back: weft does not touch it again. The accesses of
// peers fail from now on, and operations that still use it are cancelled.
func (r *Region) Close() error {
	r.domain.loop.Lock()
	defer r.domain.loop.Unlock()
	return r.shut()
}

func (r *Region) shut() error {
	d := r.domain
	if _, open := d.regions[r]; !open {
		return nil
	}
	delete(d.regions, r)
	d.index.Remove(&r.entry)
	for _, e := range d.endpoints {
		if r.users == 0 {
			break
		}
		e.evict(r)
	}
	return r.inner.Close()
}

// attach notes the region that holds o's buffer, if there is one.
func (d *Domain) attach(o *operation) {
	if len(o.Buffer) == 0 {
		return
	}
	if found := d.index.Find(o.Buffer, 0); found != nil {
		o.region = found.Value
		o.region.users++
	}
}

func (o *operation) detach() {
	if o.region != nil {
		o.region.users--
		o.region = nil
	}
}

// evict cancels the operations whose buffers only r held.
func (e *Endpoint) evict(r *Region) {
	for _, o := range e.operations() {
		if o.region != r { // also true once an earlier cancel has ended it
			continue
		}
		o.detach()
		if e.domain.attach(o); o.region == nil {
			e.cancel(o, errRegionClosed)
		}
	}
}
