package reliable

import (
	"container/list"
	"context"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/weft-rdma/weft/internal/device/soft"
	"github.com/weft-rdma/weft/internal/driver"
	"github.com/weft-rdma/weft/internal/worker"
)

const (
	// A client has greetTime to make its request. While maxGreeting have not, a
	// newcomer takes the place of the oldest that has had fairTime.
	greetTime   = 5 * time.Second
	maxGreeting = 512
	fairTime    = time.Second
)

// A Greeter reads the request on a new socket, without the lock. It returns no
// Offer if there is nothing for the program, and then owns the socket unless it
// also returns an error.
type Greeter func(socket net.Conn) (Offer, error)

type listener struct {
	device  *Device
	sockets net.Listener
	addr    netip.AddrPort
	greet   Greeter
	ctx     context.Context
	cancel  context.CancelFunc
	backlog chan *request
	room    chan struct{} // a token for each socket in the listener's hands
	tasks   sync.WaitGroup

	mu       sync.Mutex
	greeting list.List // of newcomer, oldest first
}

type newcomer struct {
	socket net.Conn
	came   time.Time
}

// Serve takes over sockets, and offers the program the requests that greet finds.
func (d *Device) Serve(sockets net.Listener, addr netip.AddrPort, backlog int, greet Greeter) (driver.Listener, error) {
	d.Lock()
	defer d.Unlock()
	return d.ServeLocked(sockets, addr, backlog, greet)
}

// ServeLocked is Serve with the lock held.
func (d *Device) ServeLocked(sockets net.Listener, addr netip.AddrPort, backlog int, greet Greeter) (driver.Listener, error) {
	if d.Closed {
		sockets.Close()
		return nil, soft.ErrDeviceClosed
	}
	l := &listener{
		device: d, sockets: sockets, addr: addr, greet: greet,
		backlog: make(chan *request, backlog), room: make(chan struct{}, backlog+maxGreeting+1),
	}
	l.ctx, l.cancel = context.WithCancel(d.ctx)
	l.tasks.Go(l.accept)
	d.Go(func(context.Context) {
		<-l.ctx.Done()
		l.Close()
	})
	return l, nil
}

func (l *listener) accept() {
	for {
		select {
		case l.room <- struct{}{}: // without room, dialers wait in the system's backlog
		case <-l.ctx.Done():
			return
		}
		socket, err := l.sockets.Accept()
		if err != nil { // closed, or out of files for now
			<-l.room
			l.makeWay(0)
			l.pause(10 * time.Millisecond)
			if l.ctx.Err() != nil {
				return
			}
			continue
		}
		for !l.makeWay(maxGreeting) && l.ctx.Err() == nil {
			l.pause(10 * time.Millisecond)
		}
		l.mu.Lock()
		place := l.greeting.PushBack(newcomer{socket, time.Now()})
		l.mu.Unlock()
		l.tasks.Go(func() { l.receive(socket, place) })
	}
}

func (l *listener) pause(d time.Duration) {
	select {
	case <-time.After(d):
	case <-l.ctx.Done():
	}
}

// makeWay reports whether fewer than limit clients are yet to make their
// requests, after dropping the oldest if it must and may.
func (l *listener) makeWay(limit int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if oldest := l.greeting.Front(); oldest != nil && l.greeting.Len() >= limit && time.Since(oldest.Value.(newcomer).came) >= fairTime {
		_ = l.greeting.Remove(oldest).(newcomer).socket.SetReadDeadline(time.Unix(1, 0))
	}
	return l.greeting.Len() < limit
}

func (l *listener) receive(socket net.Conn, place *list.Element) {
	ctx, cancel := context.WithTimeout(l.ctx, greetTime)
	defer cancel()
	stop := context.AfterFunc(ctx, func() { _ = socket.SetReadDeadline(time.Unix(1, 0)) })
	offer, err := l.greet(socket)
	stop()
	l.mu.Lock()
	l.greeting.Remove(place)
	l.mu.Unlock()
	if err != nil {
		socket.Close()
		l.device.Lock()
		l.device.Count.DropHandshake++
		l.device.Unlock()
	}
	if offer != nil {
		r := l.device.newRequest(offer)
		select {
		case l.backlog <- r:
			return
		case <-l.ctx.Done():
			r.discard()
		}
	}
	<-l.room
}

func (l *listener) Addr() netip.AddrPort { return l.addr }

func (l *listener) Next(ctx context.Context) (driver.Request, error) {
	for l.ctx.Err() == nil {
		select {
		case r := <-l.backlog:
			if <-l.room; r.ctx.Err() == nil {
				return r, nil
			}
		case <-ctx.Done():
			return nil, worker.Cancelled(ctx)
		case <-l.ctx.Done():
		}
	}
	return nil, soft.ErrListenerClosed
}

func (l *listener) Close() error {
	l.sockets.Close() // first, so that a dialer who is dropped and tries again finds no listener
	l.cancel()
	l.tasks.Wait()
	for {
		select {
		case r := <-l.backlog:
			r.discard()
		default:
			return nil
		}
	}
}
