package clock

import (
	"math/bits"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
)

var (
	kernel32     = windows.NewLazySystemDLL("kernel32.dll")
	queryCounter = kernel32.NewProc("QueryPerformanceCounter").Addr()
	frequency    = query(kernel32.NewProc("QueryPerformanceFrequency").Addr())
	firstCount   = query(queryCounter)
)

// query calls either function. Neither can fail.
func query(function uintptr) (value uint64) {
	_, _, _ = syscall.SyscallN(function, uintptr(unsafe.Pointer(&value)))
	return value
}

// elapsed reads the performance counter. Package time moves only at the system's timer
// interrupt, up to 15.6 ms apart, and a spin of microseconds would last until the next.
func elapsed() time.Duration {
	if since := time.Since(origin); since < 0 { // in a bubble
		return since
	}
	high, low := bits.Mul64(max(query(queryCounter), firstCount)-firstCount, uint64(time.Second))
	nanoseconds, _ := bits.Div64(high, low, frequency)
	return time.Duration(nanoseconds)
}

func wall() time.Time {
	if now := time.Now(); now.Before(origin) { // in a bubble
		return now
	}
	var now windows.Filetime
	windows.GetSystemTimePreciseAsFileTime(&now)
	return time.Unix(0, now.Nanoseconds())
}
