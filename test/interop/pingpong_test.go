//go:build interop

package interop

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/weft-rdma/weft/verbs"
)

const (
	pingpongPort   = 18515
	pingpongRounds = 50
	pingpongMTU    = 1024
	pingpongQKey   = 0x11111111
	pingpongFiller = 0x7B

	cardFormat = "%04x:%06x:%06x:%x\x00"
	cardSize   = 52
	cardsDone  = "done\x00"
)

// A card is what the ibv_*_pingpong programs tell each other over TCP.
type card struct {
	qp, psn uint32
	gid     netip.Addr
}

func (c card) write(t *testing.T, conn net.Conn) {
	_, err := fmt.Fprintf(conn, cardFormat, 0, c.qp, c.psn, c.gid.As16())
	check(t, err)
}

func readCard(t *testing.T, conn net.Conn) (c card) {
	var lid int
	var gid []byte
	_, err := fmt.Sscanf(readText(t, conn, cardSize), cardFormat, &lid, &c.qp, &c.psn, &gid)
	check(t, err)
	c.gid = netip.AddrFrom16([16]byte(gid))
	return c
}

func readText(t *testing.T, conn net.Conn, size int) string {
	text := make([]byte, size)
	check(t, conn.SetDeadline(time.Now().Add(patience)))
	_, err := io.ReadFull(conn, text)
	check(t, err)
	return string(text)
}

// gidIndex finds the guest's address in its table of GIDs.
func gidIndex(t *testing.T, f family) string {
	gid := netip.AddrFrom16(f.guest.As16()).StringExpanded()
	return strings.TrimSpace(run(t, "guest", "cd /sys/class/infiniband/rxe0/ports/1/gids && grep -lx "+gid+" [0-3]"))
}

// A player is weft's side of a game. Linux sends from the buffer in which it
// receives, so each of its messages repeats weft's last.
type player struct {
	*weftEnd
	kind          verbs.Type
	size          int
	inbox, outbox buffer
	request       verbs.SendRequest
}

func newPlayer(t *testing.T, f family, kind verbs.Type) *player {
	p := &player{weftEnd: newWeftEndOf(t, openDevice(t, f, verbs.Config{}), f, kind), kind: kind, size: 4*pingpongMTU + 1}
	header := 0
	if kind == verbs.UD {
		p.size, header = pingpongMTU-1, verbs.DatagramHeaderSize
	}
	p.inbox, p.outbox = blank(p, header+p.size, 0), blank(p, p.size, 0)
	for range pingpongRounds {
		p.postRecv(p.inbox)
	}
	return p
}

func (p *player) command() string {
	return fmt.Sprintf("ibv_%s_pingpong -d rxe0 -e -g %s -n %d -s %d",
		strings.ToLower(p.kind.String()), gidIndex(p.t, p.family), pingpongRounds, p.size)
}

// card starts so near the last PSN that the game goes past it.
func (p *player) card() card { return card{p.qp.Number(), 1<<24 - 10, p.family.here} }

func (p *player) ready(peer card) {
	check(p.t, p.qp.Ready(verbs.QueuePairAttributes{
		Remote: peer.gid, RemoteQP: peer.qp, RecvPSN: peer.psn, SendPSN: p.card().psn, MTU: pingpongMTU, QKey: pingpongQKey,
	}))
	if p.kind == verbs.UD {
		p.request = verbs.SendRequest{To: p.addressHandle(verbs.Path{Remote: peer.gid}), DestQP: peer.qp, QKey: pingpongQKey}
	}
}

// play returns once all has been sent and received. first is what Linux serves, or nil if weft serves.
func (p *player) play(first []byte) {
	sent, done, received, want := 0, 0, 0, first
	for done < pingpongRounds || received < pingpongRounds {
		if ourTurn := received > sent || received == sent && first == nil; ourTurn && done == sent && sent < pingpongRounds {
			want = noise(p.size, sent)
			copy(p.memory(p.outbox), want)
			p.post(p.outbox, p.request)
			sent++
		}
		c := p.completion()
		check(p.t, c.Err)
		if c.Op == verbs.OpSend {
			done++
			continue
		}
		received++
		expectBytes(p.t, p.memory(p.inbox)[int(p.inbox.Len)-p.size:c.Len], want)
	}
}

func forEachPingpong(t *testing.T, test func(*testing.T, *player)) {
	need(t, roce)
	for _, kind := range []verbs.Type{verbs.RC, verbs.UC, verbs.UD} {
		t.Run(kind.String(), func(t *testing.T) {
			forEachFamily(t, func(t *testing.T, f family) { test(t, newPlayer(t, f, kind)) })
		})
	}
}

func TestPingpongAsClient(t *testing.T) {
	forEachPingpong(t, func(t *testing.T, p *player) {
		wait := inGuest(t, "%s", p.command())
		conn := dialGuest(t, pingpongPort)
		p.card().write(t, conn)
		p.ready(readCard(t, conn))
		_, err := io.WriteString(conn, cardsDone)
		check(t, err)
		p.play(nil)
		wait()
	})
}

func TestPingpongAsServer(t *testing.T) {
	forEachPingpong(t, func(t *testing.T, p *player) {
		listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(ipv4.here, pingpongPort)))
		check(t, err)
		defer listener.Close()
		check(t, listener.SetDeadline(time.Now().Add(patience)))
		wait := inGuest(t, "%s %v", p.command(), ipv4.here)
		conn, err := listener.Accept()
		check(t, err)
		defer conn.Close()
		p.ready(readCard(t, conn))
		p.card().write(t, conn)
		expectBytes(t, []byte(readText(t, conn, len(cardsDone))), []byte(cardsDone))
		p.play(bytes.Repeat([]byte{pingpongFiller}, p.size))
		wait()
	})
}
