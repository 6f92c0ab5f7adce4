package share

import (
	"net"
	"os"
	"testing"
)

func TestTheKernelNamesASocketsOwnerUntilItCloses(t *testing.T) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	conn, err := net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
	if err != nil {
		t.Fatal(err)
	}
	local, remote := conn.LocalAddr().(*net.TCPAddr), conn.RemoteAddr().(*net.TCPAddr)
	if user, found := ownerOf(local, remote); !found || user != os.Geteuid() {
		t.Errorf("the owner of an open socket is %d, %v", user, found)
	}
	conn.Close()
	if user, found := ownerOf(local, remote); found {
		t.Errorf("user %d still owns a closed socket", user)
	}
}
