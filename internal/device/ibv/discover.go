package ibv

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/weft-rdma/weft/internal/device/ibv/rdma"
	"github.com/weft-rdma/weft/internal/driver"
	"github.com/weft-rdma/weft/internal/host/address"
	"github.com/weft-rdma/weft/internal/tool/units"
)

// Name is the scheme of the device's URLs.
const Name = "ibv"

// Kind is the kind of device.
type Kind struct{}

const (
	untested = "this device has not yet run on a physical adapter, only on Soft-RoCE and Soft-iWARP"
	// leastLocked is about what the queues and buffers of one connection take.
	leastLocked = 1 << 20
	raiseLocked = "raise it with `ulimit -l`, memlock in limits.conf, systemd's LimitMEMLOCK or docker's --ulimit memlock"
)

// ready returns why no adapter can be used, or nil. It loads no library on a machine without one.
func ready() error {
	if listed, _ := os.ReadDir("/sys/class/infiniband"); len(listed) == 0 && rdma.Supported {
		return errors.New("no device: the kernel has no RDMA adapter, or its driver is not loaded")
	}
	if limit, limited := rdma.LockLimit(); limited && limit < leastLocked {
		return driver.Errorf(driver.ErrLimit, "the locked-memory limit of %s is too low, and must be at least %s: %s",
			units.FormatSize(int(limit)), units.FormatSize(leastLocked), raiseLocked)
	}
	return rdma.Load()
}

// checkFile returns why one of the kernel's files cannot be opened, or nil. The libraries' own errors seldom tell.
func checkFile(file, module string) error {
	opened, err := os.OpenFile(file, os.O_RDWR, 0)
	switch {
	case errors.Is(err, fs.ErrPermission):
		return driver.Errorf(fs.ErrPermission, "no permission: this user must be able to read and write %s", file)
	case err != nil:
		return fmt.Errorf("no device: load the module %s, and give a container /dev/infiniband: %w", module, err)
	}
	return opened.Close()
}

func openManager() (*rdma.EventChannel, error) {
	manager, err := rdma.NewEventChannel()
	if err != nil {
		return nil, cmp.Or(checkFile("/dev/infiniband/rdma_cm", "rdma_ucm"),
			fmt.Errorf("no device: libibverbs has no provider for any adapter, or /dev/infiniband lacks their files: %w", err))
	}
	return manager, nil
}

// A claim is a local address, and the port that the connection manager uses for it.
type claim struct {
	address.Local
	adapter string
	number  uint8
	pkey    uint16
}

func (c claim) port() string { return portName(c.adapter, c.number) }

func portName(adapter string, number uint8) string { return fmt.Sprintf("%s/%d", adapter, number) }

// bound returns a new ID that is bound to addr.
func bound(manager *rdma.EventChannel, space int, addr netip.AddrPort) (*rdma.ID, error) {
	id, err := manager.NewID(space)
	if err != nil {
		return nil, err
	}
	if err := id.Bind(addr); err != nil {
		id.Close()
		return nil, err
	}
	return id, nil
}

// claims lists the local addresses that pattern matches and an adapter has.
func claims(manager *rdma.EventChannel, pattern netip.Addr) (found []claim) {
	locals, _ := address.Locals() // without any, the caller says that no adapter has an address
	for _, local := range locals {
		if !address.Matches(pattern, local.Addr) {
			continue
		}
		if id, err := bound(manager, rdma.SpaceTCP, netip.AddrPortFrom(local.Addr, 0)); err == nil {
			if id.Context != nil {
				found = append(found, claim{local, id.Context.Device.Name(), id.Port, id.PKey()})
			}
			id.Close()
		}
	}
	return found
}

func (Kind) Discover() []driver.Candidate {
	if !rdma.Supported {
		return nil
	}
	found, err := survey()
	if len(found) == 0 {
		err = cmp.Or(err, errors.New("no device: libibverbs has no provider for any adapter"))
		return []driver.Candidate{{Attributes: driver.Attributes{Kind: Name, Notes: []string{untested}}, Err: err}}
	}
	return found
}

func survey() (found []driver.Candidate, err error) {
	if err := ready(); err != nil {
		return nil, err
	}
	manager, err := openManager()
	if err != nil {
		return nil, err
	}
	defer manager.Close()
	claimed := claims(manager, netip.IPv6Unspecified())
	err = rdma.EachDevice(func(adapter *rdma.Device) {
		ports, err := openPorts(adapter)
		if err != nil {
			found = append(found, driver.Candidate{Attributes: driver.Attributes{Kind: Name, Adapter: adapter.Name()}, Err: err})
			return
		}
		defer ports[0].context.Close()
		for _, p := range ports {
			found = append(found, p.candidates(claimed)...)
		}
	})
	return found, err
}

// candidates returns one for each of the port's addresses, or for the port itself if it has none.
func (p *port) candidates(claimed []claim) (found []driver.Candidate) {
	for _, c := range claimed {
		if c.port() == p.Adapter {
			found = append(found, driver.Candidate{Interface: c.Interface, Attributes: p.at(c).Attributes, Err: p.checkLink()})
		}
	}
	switch {
	case found != nil:
		return found
	case p.infiniBand && len(p.GIDs) > 0:
		return []driver.Candidate{{Attributes: p.atGID().Attributes, Err: p.checkLink()}}
	}
	err := fmt.Errorf("adapter %s has no IP address: give its network interface one, which no other adapter has", p.Adapter)
	return []driver.Candidate{{Attributes: p.Attributes, Err: cmp.Or(p.checkLink(), err)}}
}

// locate opens the port that has the addresses which pattern matches, or has it as a GID.
func locate(manager *rdma.EventChannel, pattern netip.Addr) (found *port, err error) {
	claimed := claims(manager, pattern)
	for _, c := range claimed {
		if first := claimed[0]; c.port() != first.port() {
			return nil, driver.Errorf(driver.ErrInvalid, "a device is one adapter's port, and the wildcard stands for %s at %v and %s at %v: name one address",
				first.port(), first.Addr, c.port(), c.Addr)
		}
	}
	listErr := rdma.EachDevice(func(adapter *rdma.Device) {
		if found != nil || claimed != nil && adapter.Name() != claimed[0].adapter {
			return
		}
		var ports []*port
		ports, err = openPorts(adapter)
		for _, p := range ports {
			if claimed != nil && p.number == claimed[0].number {
				found = p.at(claimed...)
			} else if claimed == nil && p.infiniBand && slices.Contains(p.GIDs, pattern.WithZone("")) {
				found = p.atGID()
			}
		}
		if found == nil && err == nil {
			ports[0].context.Close()
		}
	})
	if found != nil {
		return found, nil
	}
	return nil, cmp.Or(listErr, err, noAdapter(manager, pattern))
}

func noAdapter(manager *rdma.EventChannel, addr netip.Addr) error {
	var others []string
	for _, c := range claims(manager, netip.IPv6Unspecified()) {
		others = append(others, fmt.Sprintf("%v (%s)", c.Addr, c.port()))
	}
	return fmt.Errorf("no adapter has the address %v: those of adapters are: %s", addr, cmp.Or(strings.Join(others, ", "), "none"))
}
