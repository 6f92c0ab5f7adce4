package transfer

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/weft-rdma/weft/fabric"
)

const (
	// deadTime is how long the peer's device may be silent, and silentTime how long its program may.
	deadTime   = 15 * time.Second
	silentTime = 20 * time.Second
	// beatTime is how often an end says that it is there, however slow its disk.
	beatTime = 2 * time.Second
	// partingTime is how long an end that has failed tries to say why.
	partingTime = 3 * time.Second
)

// A message is one of these bytes, and a body. Kinds that are unknown are ignored.
const (
	messageAlive  = iota
	messageFilled // the next slot holds as many bytes as the body says
	messageFreed  // the oldest slot may be filled again
	messageDone   // everything is in place
	messageFailed // the body says why

	maxMessage = 4096
)

// errConfirmed ends a session whose peer sent messageDone. It is an error only before the stream's end.
var errConfirmed = violation("it confirmed a copy that was not finished")

// A PeerError is a failure that the other end reported.
type PeerError struct {
	Peer   string // "sender" or "receiver"
	Reason string // safe to print
}

func (e *PeerError) Error() string { return fmt.Sprintf("the %s failed: %s", e.Peer, e.Reason) }

// A session carries the messages of one connection. Its goroutine drives the
// network and watches the peer, while the caller's waits for the disk.
type session struct {
	endpoint *fabric.Endpoint
	peer     string
	ctx      context.Context // its cause says why the session is over
	end      context.CancelCauseFunc
	stopped  chan struct{}

	// turns has an item for each slot that the peer has handed over: the bytes
	// in it, at the receiver. written has one for each write that has completed.
	turns   chan int
	written chan struct{}
}

func startSession(ctx context.Context, endpoint *fabric.Endpoint, peer string, slots int) *session {
	s := &session{
		endpoint: endpoint, peer: peer, stopped: make(chan struct{}),
		turns: make(chan int, slots), written: make(chan struct{}, slots),
	}
	s.ctx, s.end = context.WithCancelCause(ctx)
	go func() {
		defer close(s.stopped)
		s.end(s.run())
	}()
	return s
}

func (s *session) run() error {
	inbox := fabric.Operation{Op: fabric.OpRecv, Buffer: make([]byte, maxMessage)}
	if err := s.endpoint.Post(inbox); err != nil {
		return s.lost(err)
	}
	for quiet := time.Duration(0); quiet < silentTime; quiet += beatTime {
		heard, err := s.listen(inbox)
		if err != nil {
			return err
		}
		if heard {
			quiet = -beatTime
		}
		s.send(messageAlive)
	}
	return fmt.Errorf("%w: nothing came from the %s for %v", ErrSilent, s.peer, silentTime)
}

// listen handles completions for one beat, and reports whether a message was among them.
func (s *session) listen(inbox fabric.Operation) (heard bool, err error) {
	beat, cancel := context.WithTimeout(s.ctx, beatTime)
	defer cancel()
	for beat.Err() == nil {
		c, err := s.endpoint.Queue().Wait(beat)
		// A send or write that fails is passed over: the receive fails too, but
		// only after the peer's last message, which may give the reason.
		switch {
		case err != nil && beat.Err() == nil:
			return heard, s.lost(err)
		case err != nil:
		case c.Op == fabric.OpWrite && c.Err == nil:
			s.written <- struct{}{}
		case c.Op == fabric.OpRecv && c.Err != nil:
			return heard, s.lost(c.Err)
		case c.Op == fabric.OpRecv:
			heard = true
			if err := s.handle(inbox.Buffer[:c.Len]); err != nil {
				return heard, err
			}
			if err := s.endpoint.Post(inbox); err != nil {
				return heard, s.lost(err)
			}
		}
	}
	return heard, context.Cause(s.ctx)
}

func (s *session) handle(message []byte) error {
	if len(message) == 0 {
		return violation("it sent an empty message")
	}
	switch kind, body := message[0], message[1:]; kind {
	case messageFilled:
		if len(body) < 4 {
			return violation("it filled a slot, and did not say how far")
		}
		return s.takeTurn(int(binary.BigEndian.Uint32(body)))
	case messageFreed:
		return s.takeTurn(0)
	case messageDone:
		return errConfirmed
	case messageFailed:
		return &PeerError{s.peer, Printable(string(body))}
	}
	return nil
}

func (s *session) takeTurn(size int) error {
	select {
	case s.turns <- size:
		return nil
	default:
		return violation("it handed over more slots than the ring has")
	}
}

func (s *session) lost(err error) error {
	if errors.Is(err, io.EOF) {
		return fmt.Errorf("the %s left before the end: %w", s.peer, fabric.ErrDisconnected)
	}
	return fmt.Errorf("lost the %s: %w", s.peer, err)
}

// post starts an operation. The session's goroutine reports a connection that has ended.
func (s *session) post(op fabric.Operation) {
	if err := s.endpoint.Post(op); errors.Is(err, fabric.ErrQueueFull) {
		s.end(violation("it takes no messages"))
	} else if errors.Is(err, fabric.ErrInvalid) || errors.Is(err, fabric.ErrLimit) {
		s.end(err)
	}
}

func (s *session) send(message ...byte) { s.post(fabric.Operation{Op: fabric.OpSend, Buffer: message}) }

// await takes an item from one of the session's channels, unless the session is over.
func await[T any](s *session, from <-chan T) (item T, err error) {
	select {
	case item = <-from:
	case <-s.ctx.Done():
	}
	return item, context.Cause(s.ctx)
}

// part sends a last message, and waits a while for it to arrive.
func (s *session) part(message []byte, patience time.Duration) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(s.ctx), patience)
	defer cancel()
	_ = s.endpoint.Send(ctx, message) // the peer may close as soon as it has it
}

// close tells the peer of a failure that is not its own, and stops the session.
func (s *session) close(failure error) {
	if _, theirs := errors.AsType[*PeerError](failure); failure != nil && !theirs {
		reason := failure.Error()
		if excess := len(reason) - (maxMessage - 4); excess > 0 {
			reason = "..." + reason[excess:] // the cause is at the end
		}
		s.part(append([]byte{messageFailed}, reason...), partingTime)
	}
	s.end(fabric.ErrClosed)
	<-s.stopped
}
