//go:build !linux && !windows

package share

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// Here a beacon is a lock on one byte of an empty file, which is not in /tmp because that is swept.
const beaconFile = "/var/tmp/weft-beacons"

// Such locks belong to the process, which does not see its own and loses them
// all when it closes any descriptor of the file. So it has only one.
var beacons = struct {
	sync.Mutex
	file *os.File // while any is lit
	lit  map[string]bool
}{lit: map[string]bool{}}

func openBeacons() (err error) {
	if beacons.file != nil {
		return nil
	}
	beacons.file, err = os.OpenFile(beaconFile, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o666)
	if err == nil {
		return beacons.file.Chmod(0o666) // for every user, whatever the umask
	}
	if errors.Is(err, os.ErrExist) {
		beacons.file, err = os.OpenFile(beaconFile, os.O_RDWR|unix.O_NOFOLLOW, 0)
	}
	return err
}

// unlockBeacons ends a use of the file.
func unlockBeacons() {
	if len(beacons.lit) == 0 && beacons.file != nil {
		beacons.file.Close()
		beacons.file = nil
	}
	beacons.Unlock()
}

func lockByte(name string, command int, kind int16) (found int16, err error) {
	sum := sha256.Sum256([]byte(name))
	lock := unix.Flock_t{Type: kind, Start: int64(binary.BigEndian.Uint64(sum[:]) >> 2), Len: 1}
	err = unix.FcntlFlock(beacons.file.Fd(), command, &lock)
	return lock.Type, err
}

func lightBeacon(name string) (putOut func(), err error) {
	beacons.Lock()
	defer unlockBeacons()
	if err := openBeacons(); err != nil {
		return nil, fmt.Errorf("the file by which processes share RoCE: %w", err)
	}
	switch _, err := lockByte(name, unix.F_SETLK, unix.F_WRLCK); {
	case beacons.lit[name] || errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES):
		return nil, errLit
	case err != nil:
		return nil, fmt.Errorf("lock %s, by which processes share RoCE: %w", beaconFile, err)
	}
	beacons.lit[name] = true
	return func() {
		beacons.Lock()
		defer unlockBeacons()
		_, _ = lockByte(name, unix.F_SETLK, unix.F_UNLCK) // on failure it goes with the process
		delete(beacons.lit, name)
	}, nil
}

func beaconIsLit(name string) bool {
	beacons.Lock()
	defer unlockBeacons()
	if beacons.lit[name] {
		return true
	}
	if openBeacons() != nil {
		return false
	}
	found, err := lockByte(name, unix.F_GETLK, unix.F_WRLCK)
	return err != nil || found != unix.F_UNLCK
}
