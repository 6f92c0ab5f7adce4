package reliable_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/weft-rdma/weft/verbs"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A door is a listener, as strangers see it.
type door struct {
	*verbs.Listener
	t      *testing.T
	ctx    context.Context
	kind   string
	device *verbs.Device
}

func newDoor(t *testing.T, kind string) *door {
	device, err := verbs.Open(kind+"://127.0.0.1", verbs.Config{})
	must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(func() {
		cancel()
		must(t, device.Close())
	})
	l, err := device.Listen(kind+"://127.0.0.1:0", verbs.ListenConfig{})
	must(t, err)
	return &door{l, t, ctx, kind, device}
}

func (d *door) knock() net.Conn {
	network, addr := "tcp", strings.TrimPrefix(d.URL(), d.kind+"://")
	if d.kind == "shm" && runtime.GOOS == "linux" {
		network, addr = "unix", fmt.Sprintf("@weft/%d/c%s", os.Geteuid(), strings.TrimPrefix(addr, "127.0.0.1:"))
	}
	socket, err := net.Dial(network, addr)
	must(d.t, err)
	d.t.Cleanup(func() { socket.Close() })
	deadline, _ := d.ctx.Deadline()
	must(d.t, socket.SetDeadline(deadline))
	return socket
}

// admit has a real client connect.
func (d *door) admit() {
	domain, err1 := d.device.NewDomain()
	queue, err2 := d.device.NewCompletionQueue(verbs.CompletionQueueConfig{})
	must(d.t, errors.Join(err1, err2))
	client, err1 := domain.NewQueuePair(verbs.QueuePairConfig{SendQueue: queue})
	server, err2 := domain.NewQueuePair(verbs.QueuePairConfig{SendQueue: queue})
	must(d.t, errors.Join(err1, err2))
	conn, err := client.Connect(d.ctx, d.URL(), verbs.ConnConfig{Data: []byte("real")})
	must(d.t, err)
	request, err := d.Next(d.ctx)
	if must(d.t, err); string(request.Offer().Data) != "real" {
		d.t.Fatalf("a stranger got in, with %q", request.Offer().Data)
	}
	_, err = request.Accept(server, verbs.ConnConfig{})
	must(d.t, errors.Join(err, conn.Wait(d.ctx)))
}

func (d *door) expectDropped(sockets []net.Conn) {
	d.t.Helper()
	for _, socket := range sockets {
		if _, err := io.Copy(io.Discard, socket); errors.Is(err, os.ErrDeadlineExceeded) {
			d.t.Fatal("a stranger was kept")
		}
	}
	for d.device.Counters().DropHandshake < uint64(len(sockets)) && d.ctx.Err() == nil {
		time.Sleep(time.Millisecond)
	}
	if got := d.device.Counters().DropHandshake; got != uint64(len(sockets)) {
		d.t.Errorf("DropHandshake is %d, want %d", got, len(sockets))
	}
}

// requestStarts has, for each device, the start of a request whose rest is long.
var requestStarts = map[string]string{"iwarp": "MPA ID Req Frame\x00\x01\x01\xFF", "shm": "weft shm 1\n\x01\xFF"}

func TestJunkIsDroppedAndCounted(t *testing.T) {
	for kind, start := range requestStarts {
		d := newDoor(t, kind)
		var strangers []net.Conn
		for _, junk := range []string{
			"", start[:5], start, "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n", start[:len(start)-2] + "\xFF\xFF",
			"MPA ID Req Frame\x00\x00\x00\x00", "MPA ID Rep Frame\x00\x01\x00\x00", "weft shm 1\n\x00\x01{", "weft shm 1\n\x00\x02{}sixteen bytes...",
		} {
			socket := d.knock()
			_, err := io.WriteString(socket, junk)
			if must(t, err); strings.HasPrefix(start, junk) {
				socket.Close()
			}
			strangers = append(strangers, socket)
		}
		d.expectDropped(strangers)
		d.admit()
	}
}

func TestACrowdOfSilentAndSlowClientsKeepsNobodyOut(t *testing.T) {
	for kind, start := range requestStarts {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			d := newDoor(t, kind)
			var strangers []net.Conn
			for range 600 {
				strangers = append(strangers, d.knock())
			}
			slow := d.knock()
			go func() {
				for _, err := io.WriteString(slow, start); err == nil; _, err = slow.Write([]byte{' '}) {
					time.Sleep(200 * time.Millisecond)
				}
			}()
			if d.admit(); d.device.Counters().DropHandshake >= 600 {
				t.Error("the real client had to wait for the whole crowd")
			}
			d.expectDropped(append(strangers, slow))
			d.admit()
		})
	}
}
