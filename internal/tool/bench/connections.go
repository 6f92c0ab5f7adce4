package bench

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"

	"github.com/weft-rdma/weft/fabric"
	"github.com/weft-rdma/weft/internal/host/address"
)

// A case with several connections has those after the first on a port that the
// server picks. The connection data of each is its number, in decimal.

// carrier returns the endpoint of message n.
func (s *side) carrier(n int) *fabric.Endpoint {
	if s.turns == nil {
		return s.traffic
	}
	return s.turns[n%len(s.turns)]
}

func (s *side) makeTurns() {
	s.turns = make([]*fabric.Endpoint, s.Connections)
	s.turns[0] = s.endpoint
}

// closeTurns closes them all at once, since each waits for its peer.
func (s *side) closeTurns() {
	var closing sync.WaitGroup
	for _, endpoint := range s.turns {
		if endpoint != nil && endpoint != s.endpoint {
			closing.Go(func() { endpoint.Close() })
		}
	}
	closing.Wait()
}

func (c *client) dialTurns(port uint16) (err error) {
	if c.Connections == 1 {
		return nil
	}
	c.makeTurns()
	url := withPort(c.endpoint.RemoteURL(), port)
	for n := 1; n < len(c.turns); n++ {
		c.turns[n], err = c.endpoint.Domain().Dial(c.ctx, url, fabric.Config{Queue: c.queue, Data: []byte(strconv.Itoa(n))})
		if err != nil {
			return fmt.Errorf("connection %d of %d: %w", n+1, len(c.turns), err)
		}
	}
	return nil
}

// answer sends the server's opening note, and accepts the connections that follow it.
func (s *server) answer(opening note) error {
	if s.Connections == 1 {
		return s.tell(opening)
	}
	listener, err := s.endpoint.Domain().Listen(withPort(s.endpoint.LocalURL(), 0), fabric.Config{Queue: s.queue})
	if err != nil {
		return errors.Join(err, s.tell(note{Error: err.Error()}))
	}
	defer listener.Close()
	u, err := address.Parse(listener.URL())
	if opening.Port = u.Port; err == nil {
		err = s.tell(opening)
	}
	s.makeTurns()
	for i := 1; i < len(s.turns) && err == nil; i++ {
		err = s.acceptTurn(listener)
	}
	return err
}

func (s *server) acceptTurn(listener *fabric.Listener) error {
	ctx, cancel := context.WithTimeout(s.ctx, noteTime)
	defer cancel()
	endpoint, err := listener.Accept(ctx)
	if err != nil {
		return fmt.Errorf("not all of its %d connections came: %w", len(s.turns), err)
	}
	n, err := strconv.Atoi(string(endpoint.PeerData()))
	if err != nil || n < 0 || n >= len(s.turns) || s.turns[n] != nil {
		endpoint.Close()
		return fmt.Errorf("%s is not one of its connections", endpoint.RemoteURL())
	}
	s.turns[n] = endpoint
	return nil
}
