package share

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
)

// sameUser reports whether the other end of conn, which is on this machine,
// may be this user's. It is false only if the kernel names another.
func sameUser(conn *net.TCPConn) bool {
	near, far := conn.LocalAddr().(*net.TCPAddr), conn.RemoteAddr().(*net.TCPAddr)
	path := "/proc/thread-self/net/tcp6"
	if near.IP.To4() != nil {
		path = "/proc/thread-self/net/tcp"
	}
	table, err := os.Open(path)
	if err != nil {
		return true
	}
	defer table.Close()
	// The columns are: slot, local, remote, state, queues, timer, retransmits, user.
	ends := tableForm(far) + " " + tableForm(near) + " " + established
	for lines := bufio.NewScanner(table); lines.Scan(); {
		if line := lines.Text(); strings.Contains(line, ends) {
			fields := strings.Fields(line)
			return len(fields) < 8 || fields[7] == strconv.Itoa(os.Geteuid())
		}
	}
	return true
}

const established = "01"

// tableForm writes addr as the kernel does: each 32-bit word as this machine reads it.
func tableForm(addr *net.TCPAddr) string {
	var text []byte
	for ip := addr.AddrPort().Addr().Unmap().AsSlice(); len(ip) > 0; ip = ip[4:] {
		text = fmt.Appendf(text, "%08X", binary.NativeEndian.Uint32(ip))
	}
	return fmt.Sprintf("%s:%04X", text, addr.Port)
}
