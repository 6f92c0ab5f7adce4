package address

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/weft-rdma/weft/internal/host/node"
)

// A Local is an address of this machine.
type Local struct {
	Addr      netip.Addr
	Interface string
	MTU       int
	prefix    netip.Prefix
}

// home returns the address that an empty host stands for.
func home() netip.Addr { return cmp.Or(node.Current().Addr, netip.AddrFrom4([4]byte{127, 0, 0, 1})) }

// Locals lists the addresses of the interfaces that are up. A lab's node has only its own.
func Locals() ([]Local, error) {
	locals, err := machineLocals()
	n := node.Current()
	if err != nil || !node.InLab() {
		return locals, err
	}
	for _, local := range locals {
		if local.Addr == n.Addr || n.Addr.IsLoopback() && local.prefix.Contains(n.Addr) {
			local.Addr, local.MTU = n.Addr, min(local.MTU, cmp.Or(n.LinkMTU, local.MTU))
			return []Local{local}, nil
		}
	}
	return nil, nil
}

// OnThisMachine returns a test for the addresses that this machine has now.
// To a lab's node, the other nodes are other machines.
func OnThisMachine() func(netip.Addr) bool {
	locals, _ := Locals() // on failure only loopback counts
	inLab := node.InLab()
	return func(addr netip.Addr) bool {
		return addr.IsLoopback() && !inLab || slices.ContainsFunc(locals, func(l Local) bool { return l.Addr == addr })
	}
}

// machineLocals puts the IPv4 addresses of each interface first, so that the first that suits is the same on every system.
func machineLocals() ([]Local, error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return nil, fmt.Errorf("list network interfaces: %w", err)
	}
	var locals []Local
	for _, ifc := range interfaces {
		if ifc.Flags&net.FlagUp == 0 {
			continue
		}
		addrs, err := ifc.Addrs()
		if err != nil {
			return nil, fmt.Errorf("list the addresses of %s: %w", ifc.Name, err)
		}
		mtu := ifc.MTU
		if mtu <= 0 { // Windows reports none for loopback
			mtu = 65536
		}
		first := len(locals)
		for _, addr := range addrs {
			if prefix, err := netip.ParsePrefix(addr.String()); err == nil {
				locals = append(locals, Local{canonical(prefix.Addr().WithZone(ifc.Name)), ifc.Name, mtu, prefix})
			}
		}
		slices.SortStableFunc(locals[first:], func(a, b Local) int { return a.Addr.BitLen() - b.Addr.BitLen() })
	}
	return locals, nil
}

// Matches reports whether pattern is addr or a wildcard that includes it.
// 0.0.0.0 includes IPv4, and :: includes both versions.
func Matches(pattern, addr netip.Addr) bool {
	return pattern == addr || pattern.IsUnspecified() && (pattern.Is6() || addr.Is4())
}

// Select returns the local addresses that pattern matches, at least one.
func Select(pattern netip.Addr) ([]Local, error) {
	locals, err := Locals()
	if err != nil {
		return nil, err
	}
	var selected []Local
	for _, local := range locals {
		if pattern.IsLoopback() && local.prefix.Contains(pattern) { // Linux answers on all of 127/8
			local.Addr = pattern
			return []Local{local}, nil
		}
		if Matches(pattern, local.Addr) {
			selected = append(selected, local)
		}
	}
	switch {
	case selected != nil:
		return selected, nil
	case pattern.Is6() && pattern.IsLinkLocalUnicast() && pattern.Zone() == "":
		return nil, fmt.Errorf("link-local address %v needs a zone, as in [%[1]v%%eth0]", pattern)
	}
	return nil, fmt.Errorf("no interface of this machine that is up has the address %v", pattern)
}

// IsLocal reports whether addr is this machine's, as far as that can be told.
func IsLocal(addr netip.Addr) bool {
	if addr.IsLoopback() {
		return true
	}
	source, err := SourceFor(addr)
	return err == nil && source == addr
}

// SourceFor returns the local address from which the system would send to remote.
func SourceFor(remote netip.Addr) (netip.Addr, error) {
	if node.InLab() {
		return home(), nil
	}
	// Connecting a UDP socket looks up the route and sends nothing.
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(remote, 9)))
	if err != nil {
		return netip.Addr{}, fmt.Errorf("no route to %v: %w", remote, Cause(err))
	}
	defer conn.Close()
	return canonical(conn.LocalAddr().(*net.UDPAddr).AddrPort().Addr()), nil
}

// Cause strips the operation and addresses from an error of package net.
func Cause(err error) error {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Err
	}
	return err
}

// Dialable returns addr, with loopback for a wildcard: as with sockets, that stands for this machine.
func Dialable(addr netip.AddrPort) netip.AddrPort {
	switch addr.Addr() {
	case netip.IPv4Unspecified():
		return netip.AddrPortFrom(home(), addr.Port())
	case netip.IPv6Unspecified():
		return netip.AddrPortFrom(netip.IPv6Loopback(), addr.Port())
	}
	return addr
}
