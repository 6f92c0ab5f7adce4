package stream

import (
	"math"
	"time"

	"golang.org/x/sys/unix"
)

// Backlog returns the socket's backlog.
func (s *Socket) Backlog() Backlog {
	const closed = 0 // TCPS_CLOSED, in which the send buffer has been emptied
	info, err := unix.GetsockoptTCPConnectionInfo(s.fd, unix.IPPROTO_TCP, unix.TCP_CONNECTION_INFO)
	if err != nil || info.State == closed {
		return Backlog{Bytes: Unknown}
	}
	return Backlog{Bytes: int64(info.Snd_sbbytes), Stalled: info.Snd_sbbytes > 0 && info.Snd_wnd == 0}
}

// LimitSilence bounds how long written bytes may go unacknowledged.
func (s *Socket) LimitSilence(d time.Duration) {
	const longest = math.MaxInt32 / 1000 // seconds, which the system turns into milliseconds in an int
	// On failure the system's own limit holds.
	_ = unix.SetsockoptInt(s.fd, unix.IPPROTO_TCP, unix.TCP_RXT_CONNDROPTIME, int(min(d/time.Second+1, longest)))
}
