package lab_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/weft-rdma/weft/sdp"
)

// A stream is one direction of an SDP connection.
type stream struct {
	*conversation
	data          []byte
	written, read int
	ended         bool // the reader saw io.EOF
}

func converseBySDP(c *conversation) error {
	conns, err := connectSDP(c)
	if err != nil {
		return err
	}
	var running sync.WaitGroup
	var streams [2]*stream
	for i, conn := range conns {
		defer conn.Close()
		s := &stream{conversation: c, data: c.content(c.IntN(pick(c.dice, 100, 10_000, 5000*c.length)))}
		streams[i] = s
		writer, reader := c.fork(), c.fork()
		running.Go(func() { s.write(writer, conn.(*sdp.Conn)) })
		running.Go(func() { s.readAll(reader, conns[1-i]) })
	}
	running.Wait()
	for _, s := range streams {
		if c.count(&c.total.StreamBytes, s.read); s.ended && s.read != s.written {
			c.Errorf("sdp: the stream ended after %d bytes, but %d were written", s.read, s.written)
		}
	}
	return nil
}

func connectSDP(c *conversation) (conns [2]net.Conn, err error) {
	var configs [2]sdp.Config
	for i, n := range c.nodes {
		configs[i] = sdp.Config{Device: n.Device(), BufferSize: pick(c.dice, 0, 256), ZeroCopySize: pick(c.dice, 0, 4096, 4096, -1)}
	}
	listener, err := (&sdp.ListenConfig{Config: configs[1]}).Listen(c.url)
	if err != nil {
		return conns, err
	}
	defer listener.Close()
	if conns[0], err = (&sdp.Dialer{Config: configs[0]}).Dial(c.ctx, c.url); err != nil {
		return conns, err
	}
	defer time.AfterFunc(30*time.Second, func() { listener.Close() }).Stop()
	if conns[1], err = listener.Accept(); err != nil {
		conns[0].Close()
	}
	return conns, err
}

// call makes one read or write, at times with a deadline. Its error is nil if the stream goes on.
func (s *stream) call(d dice, setDeadline func(time.Time) error, move func([]byte) (int, error), b []byte) (int, error) {
	time.Sleep(s.think(d))
	deadline := sometimes(d, 4, time.Now().Add(d.upTo(4*s.pace)))
	if err := setDeadline(deadline); err != nil {
		return 0, err
	}
	n, err := move(b)
	if !deadline.IsZero() && time.Since(deadline) > 0 {
		s.Errorf("sdp: a call returned %v after its deadline", time.Since(deadline))
	}
	if !deadline.IsZero() && errors.Is(err, os.ErrDeadlineExceeded) {
		return n, nil
	}
	return n, err
}

func (s *stream) write(d dice, conn *sdp.Conn) {
	for s.written < len(s.data) {
		b := s.newBuffer("sdp write", min(3*d.size(), len(s.data)-s.written))
		copy(b.bytes, s.data[s.written:])
		n, err := s.call(d, conn.SetWriteDeadline, conn.Write, b.bytes)
		b.takeBack()
		if s.written += n; s.failed(err) {
			return
		}
	}
	s.failed(conn.CloseWrite())
}

func (s *stream) readAll(d dice, conn net.Conn) {
	for {
		b := s.newBuffer("sdp read", 1+2*d.size())
		n, err := s.call(d, conn.SetReadDeadline, conn.Read, b.bytes)
		if s.read+n > len(s.data) || string(b.bytes[:n]) != string(s.data[s.read:][:n]) {
			s.Errorf("sdp: the %d bytes from %d of %d are wrong", n, s.read, len(s.data))
			conn.Close()
			return
		}
		b.takeBack()
		s.read += n
		if s.ended = errors.Is(err, io.EOF); s.ended {
			return
		} else if err != nil {
			s.failed(fmt.Errorf("after %d bytes: %w", s.read, err))
			return
		}
	}
}
