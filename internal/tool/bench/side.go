package bench

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/weft-rdma/weft/fabric"
)

const (
	// With Verify, message n is the pattern from byte n modulo this prime.
	patternShifts = 65521
	maxNote       = 1024
	noteTime      = 25 * time.Second
)

// A side is what client and server both have.
type side struct {
	Case
	op       fabric.Op
	flags    fabric.Flags // of each send
	ctx      context.Context
	endpoint *fabric.Endpoint
	traffic  *fabric.Endpoint   // the same, or one without connections
	peer     fabric.Addr        // of that
	turns    []*fabric.Endpoint // if there are several connections, all of them
	queue    *fabric.CompletionQueue
	regions  []*fabric.Region
	pattern  []byte // what leaves
	inbox    []byte // what arrives
	slots    int    // messages that inbox holds
	remote   fabric.Remote
	batch    [2 * maxInFlight]fabric.Completion
	idle     int
	turnAt   *byte // where the turn of our latest write lies in the pattern
	turnHid  byte  // and what it replaced
}

// prepare makes the side's memory, and returns the part that the peer may reach.
func (s *side) prepare() (shared []byte, err error) {
	s.op, s.slots = operations[s.Op], 1
	if s.Mode == Latency && s.sends() && s.Size <= fabric.MaxInject {
		s.flags = fabric.Inject | fabric.Silent // as fi_pingpong does: the answer tells that it arrived
	}
	patternSize := s.Size
	if s.Verify {
		s.slots, patternSize = s.inFlight(), s.Size+patternShifts
	}
	var pattern, inbox fabric.Remote
	if s.pattern, pattern, err = s.memory(patternSize, s.Op == Read || s.Op == Tagged && s.Memory == Allocated, fabric.RemoteRead); err != nil {
		return nil, err
	}
	if s.inbox, inbox, err = s.memory(s.slots*s.Size, s.Op == Write || s.Op == Atomic, fabric.RemoteWrite|fabric.RemoteAtomic); err != nil {
		return nil, err
	}
	_, _ = rand.NewChaCha8([32]byte{}).Read(s.pattern) // it cannot fail
	clear(s.inbox)                                     // so that the pages exist
	if s.Op == Read {
		return pattern.MarshalBinary()
	}
	return inbox.MarshalBinary()
}

// memory returns size bytes. Of ordinary slices, only one that the peer reaches is registered.
func (s *side) memory(size int, reached bool, access fabric.Access) ([]byte, fabric.Remote, error) {
	if !reached {
		access = 0
	}
	var region *fabric.Region
	var err error
	switch {
	case s.Memory == Allocated:
		region, err = s.endpoint.Domain().Alloc(size, access)
	case reached:
		region, err = s.endpoint.Domain().Register(make([]byte, size), access)
	default:
		return make([]byte, size), fabric.Remote{}, nil
	}
	if err != nil {
		return nil, fabric.Remote{}, err
	}
	s.regions = append(s.regions, region)
	return region.Bytes(), region.Remote(), nil
}

func (s *side) close() {
	s.closeTurns()
	s.traffic.Close()
	s.endpoint.Close()
	for _, region := range s.regions {
		region.Close()
	}
}

func (s *side) shift(n int) int {
	if s.Verify {
		return n % patternShifts
	}
	return 0
}

// payload returns the bytes of message n.
func (s *side) payload(n int) []byte { return s.pattern[s.shift(n):][:s.Size] }

func (s *side) slotOffset(n int) int {
	if s.slots == 1 {
		return 0
	}
	return n % s.slots * s.Size
}

// slot returns where message n arrives.
func (s *side) slot(n int) []byte { return s.inbox[s.slotOffset(n):][:s.Size] }

// verify checks that got is message n, if checking was asked for.
func (s *side) verify(n int, got []byte) error {
	if len(got) != s.Size || s.Verify && !bytes.Equal(got, s.payload(n)) {
		return fmt.Errorf("message %d arrived damaged", n)
	}
	return nil
}

// poll returns the completions that there are, or the first error among them. With Wait there is at least one.
func (s *side) poll() ([]fabric.Completion, error) {
	n, err := s.queue.Poll(s.batch[:])
	if n == 0 && err == nil && s.Wait {
		if s.batch[0], err = s.queue.Wait(s.ctx); err == nil {
			n = 1
		}
	}
	for i := range n {
		if c := &s.batch[i]; c.Err != nil {
			return nil, fmt.Errorf("%v: %w", c.Op, c.Err)
		}
	}
	if s.idle++; s.idle%1024 == 0 && err == nil {
		err = s.ctx.Err()
	}
	return s.batch[:n], err
}

// A ping-pong of writes has no completions at the target, which watches the last
// byte of its memory, as perftest does. That byte is the turn, and never 0.
func turn(n int) byte { return byte(n%255) + 1 }

// writeTurn writes message n to the peer, with the turn in its last byte.
func (s *side) writeTurn(n int) error {
	payload := s.payload(n)
	s.turnAt, s.turnHid = &payload[s.Size-1], payload[s.Size-1]
	*s.turnAt = turn(n)
	return s.endpoint.Post(fabric.Operation{Op: fabric.OpWrite, Buffer: payload, Remote: s.remote})
}

// sawTurn reports whether write n has arrived.
//
//go:norace
func (s *side) sawTurn(n int) bool { return s.inbox[s.Size-1] == turn(n) }

// verifyTurn checks write n, once it has arrived and ours before it is done.
func (s *side) verifyTurn(n int) error {
	if s.turnAt != nil {
		*s.turnAt = s.turnHid
	}
	if !s.Verify {
		return nil
	}
	s.endpoint.Domain().Device().Counters() // waits for a device that is still copying
	if !bytes.Equal(s.inbox[:s.Size-1], s.payload(n)[:s.Size-1]) {
		return fmt.Errorf("message %d arrived damaged", n)
	}
	return nil
}

func (s *side) tell(n note) error {
	ctx, cancel := context.WithTimeout(s.ctx, noteTime)
	defer cancel()
	text, err := json.Marshal(n)
	if err != nil {
		return err
	}
	return s.endpoint.Send(ctx, text)
}

func (s *side) hear() (note, error) {
	ctx, cancel := context.WithTimeout(s.ctx, noteTime)
	defer cancel()
	text := make([]byte, maxNote)
	n, err := s.endpoint.Recv(ctx, text)
	if err != nil {
		return note{}, fmt.Errorf("wait for the peer: %w", err)
	}
	var heard note
	if err := json.Unmarshal(text[:n], &heard); err != nil {
		return note{}, errors.New("the peer does not speak the protocol of weft bench")
	}
	if heard.Error != "" {
		return note{}, fmt.Errorf("the peer says: %q", heard.Error)
	}
	return heard, nil
}
