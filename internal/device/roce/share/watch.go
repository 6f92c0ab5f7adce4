package share

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/weft-rdma/weft/internal/base/clock"
)

// News is what a [Watch] has found out about a process.
type News uint8

const (
	// Running follows the start of a watch, and each question, once the process runs.
	Running News = iota + 1
	// Ended is the last news: no process has the block.
	Ended
	// Unknown says that the process cannot be watched, for now or for good.
	Unknown
)

// A Watch follows the process on this machine that has a block.
// Its methods are serialised with the port's Receive.
type Watch struct {
	tell   func(News) // nil once it is closed
	cancel context.CancelFunc
	conn   atomic.Pointer[net.Conn]
}

// watches is the state of all of a port's.
type watches struct {
	ctx     context.Context
	cancel  context.CancelFunc
	tasks   sync.WaitGroup
	pending atomic.Bool // reports has some

	mu      sync.Mutex
	reports map[*Watch]News // the latest of each
}

// Watch starts to follow a block at an address of this machine. Receive calls tell with the news.
func (p *Port) Watch(addr netip.Addr, block Block, tell func(News)) *Watch {
	ctx, cancel := context.WithCancel(p.watches.ctx)
	w := &Watch{tell: tell, cancel: cancel}
	p.watches.tasks.Go(func() { p.follow(ctx, w, netip.AddrPortFrom(addr, block.Port())) })
	return w
}

// Ask asks for news. The caller has had some since it last asked, so this never blocks.
func (w *Watch) Ask() {
	if conn := w.conn.Load(); conn != nil {
		_ = sendByte(*conn) // the end of the connection brings news too
	}
}

// Close ends the watch and its news.
func (w *Watch) Close() {
	w.tell = nil
	w.cancel()
}

func (p *Port) follow(ctx context.Context, w *Watch, port netip.AddrPort) {
	// Only a call that finds nobody proves an end, since a process may also hang up on one caller too many.
	seen := false
	for range calls(ctx) {
		switch conn, err := callPresence(ctx, presenceName(port)); {
		case err == nil:
			seen = true
			w.conn.Store(&conn)
			converse(ctx, conn, func(conn net.Conn) { p.hear(w, conn) })
		case errors.Is(err, errBusy):
			seen = true
		case !errors.Is(err, errAbsent):
			p.report(w, Unknown)
		case seen || tryPort(port) == nil:
			p.report(w, Ended)
			return
		default: // the port is that of a weft of another version
			p.report(w, Unknown)
			return
		}
	}
}

func (p *Port) hear(w *Watch, conn net.Conn) {
	for answer := make([]byte, 1); ; {
		if _, err := conn.Read(answer); err != nil {
			return
		}
		p.report(w, Running)
	}
}

func (p *Port) report(w *Watch, news News) {
	all := &p.watches
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.reports == nil {
		all.reports = map[*Watch]News{}
	}
	all.reports[w] = news
	all.pending.Store(true)
	p.Wake()
}

func (all *watches) deliver() {
	all.mu.Lock()
	reports := all.reports
	all.reports = nil
	all.pending.Store(false)
	all.mu.Unlock()
	for w, news := range reports {
		if w.tell != nil {
			w.tell(news)
		}
	}
}

func (p *Port) Deadline() clock.Time {
	if p.watches.pending.Load() {
		return 0
	}
	return p.Link.Deadline()
}
