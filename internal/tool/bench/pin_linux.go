package bench

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"

	"golang.org/x/sys/unix"
)

// Pin confines the process to one CPU, as if it had been started there.
func Pin(cpu int) error {
	var set unix.CPUSet
	set.Set(cpu)
	// A thread may start another before its own turn, so go round twice.
	for range 2 {
		threads, err := os.ReadDir("/proc/self/task")
		if err != nil {
			return err
		}
		for _, thread := range threads {
			id, _ := strconv.Atoi(thread.Name())
			if err := unix.SchedSetaffinity(id, &set); err != nil && !errors.Is(err, unix.ESRCH) {
				return fmt.Errorf("there is no CPU %d to run on: %w", cpu, err)
			}
		}
	}
	runtime.GOMAXPROCS(1)
	return nil
}
