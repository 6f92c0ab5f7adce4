//go:build interop

package interop

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/weft-rdma/weft/test/program"
	"github.com/weft-rdma/weft/verbs"
)

const (
	rpingPort   = 7174
	rpingRounds = 20
)

// rping's default size, and nearly its largest.
var rpingSizes = []int{64, 65001}

func TestWeftPingWithRping(t *testing.T) {
	weft := program.Build(t)
	forEachWire(t, func(t *testing.T, f family, crc bool) {
		for _, size := range rpingSizes {
			pingBothWays(t, weft, f, size, fmt.Sprint("--crc=", crc))
		}
	})
}

func TestAWindowsBuildPingsWithRping(t *testing.T) {
	need(t, iwarp)
	pingBothWays(t, program.BuildForWindows(t), ipv4, rpingSizes[1])
}

func pingBothWays(t *testing.T, weft program.Program, f family, size int, flags ...string) {
	t.Run("client of "+strconv.Itoa(size), func(t *testing.T) { pingRping(t, weft, f, size, flags...) })
	t.Run("server of "+strconv.Itoa(size), func(t *testing.T) { serveRping(t, weft, f, size, flags...) })
}

func TestRpingReachesAWeftPingThatDoesNotHoldThePort(t *testing.T) {
	need(t, roce)
	weft := program.Build(t)
	forEachFamily(t, func(t *testing.T, f family) {
		t.Run("server beside the holder of the port", func(t *testing.T) {
			holder := openDevice(t, f, verbs.Config{})
			serveRping(t, weft, f, rpingSizes[1])
			if holder.Counters().Relayed == 0 {
				t.Error("the holder relayed nothing")
			}
		})
		t.Run("server after the holder has gone", func(t *testing.T) {
			holder := openDevice(t, f, verbs.Config{})
			url, wait := startListener(t, weft, f)
			check(t, holder.Close())
			runRping(t, f, url, rpingSizes[1])
			wait()
		})
	})
}

func pingRping(t *testing.T, weft program.Program, f family, size int, flags ...string) {
	wait := inGuest(t, "rping -s -v -V -a %v -p %d -S %d", f.guest, rpingPort, size)
	awaitGuestListener(t, rpingPort)
	weft.Run(t, append([]string{"ping", "--count", strconv.Itoa(rpingRounds), "--size", strconv.Itoa(size), urlOf(f.guest, rpingPort)}, flags...)...)
	expectPings(t, wait(), "server ping data: weft-ping-")
}

func serveRping(t *testing.T, weft program.Program, f family, size int, flags ...string) {
	url, wait := startListener(t, weft, f, flags...)
	runRping(t, f, url, size)
	wait()
}

func runRping(t *testing.T, f family, url string, size int) {
	out := inGuest(t, "rping -c -v -V -a %v -p %d -S %d -C %d", f.here, portOf(t, url), size, rpingRounds)()
	expectPings(t, out, "ping data: rdma-ping-")
}

func expectPings(t *testing.T, out, label string) {
	t.Helper()
	if got := strings.Count(out, label); got != rpingRounds {
		t.Errorf("rping shows %d pings, want %d:\n%.2000s", got, rpingRounds, out)
	}
}

func startListener(t *testing.T, weft program.Program, f family, flags ...string) (url string, wait func()) {
	return weft.Listen(t, append([]string{"ping", "--listen", urlOf(f.here, 0)}, flags...)...)
}
