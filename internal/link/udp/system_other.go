//go:build !linux

package udp

// ControlsIdentification says whether IPv4 packets leave with an identification that is known beforehand.
const ControlsIdentification = false

// New returns the fastest link that this system has, with no sockets yet.
func New() (Link, error) { return NewPortable(), nil }

func prepare(uintptr, bool) error { return nil }
