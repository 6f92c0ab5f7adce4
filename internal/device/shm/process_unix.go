//go:build unix

package shm

// watchProcess has nothing to do, since a process's sockets end with it.
func watchProcess(uint32, func()) (stop func()) { return func() {} }
