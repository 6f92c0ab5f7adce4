package sdp

import (
	"fmt"

	"github.com/weft-rdma/weft/internal/host/shared"
	"github.com/weft-rdma/weft/internal/transport"
	"github.com/weft-rdma/weft/verbs"
)

// domains has a protection domain for each device, and counts each listener, dial and
// connection as a user. They can share it because none opens memory to its peer.
var domains shared.Table[*transport.Domain]

// borrowDomain returns the domain of the given device or, if that is nil, of the one that locate names.
func borrowDomain(device *verbs.Device, locate func() (string, error)) (*transport.Domain, error) {
	if device != nil {
		return domains.Borrow(fmt.Sprintf("%p", device), func(string) (*transport.Domain, error) { return newDomain(transport.Attach(device)) })
	}
	url, err := locate()
	if err != nil {
		return nil, err
	}
	return domains.Borrow(url, func(string) (*transport.Domain, error) { return newDomain(transport.Borrow(url, false)) })
}

func newDomain(device *transport.Device, err error) (*transport.Domain, error) {
	if err != nil {
		return nil, err
	}
	domain, err := device.NewDomain()
	if err != nil {
		_ = device.Release() // err says more
	}
	return domain, err
}

// returnDomain undoes borrowDomain. The caller does not hold the worker's lock.
func returnDomain(domain *transport.Domain) {
	if domains.Return(domain) {
		domain.Close()
		_ = domain.Release() // each connection has reported on its own data
	}
}
