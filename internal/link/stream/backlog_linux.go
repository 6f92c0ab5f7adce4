package stream

import "golang.org/x/sys/unix"

// Backlog returns the socket's backlog. After a reset, that is what was lost.
func (s *Socket) Backlog() Backlog {
	unacknowledged, err := unix.IoctlGetUint32(s.fd, unix.SIOCOUTQ)
	if err != nil {
		return Backlog{Bytes: Unknown}
	}
	unsent, _ := unix.IoctlGetUint32(s.fd, unix.SIOCOUTQNSD) // 0 on failure
	b := Backlog{Bytes: int64(unacknowledged), Stalled: unsent > 0 && unsent == unacknowledged}
	if s.finished && b.Bytes > 0 { // both count sequence numbers, and the FIN has one
		b.Bytes--
	}
	return b
}
