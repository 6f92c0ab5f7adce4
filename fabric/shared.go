package fabric

import (
	"context"
	"errors"

	"github.com/weft-rdma/weft/internal/driver"
	"github.com/weft-rdma/weft/internal/host/address"
	"github.com/weft-rdma/weft/internal/host/shared"
	"github.com/weft-rdma/weft/verbs"
)

// The domains of Listen, Dial and Bind: those with one device, and those that may have a shortcut.
var namedDomains, automaticDomains shared.Table[*Domain]

// Listen listens at url, such as "roce://192.0.2.1:7471", with default options.
// With no host it listens on loopback, and port 0 picks a free port.
//
// Listen, [Dial] and [Bind] share domains by local address, so a key that one
// peer learns may work for the other peers of that address too. To keep peers
// apart, give each a domain of its own with [Open] or [NewDomain].
func Listen(url string) (*Listener, error) {
	d, _, err := borrowAt(url, false)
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
	d, err := borrow(&namedDomains, local)
	if err != nil {
		return nil, err
	}
	e, err := d.Dial(ctx, url, Config{})
	return e, errors.Join(err, d.giveBack())
}

// Bind makes an RDM or DGRAM endpoint at url, with default options. With no host
// it is on loopback, and with no port it picks one. Unless url names a device,
// RDM reaches peers on this machine through shared memory.
func Bind(kind Type, url string) (*Endpoint, error) {
	if kind == MSG {
		return nil, invalid("a %v endpoint is made by Dial or Listen", MSG)
	}
	d, u, err := borrowAt(url, kind == RDM)
	if err != nil {
		return nil, err
	}
	e, err := d.NewEndpoint(Config{Type: kind, Port: u.Port})
	return e, errors.Join(err, d.giveBack())
}

func parseURL(url string) (address.URL, error) {
	u, err := address.Parse(url)
	if err != nil {
		return u, driver.Errorf(ErrInvalid, "%w", err)
	}
	return u, nil
}

func borrowAt(url string, wantsShortcut bool) (*Domain, address.URL, error) {
	u, err := parseURL(url)
	if err != nil {
		return nil, u, err
	}
	device, err := shared.ListeningDevice(context.Background(), u)
	if err != nil {
		return nil, u, err
	}
	table := &namedDomains
	if wantsShortcut && u.Scheme == "" {
		table = &automaticDomains
	}
	d, err := borrow(table, device)
	return d, u, err
}

func borrow(table *shared.Table[*Domain], url string) (*Domain, error) {
	return table.Borrow(url, func(url string) (*Domain, error) {
		d, err := openDomain(url, verbs.Config{}, table == &automaticDomains)
		if err == nil {
			d.table = table
		}
		return d, err
	})
}

// retain keeps a shared domain open until giveBack, unless it is closing already.
func (d *Domain) retain() error {
	if d.table != nil && !d.table.Retain(d) {
		return errDomainClosed
	}
	return nil
}

// giveBack undoes borrow or retain. The caller does not hold the domain's lock.
func (d *Domain) giveBack() error {
	if d.table == nil || !d.table.Return(d) {
		return nil
	}
	return d.close()
}
