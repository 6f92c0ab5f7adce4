package udp

import (
	"errors"
	"net"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"

	"github.com/weft-rdma/weft/internal/host/address"
)

// Multicasts reports whether a link can use groups on an address. Linux has no
// route for IPv6 multicast on its loopback interface.
func Multicasts(local address.Local) bool { return local.Addr.Is4() || local.Interface != "lo" }

// aim makes a socket's multicast leave by the interface of its address, whatever the routes say.
func aim(fd uintptr, local netip.Addr) error {
	ifc, err := interfaceOf(local)
	switch {
	case err != nil:
		return err
	case local.Is6():
		return setOption(int(fd), unix.IPPROTO_IPV6, unix.IPV6_MULTICAST_IF, ifc.Index)
	}
	request := unix.IPMreqn{Address: local.As4(), Ifindex: int32(ifc.Index)}
	return os.NewSyscallError("setsockopt", unix.SetsockoptIPMreqn(int(fd), unix.IPPROTO_IP, unix.IP_MULTICAST_IF, &request))
}

// openGroup returns a socket that hears one group on one interface. Package net
// would bind it to the wildcard, which takes the port on every address.
func openGroup(group netip.AddrPort, ifc *net.Interface) (*net.UDPConn, error) {
	family, subscribe := unix.AF_INET6, subscribe6
	if group.Addr().Is4() {
		family, subscribe = unix.AF_INET, subscribe4
	}
	fd, err := unix.Socket(family, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	file := os.NewFile(uintptr(fd), "group")
	defer file.Close()
	err = errors.Join(prepare(uintptr(fd), group.Addr().Is4()),
		setOption(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1),
		setOption(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, socketBuffer),
		subscribe(fd, group, ifc))
	if err != nil {
		return nil, err
	}
	conn, err := net.FilePacketConn(file)
	if err != nil {
		return nil, err
	}
	return conn.(*net.UDPConn), nil
}

func subscribe4(fd int, group netip.AddrPort, ifc *net.Interface) error {
	ip := group.Addr().As4()
	return errors.Join(
		setOption(fd, unix.IPPROTO_IP, unix.IP_MULTICAST_ALL, 0), // or it hears the interfaces that others have joined on
		os.NewSyscallError("bind", unix.Bind(fd, &unix.SockaddrInet4{Port: int(group.Port()), Addr: ip})),
		os.NewSyscallError("setsockopt",
			unix.SetsockoptIPMreqn(fd, unix.IPPROTO_IP, unix.IP_ADD_MEMBERSHIP, &unix.IPMreqn{Multiaddr: ip, Ifindex: int32(ifc.Index)})))
}

func subscribe6(fd int, group netip.AddrPort, ifc *net.Interface) error {
	ip := group.Addr().As16()
	return errors.Join(
		os.NewSyscallError("setsockopt", unix.BindToDevice(fd, ifc.Name)), // IPv6 does not filter by a membership's interface
		os.NewSyscallError("bind", unix.Bind(fd, &unix.SockaddrInet6{Port: int(group.Port()), Addr: ip})),
		os.NewSyscallError("setsockopt",
			unix.SetsockoptIPv6Mreq(fd, unix.IPPROTO_IPV6, unix.IPV6_JOIN_GROUP, &unix.IPv6Mreq{Multiaddr: ip, Interface: uint32(ifc.Index)})))
}
