package fabric

import (
	"context"
	"errors"
	"sync"

	"github.com/weft-rdma/weft/internal/address"
	"github.com/weft-rdma/weft/internal/driver"
	"github.com/weft-rdma/weft/verbs"
)

// Listen listens at url, such as "roce://192.0.2.1:7471", with default options.
// With no host it listens on loopback, and port 0 picks a free port.
//
// Listen and [Dial] share one domain for each local address, so a key that one
// peer learns works on the other connections of that address too. To keep peers
// apart, give each a domain of its own with [NewDomain].
func Listen(url string) (*Listener, error) {
	u, err := address.Parse(url)
	if err != nil {
		return nil, driver.Errorf(ErrInvalid, "%w", err)
	}
	addrs, err := u.Lookup(context.Background())
	if err != nil {
		return nil, err
	}
	d, err := borrow(address.FormatHost(u.Kind(), addrs[0]))
	if err != nil {
		return nil, err
	}
	l, err := d.Listen(url, Config{})
	return l, errors.Join(err, d.giveBack())
}

// Dial connects to the listener at url, with default options.
func Dial(ctx context.Context, url string) (*Endpoint, error) {
	local, err := verbs.Route(ctx, url)
	if err != nil {
		return nil, err
	}
	d, err := borrow(local)
	if err != nil {
		return nil, err
	}
	e, err := d.Dial(ctx, url, Config{})
	return e, errors.Join(err, d.giveBack())
}

// sharedDomains holds the domains of Listen and Dial, by their device's URL.
var sharedDomains = struct {
	sync.Mutex
	open  map[string]*Domain
	users map[*Domain]int
}{open: map[string]*Domain{}, users: map[*Domain]int{}}

func borrow(url string) (*Domain, error) {
	sharedDomains.Lock()
	defer sharedDomains.Unlock()
	d := sharedDomains.open[url]
	if d == nil {
		device, err := verbs.Open(url, verbs.Config{})
		if err != nil {
			return nil, err
		}
		if d, err = NewDomain(device); err != nil {
			return nil, errors.Join(err, device.Close())
		}
		d.shared, sharedDomains.open[url] = url, d
	}
	sharedDomains.users[d]++
	return d, nil
}

// retain keeps a shared domain open until giveBack, unless it is closing already.
func (d *Domain) retain() error {
	if d.shared == "" {
		return nil
	}
	sharedDomains.Lock()
	defer sharedDomains.Unlock()
	if sharedDomains.users[d] == 0 {
		return errDomainClosed
	}
	sharedDomains.users[d]++
	return nil
}

// giveBack undoes borrow or retain. The caller does not hold the domain's lock.
func (d *Domain) giveBack() error {
	if d.shared == "" {
		return nil
	}
	sharedDomains.Lock()
	sharedDomains.users[d]--
	last := sharedDomains.users[d] == 0
	if last {
		delete(sharedDomains.users, d)
		delete(sharedDomains.open, d.shared)
	}
	sharedDomains.Unlock()
	if !last {
		return nil
	}
	return errors.Join(d.close(), d.device.Close())
}
