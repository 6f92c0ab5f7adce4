//go:build dropin && linux

package main

import (
	"fmt"
	"os"
	"regexp"
	"strconv"

	"golang.org/x/sys/unix"
)

// findPoller returns the epoll set of Go's runtime, or -1. Every socket of the
// device that has neither a mark nor a name is in it, which is how a forked child
// tells them from the program's own.
func findPoller() int {
	var ends [2]int
	if unix.Pipe2(ends[:], unix.O_CLOEXEC|unix.O_NONBLOCK) != nil {
		return -1
	}
	defer unix.Close(ends[1])
	defer os.NewFile(uintptr(ends[0]), "marker").Close() // NewFile adds it to the set
	marker := regexp.MustCompile(fmt.Sprintf(`(?m)^tfd: +%d `, ends[0]))

	const folder = "/proc/self/fdinfo/"
	entries, _ := os.ReadDir(folder) // without /proc there is nothing to find
	for _, entry := range entries {
		if info, err := os.ReadFile(folder + entry.Name()); err == nil && marker.Match(info) {
			fd, _ := strconv.Atoi(entry.Name())
			return fd
		}
	}
	return -1
}
