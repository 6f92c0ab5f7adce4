//go:build unix

package shm

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// Named memory is a file, for the moment until the peer has opened it. The
// folder is fixed, since two processes may not agree on $TMPDIR.
const namedFolder = "/tmp/"

func createNamed(name string) (memory []byte, done func(), err error) {
	file, err := os.OpenFile(namedFolder+name, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, nil, err
	}
	defer file.Close()
	done = func() { _ = os.Remove(file.Name()) } // usually the peer has
	if err = file.Truncate(pipeSize); err == nil {
		memory, err = mapFile(int(file.Fd()), pipeSize)
	}
	if err != nil {
		done()
	}
	return memory, done, err
}

func openNamed(name string) ([]byte, error) {
	file, err := os.OpenFile(namedFolder+name, os.O_RDWR|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	memory, err := mapFile(int(file.Fd()), pipeSize)
	if err == nil {
		_ = os.Remove(file.Name()) // if not, its maker will
	}
	return memory, err
}

// mapFile maps the start of a file of this user.
func mapFile(fd, size int) ([]byte, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil || stat.Size < int64(size) || int(stat.Uid) != os.Geteuid() {
		return nil, errors.New("the shared memory is too short, or another user's")
	}
	memory, err := unix.Mmap(fd, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	return memory, os.NewSyscallError("mmap", err)
}

func unmap(memory []byte) { _ = unix.Munmap(memory) } // fails only for what Mmap did not give
