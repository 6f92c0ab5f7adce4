package stream_test

import (
	"errors"
	"io"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/weft-rdma/weft/internal/base/clock"
	"github.com/weft-rdma/weft/internal/link/stream"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// eachPoller calls body with an adopted socket and its far end.
func eachPoller(t *testing.T, body func(t *testing.T, p stream.Poller, s *stream.Socket, far net.Conn)) {
	for name, open := range map[string]func() (stream.Poller, error){"native": stream.New, "portable": stream.NewPortable} {
		t.Run(name, func(t *testing.T) {
			p, err := open()
			must(t, err)
			defer p.Close()
			l, err := net.Listen("tcp", "127.0.0.1:0")
			must(t, err)
			defer l.Close()
			far, err := net.Dial("tcp", l.Addr().String())
			must(t, err)
			defer far.Close()
			near, err := l.Accept()
			must(t, err)
			s, err := stream.Adopt(p, near, nil)
			must(t, err)
			defer s.Close()
			body(t, p, s, far)
		})
	}
}

func await(t *testing.T, p stream.Poller, s *stream.Socket) {
	t.Helper()
	for until := clock.Now().Add(20 * time.Second); !slices.Contains(p.Scan(), s); {
		if p.Sleep(until, true); clock.Now() >= until {
			t.Fatal("the socket never ended the sleep")
		}
	}
}

func TestASocketIsReadyForBytesAndForItsEnd(t *testing.T) {
	eachPoller(t, func(t *testing.T, p stream.Poller, s *stream.Socket, far net.Conn) {
		buffers := [][]byte{make([]byte, 2), make([]byte, 3)}
		if n, err := s.Read(buffers); n != 0 || err != nil || len(p.Scan()) > 0 {
			t.Fatalf("an empty socket is ready, or gave %d, %v", n, err)
		}
		go func() { _, _ = io.WriteString(far, "hello") }() // a failure shows below
		await(t, p, s)
		if n, err := s.Read(buffers); err != nil || string(slices.Concat(buffers...)[:n]) != "hello" {
			t.Fatalf("read %d bytes into %q, %v", n, buffers, err)
		}
		far.Close()
		await(t, p, s)
		if _, err := s.Read(buffers); !errors.Is(err, io.EOF) {
			t.Errorf("the end is %v", err)
		}
		if must(t, s.Watch(0)); len(p.Scan()) > 0 {
			t.Error("a socket that is not watched is ready")
		}
	})
}

func TestAFullSocketTakesNothingUntilItIsWritable(t *testing.T) {
	eachPoller(t, func(t *testing.T, p stream.Poller, s *stream.Socket, far net.Conn) {
		buffers, total := [][]byte{make([]byte, 100), make([]byte, 64<<10)}, 0
		for n := 1; n > 0; total += n {
			var err error
			n, err = s.Write(buffers)
			must(t, err)
		}
		must(t, s.Watch(stream.Writable))
		copied := make(chan int64, 1)
		go func() {
			n, _ := io.Copy(io.Discard, far)
			copied <- n
		}()
		await(t, p, s)
		s.Finish()
		if got := <-copied; got != int64(total) {
			t.Errorf("%d bytes arrived of %d", got, total)
		}
	})
}

func TestWakeEndsThisSleepOrTheNext(t *testing.T) {
	eachPoller(t, func(t *testing.T, p stream.Poller, _ *stream.Socket, _ net.Conn) {
		until := clock.Now().Add(20 * time.Second)
		for i := 0; i < 200 && clock.Now() < until; i++ {
			woke := make(chan struct{})
			go func() {
				p.Wake()
				close(woke)
			}()
			if i%2 == 0 {
				<-woke
			}
			p.Sleep(until, i%4 < 2)
			<-woke
		}
		if clock.Now() >= until {
			t.Error("a wake was lost")
		}
	})
}
