package ibv

import (
	"errors"
	"fmt"
	"runtime"
	"syscall"

	"github.com/weft-rdma/weft/internal/base/interval"
	"github.com/weft-rdma/weft/internal/device/ibv/rdma"
	"github.com/weft-rdma/weft/internal/device/soft"
	"github.com/weft-rdma/weft/internal/driver"
	"github.com/weft-rdma/weft/internal/tool/units"
)

type domain struct {
	object
	pd      *rdma.PD
	regions interval.Index[*region]
	members map[member]struct{} // but for queue pairs and windows
	windows map[uint32]*window  // by the index part of their key
	void    *region             // see openVoid
}

// A member is an object of a domain.
type member interface{ release() error }

func (d *device) NewDomain() (driver.Domain, error) {
	d.Lock()
	defer d.Unlock()
	if err := d.usable(); err != nil {
		return nil, err
	}
	pd, err := d.context.NewPD()
	if err != nil {
		return nil, d.refused("make a protection domain", err)
	}
	m := &domain{object: object{device: d}, pd: pd, members: map[member]struct{}{}, windows: map[uint32]*window{}}
	d.domains[m] = struct{}{}
	return m, nil
}

func (m *domain) adopt(object member) {
	m.members[object] = struct{}{}
	m.users++
}

func (m *domain) disown(object member) {
	delete(m.members, object)
	m.users--
}

func (m *domain) Close() error {
	return m.close("regions, windows, address handles and queues", func() error {
		m.empty()
		return nil
	})
}

// empty releases the domain, which has no queue pair, with all that is in it. What
// the adapter refuses to let go is freed with the device.
func (m *domain) empty() {
	for _, w := range m.windows {
		_ = w.release()
	}
	for object := range m.members {
		_ = object.release()
	}
	m.void.discard()
	delete(m.device.domains, m)
	m.device.janitor.do(func() { m.pd.Close() })
}

// find returns a region that holds buffer, which is not empty, and grants access.
func (m *domain) find(buffer []byte, access driver.Access) (*region, error) {
	if found := m.regions.Find(buffer, uint8(access)); found != nil {
		return found.Value, nil
	}
	if found := m.regions.Find(buffer, 0); found != nil {
		return nil, soft.LacksRights(access &^ found.Value.access)
	}
	return nil, soft.NotRegistered(buffer)
}

// list returns the adapter's form of a request's buffers, until the next call.
// It leaves out the empty ones, whose length some adapters take for 2 GiB.
func (m *domain) list(first []byte, more [][]byte, access driver.Access) ([]rdma.SGE, error) {
	d := m.device
	d.sges = d.sges[:0]
	for i := -1; i < len(more); i++ {
		if i >= 0 {
			first = more[i]
		}
		if len(first) == 0 {
			continue
		}
		r, err := m.find(first, access)
		if err != nil {
			return nil, err
		}
		d.sges = append(d.sges, r.sge(first[:min(len(first), d.MaxMessage)]))
	}
	return d.sges, nil
}

// openVoid makes sure of m.void. Some providers need a region even for an empty read, receive or bind.
func (m *domain) openVoid() (err error) {
	if m.void == nil {
		m.void, err = m.newRegion(make([]byte, 8), driver.LocalWrite|driver.Bind)
	}
	return err
}

type region struct {
	object // its users are the windows that are bound to it, or are to be
	domain *domain
	buffer []byte
	access driver.Access
	mr     *rdma.MR // nil while buffer is empty
	key    uint32
	pinner runtime.Pinner
	entry  interval.Entry[*region]
	listed bool // entry is in the domain's regions

	// On iWARP a read is answered by a write, so it needs a registration that the
	// peer may write to. That has a key of its own, which only such a peer learns.
	sink  *rdma.MR
	reads int // into sink, that are not done
}

func (m *domain) Alloc(size int, access driver.Access) (driver.Region, []byte, error) {
	buffer := soft.PageAligned(size)
	r, err := m.Register(buffer, access)
	return r, buffer, err
}

func (m *domain) Register(buffer []byte, access driver.Access) (driver.Region, error) {
	m.device.Lock()
	defer m.device.Unlock()
	if err := m.check("domain"); err != nil {
		return nil, err
	}
	r, err := m.newRegion(buffer, access)
	if err != nil {
		return nil, err
	}
	m.adopt(r)
	return r, nil
}

func (m *domain) newRegion(buffer []byte, access driver.Access) (*region, error) {
	r := &region{object: object{device: m.device}, domain: m}
	r.entry.Value = r
	if err := r.attach(buffer, access); err != nil {
		return nil, err
	}
	return r, nil
}

