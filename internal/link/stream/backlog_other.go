//go:build !linux && !darwin && !windows

package stream

// Backlog would return the socket's backlog.
func (*Socket) Backlog() Backlog { return Backlog{Bytes: Unknown} }
