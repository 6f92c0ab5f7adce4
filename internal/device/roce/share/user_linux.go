package share

import (
	"encoding/binary"
	"errors"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// checkUser returns errOtherUser if the other end of conn, which is on this
// machine, is another user's, and errNoHolder if that end has closed.
func checkUser(conn *net.TCPConn) error {
	near, far := conn.LocalAddr().(*net.TCPAddr), conn.RemoteAddr().(*net.TCPAddr)
	user, found := ownerOf(far, near)
	switch {
	case found && user == os.Geteuid():
		return nil
	case user == cannotAsk:
		return errNoHolder // a member tries again
	case found:
		return errOtherUser
	}
	if _, found := ownerOf(near, far); found {
		return errNoHolder
	}
	return nil // a kernel that does not tell, like other systems
}

// cannotAsk is the user that ownerOf gives while the process lacks the means to ask.
const cannotAsk = -1

// A diagID is struct inet_diag_sockid, of sock_diag(7).
type diagID struct {
	LocalPort, RemotePort [2]byte
	Local, Remote         [16]byte
	Interface             uint32
	Cookie                uint64
}

// ownerOf asks the kernel which user's process has the TCP socket with these two ends.
func ownerOf(local, remote *net.TCPAddr) (user int, found bool) {
	var request struct {
		unix.NlMsghdr
		Family, Protocol, _, _ uint8
		States                 uint32
		ID                     diagID
	}
	request.Len, request.Type, request.Flags = uint32(binary.Size(request)), unix.SOCK_DIAG_BY_FAMILY, unix.NLM_F_REQUEST
	request.Family, request.Protocol, request.States, request.ID.Cookie = unix.AF_INET6, unix.IPPROTO_TCP, ^uint32(0), ^uint64(0)
	if local.IP.To4() != nil {
		request.Family = unix.AF_INET
	}
	binary.BigEndian.PutUint16(request.ID.LocalPort[:], uint16(local.Port))
	binary.BigEndian.PutUint16(request.ID.RemotePort[:], uint16(remote.Port))
	copy(request.ID.Local[:], local.AddrPort().Addr().Unmap().AsSlice())
	copy(request.ID.Remote[:], remote.AddrPort().Addr().Unmap().AsSlice())
	if zone, err := net.InterfaceByName(local.Zone); err == nil { // fails at once for no name
		request.ID.Interface = uint32(zone.Index)
	}

	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_SOCK_DIAG)
	if errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) || errors.Is(err, unix.ENOMEM) || errors.Is(err, unix.ENOBUFS) {
		return cannotAsk, false
	}
	if err != nil {
		return 0, false
	}
	defer unix.Close(fd)
	message, _ := binary.Append(make([]byte, 0, 1024), binary.NativeEndian, &request)
	_, _ = unix.Write(fd, message) // the kernel answers within the call, or there is nothing to read
	n, _ := unix.Read(fd, message[:cap(message)])
	var answer struct {
		unix.NlMsghdr
		_           [4]byte
		_           diagID
		_           [3]uint32
		User, Inode uint32
	}
	_, err = binary.Decode(message[:max(n, 0)], binary.NativeEndian, &answer)
	return int(answer.User), err == nil && answer.Type == unix.SOCK_DIAG_BY_FAMILY && answer.Inode != 0
}
