package shm

import (
	"os"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/windows"
)

var (
	kernel32       = windows.NewLazySystemDLL("kernel32.dll")
	registerWait   = kernel32.NewProc("RegisterWaitForSingleObject")
	unregisterWait = kernel32.NewProc("UnregisterWaitEx")

	// The system may keep no pointer of Go's, so it knows a watch by number.
	watches   sync.Map // of func()
	lastWatch atomic.Uintptr

	// A program gets only so many callbacks, so all watches share one.
	onProcessEnd = sync.OnceValue(func() uintptr {
		return windows.NewCallback(func(watch, _ uintptr) uintptr {
			if ended, ok := watches.Load(watch); ok {
				go ended.(func())() // it may need a lock that the caller of stop holds
			}
			return 0
		})
	})
)

// watchProcess calls ended in a goroutine when another process ends, perhaps even just after stop.
// Wine never closes the socket of a process that is killed while it sends. Where a
// process cannot be watched, as an elevated one may not be, only its sockets tell.
func watchProcess(id uint32, ended func()) (stop func()) {
	if int(id) == os.Getpid() {
		return func() {}
	}
	process, err := windows.OpenProcess(windows.SYNCHRONIZE, false, id)
	if err != nil {
		return func() {}
	}
	const onlyOnce = 8 // WT_EXECUTEONLYONCE
	var wait windows.Handle
	watch := lastWatch.Add(1)
	watches.Store(watch, ended)
	registered, _, _ := registerWait.Call(uintptr(unsafe.Pointer(&wait)), uintptr(process), onProcessEnd(), watch, windows.INFINITE, onlyOnce)
	return func() {
		if registered != 0 { // with InvalidHandle it returns once the system is done with process
			_, _, _ = unregisterWait.Call(uintptr(wait), uintptr(windows.InvalidHandle))
		}
		watches.Delete(watch)
		_ = windows.CloseHandle(process) // fails only for what is no handle
	}
}
