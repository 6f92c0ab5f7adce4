//go:build !linux && !windows

package progress

// Without cgo, this system has no call for it.
func yieldCPU() {}
