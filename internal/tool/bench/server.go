package bench

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/weft-rdma/weft/fabric"
	"github.com/weft-rdma/weft/verbs"
)

// Listen listens for clients of Run.
func Listen(domain *fabric.Domain, url string) (*fabric.Listener, error) {
	return domain.Listen(url, fabric.Config{Data: []byte(greeting)})
}

// Serve serves one client at a time until ctx ends, and reports those that fail.
// Each stream opens a device with the given options.
func Serve(ctx context.Context, listener *fabric.Listener, streams verbs.Config, report func(error)) error {
	for {
		endpoint, err := listener.Accept(ctx)
		if ctx.Err() != nil {
			return nil //nolint:nilerr // Being told to stop is how a server ends well.
		}
		if err != nil {
			return err
		}
		s := &server{side: side{ctx: ctx, endpoint: endpoint, traffic: endpoint, queue: endpoint.Queue()}}
		if err := s.serve(streams); err != nil && ctx.Err() == nil {
			report(fmt.Errorf("client %s: %w", endpoint.RemoteURL(), err))
		}
		s.close()
	}
}

type server struct {
	side
	received int
	noticed  [1]byte
	writing  bool // our answer in a ping-pong of writes is under way
}

func (s *server) serve(streams verbs.Config) error {
	if err := checkGreeting(s.endpoint.PeerData()); err != nil {
		return fmt.Errorf("it %w", err)
	}
	answer, err := s.begin()
	if err != nil {
		return errors.Join(err, s.tell(note{Error: err.Error()}))
	}
	if s.Op == Stream {
		return s.serveStream(streams)
	}
	if err := s.answer(answer); err != nil {
		return err
	}
	run := s.run
	switch {
	case s.Op == Datagram:
		run = s.runDatagrams
	case s.blocks():
		run = s.answerCalls
	}
	if err := run(); err != nil {
		return err
	}
	if s.Op == Atomic {
		s.received = int(binary.NativeEndian.Uint64(s.inbox))
	}
	return s.tell(note{Received: s.received})
}

func (s *server) begin() (answer note, err error) {
	opening, err := s.hear()
	if err != nil {
		return answer, err
	}
	s.Case = opening.Case
	if err := s.Check(); err != nil || s.Op == Stream {
		return answer, err
	}
	if err := s.remote.UnmarshalBinary(opening.Region); err != nil {
		return answer, err
	}
	if answer.Region, err = s.prepare(); err == nil {
		answer.Port, err = s.openTraffic()
	}
	return answer, err
}

// run serves the traffic, up to the empty message that ends it.
func (s *server) run() error {
	window := s.inFlight()
	for n := range window {
		if err := s.postRecv(n); err != nil {
			return err
		}
	}
	if s.traffic != s.endpoint { // which would not tell that the client has gone
		if err := s.endpoint.Post(fabric.Operation{Op: fabric.OpRecv}); err != nil {
			return err
		}
	}
	// The end may overtake messages on other connections. Its number says how many there are.
	for total := math.MaxInt; s.received < total; {
		completions, err := s.poll()
		for i := 0; i < len(completions) && err == nil; i++ {
			switch done, n := &completions[i], int(completions[i].ID); {
			case !isReceive(done):
				s.writing = false
			case done.Len == 0:
				total = n
			default:
				s.peer = done.Peer
				if err = s.take(n, done.Len); err == nil {
					err = s.postRecv(n + window)
				}
			}
		}
		if err == nil && s.op == fabric.OpWrite && s.Mode == Latency && !s.writing && s.sawTurn(s.received) {
			err = cmp.Or(s.verifyTurn(s.received), s.writeTurn(s.received))
			s.received, s.writing = s.received+1, true
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *server) postRecv(n int) error {
	buffer := s.noticed[:]
	if s.sends() {
		buffer = s.slot(n)
	}
	return s.receive(n, buffer)
}

// take checks and answers message n: the one received, or the write that it tells of.
func (s *server) take(n, length int) error {
	s.received++
	got, answer := s.slot(n), []byte(nil)
	if s.sends() {
		got, answer = got[:length], s.payload(n)
	}
	if err := s.verify(n, got); err != nil || !s.answers() {
		return err
	}
	return s.send(n, answer)
}
