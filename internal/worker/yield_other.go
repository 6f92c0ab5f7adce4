//go:build !linux && !windows

package worker

// Without cgo, this system has no call for it.
func yieldCPU() {}
