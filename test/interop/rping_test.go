//go:build interop

package interop

import (
	"bufio"
	"io"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/weft-rdma/weft/verbs"
)

const (
	rpingPort   = 7174
	rpingRounds = 20
)

// rping's default size, and nearly its largest.
var rpingSizes = []int{64, 65001}

func TestWeftPingWithRping(t *testing.T) {
	weft := filepath.Join(t.TempDir(), "weft")
	run(t, "go", "build", "-buildvcs=false", "-o", weft, "../../cmd/weft")
	forEachFamily(t, func(t *testing.T, f family) {
		for _, size := range rpingSizes {
			t.Run("client of "+strconv.Itoa(size), func(t *testing.T) { pingRping(t, weft, f, size) })
			t.Run("server of "+strconv.Itoa(size), func(t *testing.T) { serveRping(t, weft, f, size) })
		}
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

func pingRping(t *testing.T, weft string, f family, size int) {
	wait := inGuest(t, "rping -s -v -V -a %v -p %d -S %d", f.guest, rpingPort, size)
	awaitGuestListener(t, rpingPort)
	run(t, weft, "ping", "--count", strconv.Itoa(rpingRounds), "--size", strconv.Itoa(size), "roce://"+hostPort(f.guest, rpingPort))
	expectPings(t, wait(), "server ping data: weft-ping-")
}

func serveRping(t *testing.T, weft string, f family, size int) {
	url, wait := startListener(t, weft, f)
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

// startListener starts `weft ping --listen`. wait waits for it to succeed.
func startListener(t *testing.T, weft string, f family) (url string, wait func()) {
	cmd := exec.CommandContext(bounded(t), weft, "ping", "--listen", "roce://"+hostPort(f.here, 0))
	pipe, err := cmd.StderrPipe()
	check(t, err)
	check(t, cmd.Start())
	stderr := bufio.NewReader(pipe)
	line, err := stderr.ReadString('\n')
	url, ok := strings.CutPrefix(strings.TrimSpace(line), "listening on ")
	if !ok {
		t.Fatalf("weft ping says %q (%v)", line, err)
	}
	return url, func() {
		rest, err := io.ReadAll(stderr)
		check(t, err)
		if err := cmd.Wait(); err != nil {
			t.Fatalf("weft ping: %v\n%s", err, rest)
		}
	}
}
