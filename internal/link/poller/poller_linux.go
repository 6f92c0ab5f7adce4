package poller

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft-rdma/weft/internal/base/clock"
)

// A Sleeper parks a goroutine until a socket is readable, a time comes or Wake
// is called.
//
// The sockets stay out of the runtime's poller, where each packet would wake a
// thread even while another polls. They are one-shot members of an epoll set,
// and that set is what the runtime watches. A timerfd gives the time, because
// the runtime rounds an idle wait up to a millisecond.
type Sleeper struct {
	epoll, timer, event int
	file                *os.File // owns epoll
	raw                 syscall.RawConn
	timerSet            bool

	events  [16]unix.EpollEvent
	fired   int
	collect func(uintptr) bool // made once, so that sleeping allocates nothing
}

// A Watch is a descriptor that can end a sleep.
type Watch struct {
	FD      int
	ready   atomic.Bool
	watched bool // it is in the epoll set
	armed   bool // its one-shot event has not fired
}

// Fired reports whether the descriptor has ended a sleep since the last call.
func (w *Watch) Fired() bool { return w.ready.Load() && w.ready.Swap(false) }

const notASocket = -1

// New returns a Sleeper.
func New() (*Sleeper, error) {
	s := new(Sleeper)
	var failed [3]error
	s.epoll, failed[0] = unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	s.timer, failed[1] = unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	s.event, failed[2] = unix.Eventfd(0, unix.EFD_NONBLOCK|unix.EFD_CLOEXEC)
	// Edge-triggered, so that neither need ever be read.
	edge := unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLET, Fd: notASocket}
	err := cmp.Or(failed[0], failed[1], failed[2], unix.SetNonblock(s.epoll, true),
		unix.EpollCtl(s.epoll, unix.EPOLL_CTL_ADD, s.timer, &edge),
		unix.EpollCtl(s.epoll, unix.EPOLL_CTL_ADD, s.event, &edge))
	s.file = os.NewFile(uintptr(s.epoll), "epoll")
	if err == nil {
		s.raw, err = s.file.SyscallConn()
	}
	if err != nil {
		s.Close()
		return nil, fmt.Errorf("make an epoll set: %w", err)
	}
	s.collect = func(uintptr) bool {
		s.fired, _ = unix.EpollWait(s.epoll, s.events[:], 0)
		return s.fired != 0
	}
	return s, nil
}

// Sleep is link.Link's. The list of sockets may only grow from one call to the next.
func (s *Sleeper) Sleep(until clock.Time, listen bool, sockets []*Watch) {
	var left time.Duration
	if until != clock.Never {
		if left = until.Sub(clock.Now()); left <= 0 {
			return
		}
	}
	if until != clock.Never || s.timerSet {
		s.setTimer(left)
		s.timerSet = until != clock.Never
	}
	if !listen {
		s.ignore(sockets)
	} else if !s.arm(sockets) {
		return
	}
	_ = s.raw.Read(s.collect) // fails only once closed, which no caller does during a sleep
	for _, event := range s.events[:max(s.fired, 0)] {
		if event.Fd != notASocket {
			sockets[event.Fd].armed = false
			sockets[event.Fd].ready.Store(true)
		}
	}
}

// Postpone moves the end of a Sleep that has one. It may be called alongside Sleep.
func (s *Sleeper) Postpone(until clock.Time) { s.setTimer(max(until.Sub(clock.Now()), 1)) }

// setTimer stops the timer if left is 0.
func (s *Sleeper) setTimer(left time.Duration) {
	spec := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(left))}
	_ = unix.TimerfdSettime(s.timer, 0, &spec, nil) // fails only for a bad descriptor or time
}

// arm makes every socket end the sleep, and reports whether it could.
func (s *Sleeper) arm(sockets []*Watch) bool {
	for i, socket := range sockets {
		if socket.armed {
			continue
		}
		op := unix.EPOLL_CTL_ADD
		if socket.watched {
			op = unix.EPOLL_CTL_MOD
		}
		if unix.EpollCtl(s.epoll, op, socket.FD, &unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLONESHOT, Fd: int32(i)}) != nil {
			return false
		}
		socket.watched, socket.armed = true, true
	}
	return true
}

// ignore takes the sockets out of the set while another polls them. The kernel tells
// the set of each packet even if the socket is not armed, at the sender's expense.
func (s *Sleeper) ignore(sockets []*Watch) {
	for _, socket := range sockets {
		if socket.watched && !socket.armed {
			socket.watched = unix.EpollCtl(s.epoll, unix.EPOLL_CTL_DEL, socket.FD, nil) != nil
		}
	}
}

// Wake ends the current Sleep or, if there is none, the next.
func (s *Sleeper) Wake() {
	var one [8]byte
	binary.NativeEndian.PutUint64(one[:], 1)
	_, _ = unix.Write(s.event, one[:]) // fails only after 2^64 calls
}

// Close releases the Sleeper, which nobody is using.
func (s *Sleeper) Close() {
	s.file.Close()
	unix.Close(s.timer)
	unix.Close(s.event)
}
