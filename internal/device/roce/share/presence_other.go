//go:build !linux

package share

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"time"
)

// Here a presence is a TCP port on loopback, whose number is published.
const portDigits = 3

// callTime bounds a connection's handshake, which only a full backlog delays.
const callTime = 250 * time.Millisecond

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

type publishedListener struct {
	net.Listener
	withdraw func()
}

func (l publishedListener) Close() error {
	l.withdraw()
	return l.Listener.Close()
}

func listenPresence(name string) (net.Listener, error) {
	listener, err := (&net.ListenConfig{KeepAlive: -1}).Listen(context.Background(), "tcp4", netip.AddrPortFrom(loopback, 0).String())
	if err != nil {
		return nil, err
	}
	withdraw, err := publish(name, portDigits, uint32(listener.Addr().(*net.TCPAddr).Port))
	if err != nil {
		listener.Close()
		return nil, err
	}
	return publishedListener{listener, sync.OnceFunc(withdraw)}, nil
}

func callPresence(ctx context.Context, name string) (net.Conn, error) {
	if err := checkPresence(name); err != nil {
		return nil, err
	}
	port, found := lookUp(name, portDigits, 0)
	if !found {
		return nil, errBusy
	}
	dialer := net.Dialer{Timeout: callTime, KeepAlive: -1}
	conn, err := dialer.DialTCP(ctx, "tcp4", netip.AddrPort{}, netip.AddrPortFrom(loopback, uint16(port)))
	if err != nil {
		return nil, errBusy
	}
	_ = conn.SetLinger(0) // on failure the port rests for a while after Close
	return conn, nil
}

// checkPresence returns nil if a process has the presence. This system does not tell whose it is.
func checkPresence(name string) error {
	if !beaconIsLit(name) {
		return errAbsent
	}
	return nil
}

func sendByte(conn net.Conn) error {
	_, err := conn.Write([]byte{0})
	return err
}
