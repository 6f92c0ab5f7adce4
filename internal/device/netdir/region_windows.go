package netdir

import (
	"fmt"
	"sync"

	"github.com/weft-rdma/weft/internal/base/interval"
	"github.com/weft-rdma/weft/internal/device/netdir/spi"
	"github.com/weft-rdma/weft/internal/device/soft"
	"github.com/weft-rdma/weft/internal/driver"
)

// A domain is soft's, with the adapter's tokens. It keeps local requests to its own
// regions, but not peers: to them, an open adapter is one protection domain.
type domain struct {
	driver.Domain
	device *device
	tokens interval.Index[*registration] // of all regions that are not hidden
}

func (d *device) NewDomain() (driver.Domain, error) {
	books, err := d.Core.NewDomain()
	if err != nil {
		return nil, err
	}
	return &domain{Domain: books, device: d}, nil
}

type region struct {
	driver.Region
	domain *domain

	// Registration is slow, so it runs under this lock and not the device's, which is taken after it.
	mu           sync.Mutex
	registration *registration // or nil; it is kept, so that a Reset allocates nothing
	registered   bool
	key          uint32
}

func (d *domain) Alloc(size int, access driver.Access) (driver.Region, []byte, error) {
	if err := d.device.checkRegionSize(size); err != nil {
		return nil, nil, err
	}
	buffer := soft.PageAligned(size)
	r, err := d.Register(buffer, access)
	return r, buffer, err
}

func (d *device) checkRegionSize(size int) error {
	if limit := d.info.MaxRegistrationSize; uintptr(size) > limit {
		return fmt.Errorf("%w: the region's size is %d, and the adapter's limit is %d", driver.ErrLimit, size, limit)
	}
	return nil
}

func (d *domain) Register(buffer []byte, access driver.Access) (driver.Region, error) {
	books, err := d.Domain.Register(nil, 0)
	if err != nil {
		return nil, err
	}
	r := &region{Region: books, domain: d}
	if err := r.Reset(buffer, access); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

// Key needs no lock: only Reset changes the key, and package verbs keeps that apart from it.
func (r *region) Key() uint32 { return r.key }

// Reset leaves the region empty if the adapter refuses the new buffer.
func (r *region) Reset(buffer []byte, access driver.Access) error {
	if err := r.domain.device.checkRegionSize(len(buffer)); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.Region.Reset(nil, 0); err != nil {
		return err
	}
	r.key = 0
	if err := r.deregister(); err != nil || len(buffer) == 0 {
		return err
	}
	if err := r.register(buffer, access); err != nil {
		return err
	}
	return r.Region.Reset(buffer, access)
}

func (r *region) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.Region.Close(); err != nil {
		return err
	}
	err := r.deregister()
	d := r.domain.device
	d.Lock()
	defer d.Unlock()
	delete(d.regions, r)
	return err
}

// enlist makes the device's Close wait for the region, so that the adapter outlives it.
func (r *region) enlist() error {
	d := r.domain.device
	d.Lock()
	defer d.Unlock()
	err := d.usable()
	if err == nil {
		d.regions[r] = struct{}{}
	}
	return err
}

func (r *region) register(buffer []byte, access driver.Access) error {
	if err := r.enlist(); err != nil {
		return err
	}
	d := r.domain.device
	if r.registration == nil {
		r.registration = d.newRegistration()
	}
	s := r.registration.grant(buffer, access)
	d.Lock()
	defer d.Unlock()
	if s != spi.Success {
		return d.failure(fmt.Sprintf("adapter %s refused to register %d bytes", d.attributes.Adapter, len(buffer)), s)
	}
	r.registered, r.key = true, r.registration.key
	r.domain.list(r.registration, buffer, access)
	return nil
}

func (r *region) deregister() error {
	if !r.registered {
		return nil
	}
	r.unlist()
	r.registered = false
	return r.registration.withdraw()
}
