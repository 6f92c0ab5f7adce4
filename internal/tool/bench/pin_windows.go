package bench

import (
	"fmt"
	"runtime"

	"golang.org/x/sys/windows"
)

// Pin confines the process to one CPU, as if it had been started there.
func Pin(cpu int) error {
	setMask := windows.NewLazySystemDLL("kernel32.dll").NewProc("SetProcessAffinityMask")
	if ok, _, err := setMask.Call(uintptr(windows.CurrentProcess()), 1<<cpu); ok == 0 {
		return fmt.Errorf("there is no CPU %d to run on: %w", cpu, err)
	}
	runtime.GOMAXPROCS(1)
	return nil
}
