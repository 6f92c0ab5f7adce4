package sdp_test

import (
	"testing"
	"time"

	"github.com/weft-rdma/weft/internal/test/testnet"
	wire "github.com/weft-rdma/weft/internal/wire/sdp"
	"github.com/weft-rdma/weft/sdp"
)

const (
	startSize, grownSize = 4096, 60 << 10
	piece                = 128 << 10 // of a write that is copied
)

// An unequal is a sort of peer, and the sizes that its buffers and ours end with.
type unequal struct {
	name         string
	config       sdp.Config
	neverAsks    bool
	theirs, ours int
}

var unequals = []unequal{
	{"starts large and never resizes", sdp.Config{BufferSize: peerSize, MaxBufferSize: peerSize}, true, peerSize, peerSize},
	{"starts small and asks", sdp.Config{BufferSize: 1024}, false, grownSize, grownSize},
	{"refuses", sdp.Config{BufferSize: 8192, MaxBufferSize: 8192}, false, 8192, 8192},
}

func (u unequal) apply(c *sdp.Conn) {
	if u.neverAsks {
		c.NeverAsk()
	}
}

// expectSize allows for the header, which a size that was acknowledged leaves unused.
func expectSize(t *testing.T, from, to *sdp.Conn, want int) {
	t.Helper()
	if sends, takes := from.State().SendSize, to.State().RecvSize; takes < want || takes > want+wire.HeaderSize || sends > takes || sends < takes-wire.HeaderSize {
		t.Errorf("messages of %d bytes go to buffers of %d, want %d", sends, takes, want)
	}
}

func TestBuffersGrowInEachDirectionOnItsOwn(t *testing.T) {
	for _, u := range unequals {
		t.Run(u.name, func(t *testing.T) {
			testnet.Simulated.Run(t, func(t *testing.T, n *testnet.Net) {
				theirs, ours := pairWith(t, n, u.config, small)
				u.apply(theirs)
				transfer(t, ours, theirs, pattern(5<<20), piece)
				expectSize(t, ours, theirs, u.theirs)
				expectSize(t, theirs, ours, startSize)
				transfer(t, theirs, ours, pattern(5<<20), piece)
				expectSize(t, theirs, ours, u.ours)
			})
		})
	}
}

func TestSmallMessagesLeaveBuffersSmall(t *testing.T) {
	testnet.Simulated.Run(t, func(t *testing.T, n *testnet.Net) {
		client, server := pairWith(t, n, small, small)
		for range 200 {
			transfer(t, client, server, pattern(3000), 3000)
		}
		if memory := client.State().Posted + server.State().Posted; memory > 80<<10 {
			t.Errorf("the two ends have %d bytes", memory)
		}
	})
}

func TestMemoryGoesBackWhenTrafficRests(t *testing.T) {
	distant.Run(t, func(t *testing.T, n *testnet.Net) {
		client, server := pairWith(t, n, small, small)
		memory := func() int { return client.State().Posted + server.State().Posted }
		fresh := memory()
		for _, size := range []int{70_000, 150_000, 1 << 20, 5 << 20} {
			transfer(t, client, server, pattern(size), piece)
			busy := memory()
			if time.Sleep(10 * time.Second); busy <= fresh || memory() != fresh {
				t.Errorf("%d bytes took the memory from %d to %d, and rest to %d", size, fresh, busy, memory())
			}
			if held := client.State().Memory + server.State().Memory; held > 0 {
				t.Errorf("an idle connection holds %d bytes", held)
			}
			expectSize(t, client, server, startSize)
		}
	})
}

func TestALargerSizeIsAcknowledgedOnceTheOldBuffersAreUsed(t *testing.T) {
	testnet.Simulated.Run(t, func(t *testing.T, n *testnet.Net) {
		p, c := dialByHand(t, n, listen(t, sdp.Config{Device: n.Open(), BufferSize: startSize}))
		p.send(wire.Message{MID: wire.ChRcvBuf, Size: 32 << 10})
		for range 8 {
			p.send(wire.Message{MID: wire.Data})
		}
		if ack := p.hear(wire.ChRcvBufAck); ack.Ack != 9 || ack.Size != 32<<10 {
			t.Fatalf("size %d was acknowledged after message %d", ack.Size, ack.Ack)
		}
		p.send(data(32 << 10)) // Linux takes the size for that of the payload
		expectBytes(t, c, pattern(32<<10))
	})
}

func TestMemoryGoesBackBeforeAReaderThatComesLate(t *testing.T) {
	distant.Run(t, func(t *testing.T, n *testnet.Net) {
		client, server := pairWith(t, n, small, small)
		fresh := server.State().Posted
		const size = 70_000 // which adds buffers
		_, err := client.Write(pattern(size))
		check(t, err)
		time.Sleep(time.Second)
		busy := server.State().Posted
		time.Sleep(10 * time.Second)
		if expectBytes(t, server, pattern(size)); busy <= fresh || server.State().Posted != fresh {
			t.Errorf("the memory went from %d to %d, and rest took it to %d", fresh, busy, server.State().Posted)
		}
	})
}
