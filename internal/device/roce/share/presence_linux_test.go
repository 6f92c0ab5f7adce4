package share

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAnotherUsersPresenceIsToldFromOurs(t *testing.T) {
	name := fmt.Sprintf("weft/test/%x", rand.Uint64())
	if err := checkPresence(name); !errors.Is(err, errAbsent) {
		t.Fatalf("a name that nobody has gave %v", err)
	}
	var listener net.Listener
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // and so the thread, whose user this changes, ends with the goroutine
		const same, other = ^uintptr(0), 12345
		if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, same, other, same); errno != 0 {
			done <- errno
			return
		}
		var err error
		listener, err = listenPresence(name)
		done <- err
	}()
	if err := <-done; err != nil {
		t.Skipf("this process cannot act as another user: %v", err)
	}
	defer listener.Close()
	if err := checkPresence(name); !errors.Is(err, errOtherUser) {
		t.Errorf("another user's presence gave %v", err)
	}
}
