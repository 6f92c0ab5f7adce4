//go:build !linux && !darwin && !windows

package stream

import "time"

// Backlog would return the socket's backlog.
func (*Socket) Backlog() Backlog { return Backlog{Bytes: Unknown} }

// LimitSilence would bound how long written bytes may go unacknowledged. This system's own limit holds.
func (*Socket) LimitSilence(time.Duration) {}
