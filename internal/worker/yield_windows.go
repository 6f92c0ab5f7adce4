package worker

import (
	"syscall"

	"golang.org/x/sys/windows"
)

var switchToThread = windows.NewLazySystemDLL("kernel32.dll").NewProc("SwitchToThread")

func yieldCPU() { _, _, _ = syscall.SyscallN(switchToThread.Addr()) }
