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

// checkUser returns errOtherUser if the other end of conn, which is on this
// machine, is another user's, and errNoHolder if that end cannot be found.
func checkUser(conn *net.TCPConn) error {
	near, far := conn.LocalAddr().(*net.TCPAddr), conn.RemoteAddr().(*net.TCPAddr)
	path := "/proc/thread-self/net/tcp6"
	if near.IP.To4() != nil {
		path = "/proc/thread-self/net/tcp"
	}
	table, err := os.Open(path)
	if err != nil {
		return nil //nolint:nilerr // Without /proc there is no telling, as on other systems.
	}
	defer table.Close()
	// The columns are: slot, local, remote, state, queues, timer, retransmits, user, probes, inode.
	ends := tableForm(far) + " " + tableForm(near) + " "
	for lines := bufio.NewScanner(table); lines.Scan(); {
		if !strings.Contains(lines.Text(), ends) {
			continue
		}
		switch fields := strings.Fields(lines.Text()); {
		case len(fields) < 10 || fields[9] == "0": // no process has that socket any more
		case fields[7] == strconv.Itoa(os.Geteuid()):
			return nil
		default:
			return errOtherUser
		}
	}
	return errNoHolder // it has closed, or the table changed as it was read; a member tries again
}

// tableForm writes addr as the kernel does: each 32-bit word as this machine reads it.
func tableForm(addr *net.TCPAddr) string {
	var text []byte
	for ip := addr.AddrPort().Addr().Unmap().AsSlice(); len(ip) > 0; ip = ip[4:] {
		text = fmt.Appendf(text, "%08X", binary.NativeEndian.Uint32(ip))
	}
	return fmt.Sprintf("%s:%04X", text, addr.Port)
}
