//go:build unix

package shm

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"
)

// Named memory is a file. Each user of createNamed holds a shared lock on it, and
// the last to leave removes it. The folder is fixed, since two processes may not agree on $TMPDIR.
func namedFolder() string {
	if runtime.GOOS == "linux" {
		return "/dev/shm/"
	}
	return "/tmp/"
}

// createNamed maps the memory that has a name, which starts as zeros.
func createNamed(name string, size int) (sharedFile, error) {
	file, err := openLocked(namedFolder() + name)
	if err != nil {
		return sharedFile{}, err
	}
	made := sharedFile{close: func() { leave(file) }}
	if err = file.Truncate(int64(size)); err == nil {
		made.memory, err = mapFile(int(file.Fd()), size)
	}
	if err != nil {
		made.close()
	}
	return made, err
}

// openNamed maps what another has made.
func openNamed(name string, size int) ([]byte, error) {
	file, err := os.OpenFile(namedFolder()+name, os.O_RDWR|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return mapFile(int(file.Fd()), size)
}

// userScope names the user and, where there are any, the network namespace.
func userScope() string {
	var namespace unix.Stat_t
	_ = unix.Stat("/proc/self/ns/net", &namespace) // without one it is 0
	return fmt.Sprintf("%d-%d", os.Geteuid(), namespace.Ino)
}

// leave closes a file of openLocked, and removes it if nobody else holds it.
func leave(file *os.File) {
	if unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil && isAt(file, file.Name()) {
		_ = os.Remove(file.Name()) // if not, the next user takes it over
	}
	file.Close()
}

// removeAbandoned removes the pipes and doorbells whose makers were killed.
func removeAbandoned() {
	paths, _ := filepath.Glob(namedFolder() + memoryPrefix + "*") // the pattern is well formed
	for _, path := range paths {
		if file, err := openLocked(path); err == nil {
			leave(file)
		}
	}
}

// openLocked opens or makes a file of this user, with a shared lock.
func openLocked(path string) (*os.File, error) {
	for {
		file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0o600)
		if err != nil {
			return nil, err
		}
		var stat unix.Stat_t
		if unix.Fstat(int(file.Fd()), &stat) != nil || int(stat.Uid) != os.Geteuid() {
			err = fmt.Errorf("%s is another user's", path)
		} else if err = unix.Flock(int(file.Fd()), unix.LOCK_SH); err == nil && isAt(file, path) { // its last user may just have left
			return file, nil
		}
		if file.Close(); err != nil && !errors.Is(err, unix.EINTR) {
			return nil, err
		}
	}
}

func isAt(file *os.File, path string) bool {
	held, _ := file.Stat()
	named, _ := os.Lstat(path)
	return os.SameFile(held, named)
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
