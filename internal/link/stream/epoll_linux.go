package stream

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/weft-rdma/weft/internal/base/clock"
	"github.com/weft-rdma/weft/internal/link/poller"
)

// An epoller keeps its sockets in an epoll set, which is all that its sleeper watches.
type epoller struct {
	*poller.Sleeper
	set     poller.Watch
	watches []*poller.Watch
	sockets map[int32]*Socket
	events  [64]unix.EpollEvent
	ready   []*Socket
}

// New returns the fastest poller that this system has.
func New() (Poller, error) {
	sleeper, err := poller.New()
	if err != nil {
		return nil, err
	}
	p := &epoller{Sleeper: sleeper, sockets: map[int32]*Socket{}}
	if p.set.FD, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		sleeper.Close()
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	p.watches = append(p.watches, &p.set)
	return p, nil
}

func (p *epoller) watch(s *Socket, interest Interest) error {
	fd, op := int32(s.fd), unix.EPOLL_CTL_MOD
	switch {
	case interest == 0:
		op = unix.EPOLL_CTL_DEL
		delete(p.sockets, fd)
	case s.interest == 0:
		op, p.sockets[fd] = unix.EPOLL_CTL_ADD, s
	}
	// The two calls use the same bits.
	event := unix.EpollEvent{Events: uint32(s.entry(interest).Events), Fd: fd}
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(p.set.FD, op, s.fd, &event))
}

func (p *epoller) Scan() []*Socket {
	clear(p.ready)
	p.ready = p.ready[:0]
	n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(p.set.FD), uintptr(unsafe.Pointer(&p.events)), uintptr(len(p.events)), 0, 0, 0)
	if errno != 0 {
		return nil
	}
	for _, event := range p.events[:n] {
		p.ready = append(p.ready, p.sockets[event.Fd])
	}
	return p.ready
}

func (p *epoller) Fired() bool { return p.set.Fired() }

func (p *epoller) Sleep(until clock.Time, listen bool) { p.Sleeper.Sleep(until, listen, p.watches) }

func (p *epoller) FastPaths() []string { return []string{"epoll"} }

func (p *epoller) Close() {
	p.Sleeper.Close()
	unix.Close(p.set.FD)
}
