package stream

import (
	"unsafe"

	"golang.org/x/sys/windows"
)

// tcpInfo is TCP_INFO_v0. The blank fields are unused, or padding.
type tcpInfo struct {
	state, segment uint32
	_              [5]uint32
	inFlight       uint32
	congestion     uint32 // the window
	window         uint32
	_              [2]uint32
	sent, _        uint64
	_              uint32
	resent         uint32
	_              [4]uint32
}

// Backlog returns the socket's backlog. Windows does not count the bytes that are
// unsent, but has none when little is in flight and both windows have room for a segment.
func (s *Socket) Backlog() Backlog {
	const (
		sioTCPInfo = windows.IOC_INOUT | windows.IOC_VENDOR | 39 // from Windows 10, version 1703
		closed     = 0
	)
	var version, size uint32
	var info tcpInfo
	err := windows.WSAIoctl(s.socket, sioTCPInfo, (*byte)(unsafe.Pointer(&version)), uint32(unsafe.Sizeof(version)),
		(*byte)(unsafe.Pointer(&info)), uint32(unsafe.Sizeof(info)), &size, nil, 0)
	if err != nil || info.state == closed {
		return Backlog{Bytes: Unknown}
	}
	return info.backlog(s.finished)
}

func (info *tcpInfo) backlog(finished bool) Backlog {
	switch {
	case info.inFlight == 0 && info.window >= info.segment:
		return Backlog{}
	case info.inFlight >= info.segment || min(info.window, info.congestion) < info.inFlight+info.segment:
		return Backlog{Bytes: Uncounted, Sent: info.sent - uint64(info.resent), Stalled: info.window == 0}
	case finished: // the FIN has a sequence number
		return Backlog{Bytes: int64(info.inFlight) - 1}
	}
	return Backlog{Bytes: int64(info.inFlight)}
}
