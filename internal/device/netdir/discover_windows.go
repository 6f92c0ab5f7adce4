package netdir

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"

	"github.com/weft-rdma/weft/internal/device/netdir/spi"
	"github.com/weft-rdma/weft/internal/device/soft"
	"github.com/weft-rdma/weft/internal/driver"
	"github.com/weft-rdma/weft/internal/host/address"
)

// Kind opens the adapters of the providers that are installed.
type Kind struct{}

// maxQueuePairs is weft's own limit. NetworkDirect does not tell the adapter's.
const maxQueuePairs = 1 << 18

// An adapter is one that a provider has, with all of its addresses.
type adapter struct {
	provider *spi.Provider
	name     string // the provider's
	id       uint64
	addrs    []netip.Addr
}

// withAdapters calls use with this machine's adapters, and with what keeps any more from being found.
func withAdapters(use func(found []*adapter, problems []error)) {
	entries, err := spi.Installed()
	if err == nil && len(entries) == 0 {
		err = errors.New("no NetworkDirect provider of version 2 is installed: one comes with the driver of an RDMA adapter")
	}
	if err != nil {
		use(nil, []error{err})
		return
	}
	var found []*adapter
	var problems []error
	for _, entry := range entries {
		provider, err := entry.Load()
		if err == nil {
			defer provider.Release()
			found, err = appendAdapters(found, provider, entry.Name)
		}
		if err != nil {
			problems = append(problems, fmt.Errorf("provider %q: %w", entry.Name, err))
		}
	}
	use(found, problems)
}

func appendAdapters(found []*adapter, provider *spi.Provider, name string) ([]*adapter, error) {
	addrs, s := provider.Addrs()
	if s != spi.Success {
		return found, fmt.Errorf("list its addresses: %w", s)
	}
	byID := map[uint64]*adapter{}
	for _, addr := range addrs {
		id, s := provider.Resolve(addr)
		if s != spi.Success { // it has just lost the address
			continue
		}
		if byID[id] == nil {
			byID[id] = &adapter{provider: provider, name: name, id: id}
			found = append(found, byID[id])
		}
		byID[id].addrs = append(byID[id].addrs, addr)
	}
	if len(byID) == 0 {
		return found, errors.New("it has no adapter with an IP address: check the link, and that Get-NetAdapterRdma shows RDMA enabled")
	}
	return found, nil
}

func (a *adapter) open() (*spi.Adapter, spi.AdapterInfo, error) {
	opened, s := a.provider.Open(a.id)
	if s != spi.Success {
		return nil, spi.AdapterInfo{}, failure("open the adapter", s)
	}
	info, s := opened.Query()
	if s != spi.Success {
		opened.Release()
		return nil, info, failure("query the adapter", s)
	}
	return opened, info, nil
}

func (Kind) Discover() (all []driver.Candidate) {
	withAdapters(func(found []*adapter, problems []error) {
		links := listLinks()
		for _, a := range found {
			opened, info, err := a.open()
			if err == nil {
				opened.Release()
			}
			for _, addr := range a.addrs {
				link := links[addr]
				all = append(all, driver.Candidate{Interface: link.name, Attributes: a.describe(&info, []netip.Addr{addr}, link), Err: cmp.Or(err, link.err())})
			}
		}
		for _, err := range problems {
			all = append(all, driver.Candidate{Attributes: driver.Attributes{Kind: Name}, Err: err})
		}
	})
	return all
}

func (Kind) Open(addr netip.Addr, config driver.Config) (d driver.Device, err error) {
	if config.Faults != "" || config.Capture != "" {
		return nil, driver.Errorf(driver.ErrInvalid, "an adapter cannot have faults or a capture: its packets do not pass through weft")
	}
	withAdapters(func(found []*adapter, problems []error) {
		var a *adapter
		if a, err = choose(addr, found, problems); err == nil {
			d, err = open(a, addr)
		}
	})
	return d, err
}

// matching returns the adapter's addresses that pattern matches.
func (a *adapter) matching(pattern netip.Addr) []netip.Addr {
	return slices.DeleteFunc(slices.Clone(a.addrs), func(addr netip.Addr) bool { return !address.Matches(pattern, addr) })
}

// choose returns the one adapter that has an address which pattern matches.
func choose(pattern netip.Addr, found []*adapter, problems []error) (*adapter, error) {
	var all, matched []netip.Addr
	var chosen []*adapter
	for _, a := range found {
		all = append(all, a.addrs...)
		if addrs := a.matching(pattern); len(addrs) > 0 {
			chosen, matched = append(chosen, a), append(matched, addrs...)
		}
	}
	switch {
	case len(found) == 0:
		return nil, driver.Errorf(errors.ErrUnsupported, "there is no adapter: %w", errors.Join(problems...))
	case len(chosen) == 0:
		return nil, driver.Errorf(driver.ErrInvalid, "no adapter has this address: theirs are %v", all)
	case len(chosen) > 1 && pattern.IsUnspecified():
		return nil, driver.Errorf(driver.ErrInvalid, "a device is one adapter, and %d have such an address: name one of %v", len(chosen), matched)
	}
	return chosen[0], nil
}

// count converts a limit of the adapter, which may stand for none at all.
func count(limit uint32) int { return int(min(limit, math.MaxInt32)) }

// maxQueueDepth returns the size of the adapter's largest completion queue, which is less than its limit.
func maxQueueDepth(info *spi.AdapterInfo) int { return max(count(info.MaxCompletionQueueDepth)-1, 0) }

func (a *adapter) describe(info *spi.AdapterInfo, addrs []netip.Addr, link link) driver.Attributes {
	ours := soft.Limits()
	d := driver.Attributes{
		Kind: Name, Addrs: addrs, MTU: link.pathMTU(),
		MaxMessage:     count(info.MaxTransferLength),
		MaxQueuePairs:  maxQueuePairs,
		MaxDepth:       min(count(info.MaxInitiatorQueueDepth), count(info.MaxReceiveQueueDepth), maxQueueDepth(info)/2, ours.MaxDepth),
		MaxBuffers:     min(count(info.MaxInitiatorSge), count(info.MaxReceiveSge), ours.MaxBuffers),
		MaxInline:      min(count(info.MaxInlineDataSize), ours.MaxInline),
		MaxCompletions: ours.MaxCompletions,
		MaxRegions:     ours.MaxRegions,
		MaxReads:       min(count(info.MaxInboundReadLimit), count(info.MaxOutboundReadLimit)),
		MaxConnectData: count(info.MaxCallerData),
		MaxAcceptData:  count(info.MaxCalleeData),
		MaxRejectData:  count(info.MaxCalleeData),
		Notes:          []string{"netdir has not yet run on a physical adapter, only against a test provider: docs/netdir.md says how to test yours"},
		Adapter:        cmp.Or(link.adapter, a.name), LinkLayer: link.layer, LinkState: link.state, Speed: link.speed, OneDomain: true,
	}
	if link.layer == ethernet {
		for _, addr := range addrs {
			d.GIDs = append(d.GIDs, netip.AddrFrom16(addr.As16()))
		}
	}
	if info.MaxTransferLength > 0 && info.AdapterFlags&spi.CanLoopBack == 0 {
		d.Notes = append(d.Notes, "this adapter cannot connect to itself")
	}
	return d
}
