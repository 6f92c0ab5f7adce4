package share

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft-rdma/weft/internal/base/clock"
	"github.com/weft-rdma/weft/internal/driver"
	"github.com/weft-rdma/weft/internal/host/address"
	"github.com/weft-rdma/weft/internal/link/udp"
	"github.com/weft-rdma/weft/internal/wire/ib"
)

// A seat is this process's part in the sharing of one address: first as a
// member, perhaps, and then as the holder for good.
type seat struct {
	addr     netip.Addr
	sockets  udp.Link
	holder   atomic.Pointer[holder]
	ctx      context.Context // ends when the process leaves
	cancel   context.CancelFunc
	watchers sync.WaitGroup

	mu         sync.Mutex // held through each exchange with the holder
	bound      bool       // this process has UDP port 4791
	membership *membership
	own        map[uint64]ownClaim
}

type ownClaim struct {
	port   uint16
	lost   func()
	putOut func() // its beacon
}

func takeSeat(sockets udp.Link, addr netip.Addr) (*seat, error) {
	s := &seat{addr: addr, sockets: sockets, own: map[uint64]ownClaim{}}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.mu.Lock()
	err := s.join()
	s.mu.Unlock()
	if err != nil {
		s.leave()
		return nil, err
	}
	return s, nil
}

// join makes the process the holder or a member, unless it is one.
func (s *seat) join() error {
	if s.holder.Load() != nil || s.membership != nil {
		return nil
	}
	return persist(func() error {
		if s.ctx.Err() != nil {
			return driver.ErrClosed
		}
		err := s.hold()
		if inUse(err) && !s.bound {
			return s.enrol()
		}
		return err
	})
}

// persist repeats an attempt while it may be failing only because the port is changing hands:
// between one holder and the next, or for a [Check], either port may be taken without the other.
func persist(attempt func() error) error {
	deadline := time.Now().Add(joinTime)
	for pause := 100 * time.Microsecond; ; pause = min(2*pause, 20*time.Millisecond) {
		err := attempt()
		if !errors.Is(err, errNoHolder) && !inUse(err) || time.Now().After(deadline) {
			return err
		}
		time.Sleep(pause)
	}
}

func (s *seat) hold() error {
	port := netip.AddrPortFrom(s.addr, ib.Port)
	if !s.bound {
		if err := s.sockets.Bind(port); err != nil {
			return err
		}
		s.bound = true
	}
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(port))
	if err != nil {
		return fmt.Errorf("TCP %v, by which processes share RoCE: %w", port, address.Cause(err))
	}
	h := &holder{listener: listener, claims: map[uint64]claim{}, members: map[*member]struct{}{}}
	// Even a process that has just started may have won the port from members that are about to join.
	h.settledAt = clock.Now().Add(settleTime)
	for key, own := range s.own {
		h.claims[key] = claim{port: own.port}
	}
	s.holder.Store(h)
	h.accepting.Go(h.accept)
	return nil
}

// enrol becomes a member, and claims again what the process had.
func (s *seat) enrol() error {
	conn, err := greet(s.ctx, s.addr)
	if err != nil {
		return err
	}
	m := &membership{conn, make(chan byte, 1)}
	s.watchers.Go(func() { s.watch(m) })
	for key, own := range s.own {
		status, err := m.ask(request{verbClaim, own.port, key}, answerTime)
		if err != nil {
			return err
		}
		if status != statusOK && own.lost != nil {
			own.putOut()
			delete(s.own, key)
			go own.lost()
		}
	}
	s.membership = m
	return nil
}

// watch finds a new seat when a membership ends.
func (s *seat) watch(m *membership) {
	defer m.conn.Close() // last, because a holder that leaves waits for it
	defer context.AfterFunc(s.ctx, func() { m.conn.Close() })()
	m.listen()
	for {
		s.mu.Lock()
		if s.membership == m {
			s.membership = nil
		}
		err := s.join()
		s.mu.Unlock()
		if err == nil {
			return
		}
		select {
		case <-s.ctx.Done():
			return
		case <-time.After(joinTime):
		}
	}
}

// ask puts a request to whoever is the holder.
func (s *seat) ask(r request, patience time.Duration) (status byte, err error) {
	for {
		if err := s.join(); err != nil {
			return 0, err
		}
		if h := s.holder.Load(); h != nil {
			return h.apply(nil, r), nil
		}
		if status, err = s.membership.ask(r, patience); err != nil {
			s.membership = nil
		}
		if !errors.Is(err, errNoHolder) {
			return status, err
		}
	}
}

func (s *seat) claim(key uint64, port uint16, lost func()) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	putOut, taken := lightBeacon(s.addr, key)
	if taken && !isBlockKey(key) {
		return ErrTaken
	}
	if err := s.register(key, port); err != nil {
		putOut()
		return err
	}
	s.own[key] = ownClaim{port, lost, putOut}
	return nil
}

func (s *seat) register(key uint64, port uint16) error {
	switch status, err := s.ask(request{verbClaim, port, key}, answerTime); {
	case err != nil:
		return err
	case status == statusTaken:
		return ErrTaken
	case status != statusOK:
		return fmt.Errorf("%w: the address has %d listeners", driver.ErrLimit, maxClaims)
	}
	return nil
}

func (s *seat) release(key uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	own, ok := s.own[key]
	if !ok {
		return
	}
	own.putOut()
	delete(s.own, key)
	if s.membership != nil || s.holder.Load() != nil {
		// A failure ends the membership, and with it the claim.
		_, _ = s.ask(request{verb: verbRelease, key: key}, settleTime)
	}
}

// leave ends all use of the sockets by the seat.
func (s *seat) leave() {
	s.cancel()
	s.mu.Lock() // waits for a join, which starts no watcher from now on
	h := s.holder.Load()
	for key, own := range s.own {
		own.putOut()
		delete(s.own, key)
	}
	s.mu.Unlock()
	s.watchers.Wait()
	if h != nil {
		h.stopAccepting()
	}
}

// handOver follows leave, once the sockets are closed.
func (s *seat) handOver() {
	if h := s.holder.Load(); h != nil {
		h.dismiss()
	}
}
