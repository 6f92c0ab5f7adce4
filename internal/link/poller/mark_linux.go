package poller

import "golang.org/x/sys/unix"

// markSignal is MARK_SIGNAL of dropin/shim/fork.c. C libraries keep signal 32
// for themselves, so no program asks for it on a socket of its own.
const markSignal = 32

// Mark labels a socket that stays out of the runtime's poller, so that the forked
// child of a C program can find it and close it. The label is the signal for
// O_ASYNC, which is never set, so it costs traffic nothing. Copies of fd share it.
func Mark(fd uintptr) {
	_, _ = unix.FcntlInt(fd, unix.F_SETSIG, markSignal) // the socket works without it
}
