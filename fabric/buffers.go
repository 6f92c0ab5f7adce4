package fabric

import (
	"github.com/weft-rdma/weft/internal/base/interval"
	"github.com/weft-rdma/weft/verbs"
)

// A part is one buffer of an operation, and is not empty.
type part struct {
	buffer     []byte
	region     *Region       // that holds it, or nil
	tempRegion *verbs.Region // its registration for this operation alone, or nil
}

// attach adds a buffer to o, and notes the region that holds it.
func (o *operation) attach(buffer []byte) {
	if len(buffer) > 0 {
		o.parts = append(o.parts, part{buffer: buffer, region: o.owner.domain.borrowRegion(buffer)})
	}
}

func (d *Domain) borrowRegion(buffer []byte) *Region {
	found := d.index.Find(buffer, 0)
	if found == nil {
		return nil
	}
	found.Value.users++
	return found.Value
}

// release gives the buffers back.
func (o *operation) release() {
	for i := range o.parts {
		p := &o.parts[i]
		if p.region != nil {
			p.region.users--
		}
		if p.tempRegion != nil {
			o.conn.device.pool.endLease(p.tempRegion)
		}
		*p = part{}
	}
	o.parts = o.parts[:0]
}

// evict moves o's parts from r, which is closing, to other regions. It reports whether any is left without.
func (o *operation) evict(r *Region) (homeless bool) {
	for i := range o.parts {
		if p := &o.parts[i]; p.region == r {
			r.users--
			p.region = r.domain.borrowRegion(p.buffer)
			homeless = homeless || p.region == nil
		}
	}
	return homeless
}

// register makes sure that the device of o's conn may use its buffers. The caller
// posts all of o's requests, and then calls hideLeases, before it posts any other's.
func (o *operation) register(access Access) (err error) {
	for i := range o.parts {
		if p := &o.parts[i]; p.region == nil && err == nil {
			p.tempRegion, err = o.conn.device.pool.tempRegion(p.buffer, access)
		}
	}
	return err
}

func (c *conn) hideLeases(o *operation) {
	for i := range o.parts {
		c.device.pool.hide(o.parts[i].tempRegion)
	}
}

// expose lets the peer read p. A region's own key opens all of it, so only
// this user's processes are told that, for whom it may save a copy.
func (p *part) expose(r *domainDevice) (remote Remote, err error) {
	if r.limits.HostOnly && p.region != nil && p.region.access&RemoteRead != 0 {
		return Remote{Addr: interval.Address(p.buffer), Len: uint64(len(p.buffer)), Key: p.region.remote.Key}, nil
	}
	if p.tempRegion, err = r.pool.tempRegion(p.buffer, RemoteRead); err != nil {
		return remote, err
	}
	r.pool.hide(p.tempRegion)
	return p.tempRegion.Remote(), nil
}

// gather appends the bytes of o's buffers to b.
func (o *operation) gather(b []byte) []byte {
	for i := range o.parts {
		b = append(b, o.parts[i].buffer...)
	}
	return b
}

// scatter copies as much of data as fits into o's buffers.
func (o *operation) scatter(data []byte) {
	for i := range o.parts {
		data = data[copy(o.parts[i].buffer, data):]
	}
}

// list returns o's buffers in the form of package verbs. More lies in scratch.
func (o *operation) list(scratch *[MaxBuffers][]byte) (buffer []byte, more [][]byte) {
	for i := range o.parts {
		scratch[i] = o.parts[i].buffer
	}
	return scratch[0], scratch[1:max(1, len(o.parts))]
}