// rights returns the adapter's form of those that it knows.
func (p *port) rights(access driver.Access) (flags uint32) {
	if !p.can(driver.CanAtomic64) {
		access &^= driver.RemoteAtomic
	}
	if !p.can(driver.CanWindows) {
		access &^= driver.Bind
	}
	for bit, flag := range [...]uint32{rdma.LocalWrite, rdma.RemoteRead, rdma.RemoteWrite, rdma.RemoteAtomic, rdma.Bind} {
		if access&(1<<bit) != 0 {
			flags |= flag
		}
	}
	return flags
}

func (r *region) register(buffer []byte, access driver.Access) (*rdma.MR, error) {
	mr, err := r.domain.pd.Register(buffer, r.device.rights(access))
	if err != nil {
		return nil, r.device.refused("register "+units.FormatSize(len(buffer)), err)
	}
	return mr, nil
}

func (r *region) attach(buffer []byte, access driver.Access) (err error) {
	if len(buffer) == 0 {
		return nil
	}
	r.pinner.Pin(&buffer[0])
	if r.mr, err = r.register(buffer, access); err != nil {
		r.pinner.Unpin()
		return err
	}
	r.buffer, r.access, r.key, r.listed = buffer, access, r.mr.RKey, true
	r.domain.regions.Insert(&r.entry, buffer, uint8(access))
	return nil
}

func (m *domain) Hide(hidden driver.Region) {
	m.device.Lock()
	defer m.device.Unlock()
	hidden.(*region).unlist()
}

func (r *region) unlist() {
	if r.listed {
		r.listed = false
		r.domain.regions.Remove(&r.entry)
	}
}

// detach takes the memory back from the adapter.
func (r *region) detach() error {
	if r.mr == nil {
		return nil
	}
	r.endReads()
	for _, mr := range [...]**rdma.MR{&r.sink, &r.mr} {
		if *mr == nil {
			continue
		}
		if err := (*mr).Close(); errors.Is(err, syscall.EBUSY) {
			return fmt.Errorf("%w: adapter %s has a window bound to the region", driver.ErrBusy, r.device.Adapter)
		} else if err != nil && r.device.lost == nil {
			return r.device.refused("release a region", err)
		}
		*mr = nil
	}
	r.unlist()
	r.pinner.Unpin()
	r.buffer = nil
	return nil
}

// endReads fails the queue pairs that read into r: a response that has begun may go on without a second look at the key.
func (r *region) endReads() {
	if r.reads == 0 {
		return
	}
	for _, q := range r.device.queuePairs {
		for i := range q.sends.Len() {
			if s := q.sends.At(i); s.sink == r && !s.done {
				q.failSend(s, errRegionClosed)
				break
			}
		}
	}
	r.device.settle()
}

var errRegionClosed = fmt.Errorf("%w: the buffer's region was closed before the request was done", driver.StatusLocalProtection)

func (r *region) sge(buffer []byte) rdma.SGE {
	return rdma.SGE{Addr: interval.Address(buffer), Length: uint32(len(buffer)), LKey: r.mr.LKey}
}

// openSink makes sure of r.sink.
func (r *region) openSink() (err error) {
	if r.sink == nil {
		r.sink, err = r.register(r.buffer, driver.LocalWrite|driver.RemoteWrite)
	}
	return err
}

// Key needs no lock: only Reset changes the key, and package verbs keeps that apart from it.
func (r *region) Key() uint32 { return r.key }

func (r *region) SetKey(uint32) error { return errors.ErrUnsupported }

func (r *region) Reset(buffer []byte, access driver.Access) error {
	r.device.Lock()
	defer r.device.Unlock()
	if err := r.check("region"); err != nil {
		return err
	}
	if r.users > 0 {
		return fmt.Errorf("%w: %d windows are bound to the region", driver.ErrBusy, r.users)
	}
	if err := r.detach(); err != nil {
		return err
	}
	r.key = 0
	return r.attach(buffer, access)
}

func (r *region) Close() error {
	return r.close("bound windows", func() error {
		err := r.detach()
		if err == nil {
			r.domain.disown(r)
		}
		return err
	})
}

func (r *region) release() error {
	r.discard()
	return nil
}

// discard ends a region, which may be nil, whatever the adapter says.
func (r *region) discard() {
	if r != nil && r.detach() != nil {
		r.pinner.Unpin() // the kernel keeps the pages until the device is closed
	}
}
