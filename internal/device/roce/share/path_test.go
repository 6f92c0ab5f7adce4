package share_test

import (
	"math/rand/v2"
	"net"
	"net/netip"
	"runtime"
	"testing"
	"time"

	"github.com/weft-rdma/weft/internal/base/clock"
	"github.com/weft-rdma/weft/internal/device/roce/share"
	"github.com/weft-rdma/weft/internal/link"
	"github.com/weft-rdma/weft/internal/link/udp"
	"github.com/weft-rdma/weft/internal/wire/ib"
	"github.com/weft-rdma/weft/internal/wire/mad"
	"github.com/weft-rdma/weft/verbs"
)

func TestAWeftPeerLearnsToPassTheHolderBy(t *testing.T) {
	servers := starter(inProcess).startAll(t, ownAddr(t), 2)
	device, err := verbs.Open(ownAddr(t).String(), verbs.Config{})
	must(t, err)
	e := reach(t, domainOn(t, device), servers[1])
	eventually(t, "ten echoes need no relay", func() bool {
		before := servers[0].device.Counters().Relayed
		for range 10 {
			wantEcho(t, e)
		}
		return before > 0 && servers[0].device.Counters().Relayed == before
	})
}

func TestAShortcutIsTakenOnlyWhileProbesAreAnswered(t *testing.T) {
	near, far, shortcut := ownAddr(t), ownAddr(t), share.Block(7).Port()
	standard, direct := listenUDP(t, far, ib.Port), listenUDP(t, far, shortcut)
	sockets, err := udp.New()
	must(t, err)
	port, home, err := share.Open(sockets, []netip.Addr{near}, new(uint64))
	must(t, err)
	defer port.Close()
	route := link.Route{Src: netip.AddrPortFrom(near, home.Port()), Dst: netip.AddrPortFrom(far, ib.Port), Shortcut: shortcut}
	now := clock.Now()

	read := func(conn *net.UDPConn) string {
		t.Helper()
		buffer := make([]byte, 64)
		n, err := conn.Read(buffer)
		must(t, err)
		return string(buffer[:n])
	}
	wantPath := func(conn *net.UDPConn, text string) {
		t.Helper()
		must(t, port.Send([]link.Datagram{{Route: route, Data: []byte(text), Segment: len(text)}}, now))
		if got := read(conn); got != text {
			t.Fatalf("%v got %q, want %q", conn.LocalAddr(), got, text)
		}
	}
	answer := func(nonce string) {
		for _, packet := range []string{"\xFEwf!" + nonce, "the packet after the answer"} {
			_, err := direct.WriteToUDPAddrPort([]byte(packet), route.Src)
			must(t, err)
		}
		eventually(t, "the answer is in", func() bool { return len(port.Receive(now)) > 0 })
	}

	wantPath(standard, "before any answer")
	nonce := read(direct)[4:]
	answer("12345678")
	wantPath(standard, "after a forged answer")
	answer(nonce)
	wantPath(direct, "after the answer")
	now = now.Add(4 * time.Second)
	wantPath(standard, "after silence")
	answer(read(direct)[4:])
	wantPath(direct, "after a new answer")
}

const hasBeacons = runtime.GOOS == "linux" || runtime.GOOS == "windows"

func TestABeaconStandsForOneClaimUntilItIsPutOut(t *testing.T) {
	addr, key := netip.MustParseAddr("fe80::1%7"), rand.Uint64()
	putOut, _ := share.LightBeacon(addr, key)
	if share.BeaconIsLit(addr, key) != hasBeacons || share.BeaconIsLit(addr, key+1) || share.BeaconIsLit(addr.Next(), key) {
		t.Error("the beacon is not lit, or stands for another claim too")
	}
	putOut()
	eventually(t, "the beacon is out", func() bool { return !share.BeaconIsLit(addr, key) })
}

// A process that has just started may win port 4791 from the members of a holder that has just ended.
func TestANewHolderRejectsNoRequestBeforeMembersCanJoin(t *testing.T) {
	addr, opened := ownAddr(t), clock.Now()
	port, _, err := share.Open(udp.NewPortable(), []netip.Addr{addr}, new(uint64))
	must(t, err)
	defer port.Close()
	sender := listenUDP(t, ownAddr(t), 0)
	request := mad.Message{Kind: mad.Request, Service: mad.SpaceTCP.Service(1)}
	putOut, _ := share.LightBeacon(addr, request.Service)
	defer putOut()
	for now, want := range map[clock.Time]int{opened: 1, clock.Now().Add(time.Second): 2} {
		if hasBeacons { // where the beacon of a claim decides, however long its member takes
			now = opened.Add(time.Hour)
			request.Service = mad.SpaceTCP.Service(uint16(want))
		}
		for _, qp := range []uint32{mad.QP, 0x123456} {
			h := ib.Header{Opcode: ib.SendOnly.In(ib.UD), DestQP: qp}
			packet := make([]byte, h.Opcode.PacketSize(mad.Size))
			copy(h.Put(packet, mad.Size), request.Encode()[:])
			_, err := sender.WriteToUDPAddrPort(packet, netip.AddrPortFrom(addr, ib.Port))
			must(t, err)
		}
		got := 0
		eventually(t, "the packet that needs no answer is in", func() bool {
			batch := port.Receive(now)
			got += len(batch)
			return len(batch) > 0 && ib.DestQP(batch[len(batch)-1].Data) != mad.QP
		})
		if got != want {
			t.Errorf("%v after opening, the holder took %d packets for its own, want %d", now.Sub(opened), got, want)
		}
	}
}
