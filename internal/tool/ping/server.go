package ping

import (
	"context"
	"errors"
	"fmt"

	"github.com/weft-rdma/weft/internal/base/clock"
	"github.com/weft-rdma/weft/verbs"
)

type server struct {
	endpoint
	echo *verbs.Region
}

// Serve serves the listener's next client, and returns how many rounds it
// served. A client that disconnects between rounds is no error.
func Serve(ctx context.Context, device *verbs.Device, listener *verbs.Listener, o Options) (rounds int, err error) {
	if err := o.check(); err != nil {
		return 0, err
	}
	var s server
	defer s.close()
	if err := s.accept(ctx, device, listener); err != nil {
		return 0, err
	}
	for o.wantsMore(rounds) {
		source, err := s.receive(ctx)
		if err != nil {
			return rounds, unlessDisconnected(err)
		}
		start := clock.Now()
		if err := s.pong(ctx, source, uint64(rounds+1)); err != nil {
			return rounds, fmt.Errorf("ping %d: %w", rounds+1, err)
		}
		rounds++
		o.report(rounds, int(source.Len), start)
	}
	return rounds, s.finish(ctx, uint64(rounds))
}

func unlessDisconnected(err error) error {
	if errors.Is(err, verbs.ErrDisconnected) {
		return nil
	}
	return err
}

func (s *server) accept(ctx context.Context, device *verbs.Device, listener *verbs.Listener) (err error) {
	if err := s.open(device); err != nil {
		return err
	}
	if s.echo, err = s.domain.Register(make([]byte, DefaultSize), echoAccess); err != nil {
		return err
	}
	s.own(s.echo)
	request, err := listener.Next(ctx)
	if err != nil {
		return err
	}
	conn, err := request.Accept(s.qp, connConfig)
	if err == nil {
		s.own(conn)
	}
	return err
}

// On iWARP adapters a read's data arrives as a write by the peer.
const echoAccess = verbs.RemoteWrite

// pong runs the rest of a round, whose last send gets the given ID.
func (s *server) pong(ctx context.Context, source verbs.Remote, id uint64) error {
	buffer, err := s.buffer(source.Len)
	if err != nil {
		return err
	}
	if err := s.transfer(ctx, verbs.OpRead, buffer, source, 0); err != nil {
		return err
	}
	sink, err := s.receive(ctx)
	if err != nil {
		return err
	}
	if sink.Len < source.Len {
		return fmt.Errorf("%w: it offers %d bytes for an echo of %d", ErrProtocol, sink.Len, source.Len)
	}
	return s.transfer(ctx, verbs.OpWrite, buffer, sink, id)
}

func (s *server) buffer(size uint64) ([]byte, error) {
	if size > MaxSize {
		return nil, fmt.Errorf("%w: the client's ping has %d bytes, and the limit is %d", verbs.ErrLimit, size, MaxSize)
	}
	if int(size) > len(s.echo.Bytes()) {
		if err := s.echo.Reset(make([]byte, size), echoAccess); err != nil {
			return nil, err
		}
	}
	return s.echo.Bytes()[:size], nil
}

// transfer reads or writes, and then tells the client to go on.
func (s *server) transfer(ctx context.Context, op verbs.Op, buffer []byte, remote verbs.Remote, id uint64) error {
	if err := s.qp.PostSend(verbs.SendRequest{Op: op, Buffer: buffer, Remote: remote}); err != nil {
		return err
	}
	if _, err := s.await(ctx, op, 0); err != nil {
		return err
	}
	return s.send(id, verbs.Remote{})
}

// finish waits until the last send has arrived, which the client's next ping shows too.
func (s *server) finish(ctx context.Context, id uint64) error {
	if _, err := s.await(ctx, verbs.OpSend, id); !errors.Is(err, errOutOfTurn) {
		return unlessDisconnected(err)
	}
	return nil
}
