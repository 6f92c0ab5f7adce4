package transfer

import (
	"os"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// descriptors is where a file without a name can be found, to link it.
const descriptors = "/proc/self/fd/"

var hasDescriptors = sync.OnceValue(func() bool { return unix.Access(descriptors, unix.X_OK) == nil })

// An unnamedDraft is made with O_TMPFILE, so even a receiver that is killed leaves nothing.
type unnamedDraft struct {
	*os.File
	folder *folder
}

func (f *folder) newDraft() (draft, error) {
	if hasDescriptors() {
		fd, err := unix.Openat(int(f.handle.Fd()), ".", unix.O_TMPFILE|unix.O_WRONLY|unix.O_CLOEXEC, 0o600)
		if err == nil {
			return unnamedDraft{os.NewFile(uintptr(fd), descriptors+strconv.Itoa(fd)), f}, nil
		}
	}
	return f.newNamedDraft()
}

func (d unnamedDraft) publish(r record, overwrite bool) error {
	if err := os.Chtimes(d.Name(), time.Time{}, r.modified); err != nil {
		return err
	}
	if err := d.Chmod(r.perm); err != nil {
		return err
	}
	return d.folder.place(r.name, overwrite, func(name string) error {
		return unix.Linkat(unix.AT_FDCWD, d.Name(), int(d.folder.handle.Fd()), name, unix.AT_SYMLINK_FOLLOW)
	})
}

func (d unnamedDraft) discard() { d.Close() }

func (f *folder) setLinkTime(name string, modified time.Time) error {
	when, err := unix.TimeToTimespec(modified)
	if err != nil {
		return err
	}
	return unix.UtimesNanoAt(int(f.handle.Fd()), name, []unix.Timespec{{Nsec: unix.UTIME_OMIT}, when}, unix.AT_SYMLINK_NOFOLLOW)
}
