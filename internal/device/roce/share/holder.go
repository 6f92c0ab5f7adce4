package share

import (
	"errors"
	"maps"
	"net"
	"sync"
	"time"

	"github.com/weft-rdma/weft/internal/base/clock"
	"github.com/weft-rdma/weft/internal/wire/ib"
)

// A holder keeps the claims of one address, and serves its members.
type holder struct {
	listener  *net.TCPListener
	settledAt clock.Time
	accepting sync.WaitGroup
	serving   sync.WaitGroup

	mu      sync.Mutex
	claims  map[uint64]claim
	members map[*member]struct{}
	leaving bool
}

type claim struct {
	by   *member // nil for the holder's own
	port uint16
}

// A member is the holder's view of another process.
type member struct {
	conn *net.TCPConn
	home uint16 // the port of its first claim
}

func (h *holder) accept() {
	for {
		conn, err := h.listener.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // out of files, for now
			time.Sleep(10 * time.Millisecond)
			continue
		}
		// TCP's handshake proves that the other end is on this very address.
		local := conn.RemoteAddr().(*net.TCPAddr).IP.Equal(conn.LocalAddr().(*net.TCPAddr).IP)
		m := &member{conn: conn}
		h.mu.Lock()
		if local && len(h.members) < maxMembers {
			_ = conn.SetDeadline(time.Now().Add(answerTime))
			h.members[m] = struct{}{}
			h.serving.Go(func() { h.serve(m) })
		} else {
			conn.Close()
		}
		h.mu.Unlock()
	}
}

func (h *holder) serve(m *member) {
	defer h.drop(m)
	if theirs := readGreeting(m.conn); theirs != greeting {
		if theirs != "" {
			_, _ = m.conn.Write(append([]byte(greeting), statusVersion))
		}
		return
	}
	if err := checkUser(m.conn); err != nil {
		if errors.Is(err, errOtherUser) {
			_, _ = m.conn.Write(append([]byte(greeting), statusOtherUser))
		}
		return
	}
	h.mu.Lock()
	if !h.leaving {
		_ = m.conn.SetDeadline(time.Time{})
	}
	h.mu.Unlock()
	for answer := append([]byte(greeting), statusOK); ; {
		if _, err := m.conn.Write(answer); err != nil {
			return
		}
		r, err := readRequest(m.conn)
		if err != nil {
			return
		}
		answer = []byte{h.apply(m, r)}
	}
}

// apply carries out a request of m, which is nil for the holder itself.
func (h *holder) apply(m *member, r request) (status byte) {
	h.mu.Lock()
	defer h.mu.Unlock()
	current, taken := h.claims[r.key]
	switch {
	case r.verb == verbRelease:
		if current.by == m {
			delete(h.claims, r.key)
		}
	case r.verb != verbClaim || len(h.claims) >= maxClaims || !ib.IsDirectPort(r.port):
		return statusFull
	case taken && !isBlockKey(r.key): // whoever has bound a block's port has the block
		return statusTaken
	default:
		h.claims[r.key] = claim{m, r.port}
		if m != nil && m.home == 0 {
			m.home = r.port
		}
	}
	return statusOK
}

func (h *holder) drop(m *member) {
	m.conn.Close()
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.members, m)
	maps.DeleteFunc(h.claims, func(_ uint64, c claim) bool { return c.by == m })
}

// stopAccepting closes the TCP port, so that a successor can have it.
func (h *holder) stopAccepting() {
	h.listener.Close()
	h.accepting.Wait()
}

// dismiss tells the members to choose another holder, and waits until they
// have: each closes its connection once it has a new seat.
func (h *holder) dismiss() {
	h.mu.Lock()
	h.leaving = true
	for m := range h.members {
		_, _ = m.conn.CloseWrite(), m.conn.SetDeadline(time.Now().Add(settleTime))
	}
	h.mu.Unlock()
	h.serving.Wait()
}
