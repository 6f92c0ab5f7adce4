//go:build !linux && !windows

package bench

import (
	"fmt"
	"runtime"
)

// Pin would confine the process to one CPU.
func Pin(int) error { return fmt.Errorf("%s cannot confine a process to one CPU", runtime.GOOS) }
