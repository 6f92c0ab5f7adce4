package conformance

import (
	"time"

	"golang.org/x/sys/windows"
)

func cpuTime() time.Duration {
	var created, exited, kernel, user windows.Filetime
	check(windows.GetProcessTimes(windows.CurrentProcess(), &created, &exited, &kernel, &user))
	return time.Duration(kernel.Nanoseconds() + user.Nanoseconds() - 2*new(windows.Filetime).Nanoseconds())
}

// openFiles counts nothing here: the count of handles moves with the runtime's threads.
func openFiles() int { return 0 }

func maxFiles() int { return 1 << 24 }

// limitLockedMemory does nothing: the default limit here is far below the sizes tested.
func limitLockedMemory(uint64) (restore func()) { return func() {} }
