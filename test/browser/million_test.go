//go:build interop && soak && unix

package browser

import (
	"bufio"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/weft-rdma/weft/internal/tool/trace/tracetest"
	"github.com/weft-rdma/weft/internal/wire/ib"
	"github.com/weft-rdma/weft/test/program"
)

// writeMillion writes the hardest million packets for a page: nearly each is an operation of its own.
func writeMillion(t *testing.T, path string) {
	file, err := os.Create(path)
	check(t, err)
	out, random := bufio.NewWriter(file), rand.New(rand.NewPCG(1, 2))
	c := tracetest.NewOn(out)
	var senders []*tracetest.QP
	for i := range 4 {
		a, _ := c.Pair(fmt.Sprint("10.0.0.", 2+i%3), "10.0.0.1", uint32(16+2*i))
		a.Connect()
		senders = append(senders, a)
	}
	const batch = 49
	for round := range 1_000_000 / (batch + 1) {
		a, start := senders[round%4], ib.PSN(round/4*batch)
		for i := range batch {
			c.Step = time.Duration(500 + random.IntN(1000) + round%5000/2)
			size, opcode := 1+random.IntN(1024), [...]ib.Opcode{ib.WriteOnly, ib.WriteOnly, ib.SendOnly}[i%3]
			a.Put(ib.Header{Opcode: opcode, PSN: start.Add(i), Address: random.Uint64N(1 << 32), Key: a.Number, Length: uint32(size)}, size)
		}
		if round%1000 == 500 {
			a.Peer.Answer(ib.NakSequence, start.Add(batch-1))
			a.Send(ib.SendOnly, start.Add(batch-1), 1)
		}
		a.Peer.Answer(ib.Ack, start.Add(batch-1))
	}
	check(t, out.Flush())
	check(t, file.Close())
}

func TestAMillionPackets(t *testing.T) {
	capture, html := filepath.Join(t.TempDir(), "million.pcap"), filepath.Join(t.TempDir(), "million.html")
	writeMillion(t, capture)
	timed := func(name string, body func()) {
		start := time.Now()
		body()
		t.Logf("%s: %v", name, time.Since(start).Round(time.Millisecond))
	}
	weft := program.Build(t)[0]
	for _, flag := range []string{"--summary", "--summary=false", "--json", "--html=" + html} {
		cmd := exec.Command(weft, "trace", flag, capture)
		timed(flag, func() { check(t, cmd.Run()) })
		kib := cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss
		if t.Logf("%d KiB resident", kib); runtime.GOOS == "linux" && kib > 100<<10 {
			t.Error("it does not stream")
		}
	}
	for _, path := range []string{capture, html} {
		info, err := os.Stat(path)
		check(t, err)
		t.Logf("%s has %d bytes", info.Name(), info.Size())
	}

	b := launch(t)
	timed("open", func() { b.open(html) })
	b.shows("#totals", "Packets 1,000,052 Connections 4 Operations 980,000")
	b.photograph("million")
	timed("go to the end", func() {
		b.press("#scroller", "End")
		b.shows("#rows .row:last-child", "PSN 244999")
	})
	b.mouse("mouseWheel", "#scroller", 0.5, params{"deltaX": 0, "deltaY": -3 * 28})
	b.shows("#rows .row:last-child", "PSN 244997") // the row beyond the last whole one
	timed("filter by kind", func() {
		b.click(`#groups [value="write"]`)
		b.shows("#count", "660,000 of")
	})
	timed("filter by text", func() {
		b.filter("PSN 123456")
		b.shows("#count", "4 of")
	})
}
