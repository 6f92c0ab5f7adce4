package stream

import "golang.org/x/sys/unix"

// Backlog returns the socket's backlog.
func (s *Socket) Backlog() Backlog {
	const closed = 0 // TCPS_CLOSED, in which the send buffer has been emptied
	info, err := unix.GetsockoptTCPConnectionInfo(s.fd, unix.IPPROTO_TCP, unix.TCP_CONNECTION_INFO)
	if err != nil || info.State == closed {
		return Backlog{Bytes: Unknown}
	}
	return Backlog{Bytes: int64(info.Snd_sbbytes), Stalled: info.Snd_sbbytes > 0 && info.Snd_wnd == 0}
}
