//go:build !linux

package poller

// Mark does nothing: only on Linux is weft loaded into programs that fork.
func Mark(uintptr) {}
