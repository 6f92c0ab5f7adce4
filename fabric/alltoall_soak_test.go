//go:build soak

package fabric_test

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weft-rdma/weft/fabric"
)

// rankVariable makes the test binary one rank, bound at the URL that it holds.
const rankVariable = "WEFT_TEST_RANK"

func TestProcessesFinishAnAllToAll(t *testing.T) {
	const processes = 64
	if url := os.Getenv(rankVariable); url != "" {
		beRank(t, url)
		return
	}
	for _, url := range []string{"127.0.0.1", "roce://127.0.0.1", "iwarp://127.0.0.1", "shm://127.0.0.1"} {
		t.Run(url, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
			defer cancel()
			var ins []io.Writer
			var outs []*bufio.Reader
			for range processes {
				rank := exec.CommandContext(ctx, must(os.Executable()), "-test.run=^TestProcessesFinishAnAllToAll$")
				rank.Env, rank.Stderr = append(os.Environ(), rankVariable+"="+url), os.Stderr
				ins, outs = append(ins, must(rank.StdinPipe())), append(outs, bufio.NewReader(must(rank.StdoutPipe())))
				noError(t, rank.Start())
				t.Cleanup(func() { _ = rank.Wait() }) // its output tells how it went
			}
			var urls []string
			for _, out := range outs {
				urls = append(urls, strings.TrimSpace(must(out.ReadString('\n'))))
			}
			for _, in := range ins {
				must(fmt.Fprintln(in, strings.Join(urls, " ")))
			}
			for rank, out := range outs {
				if said := must(io.ReadAll(out)); !bytes.HasPrefix(said, []byte("PASS")) {
					t.Errorf("rank %d: %s", rank, said)
				}
			}
		})
	}
}

// beRank sends to all before it receives from any, and leaves as soon as it has its own messages.
func beRank(t *testing.T, url string) {
	e := must(fabric.Bind(fabric.RDM, url))
	fmt.Println(e.LocalURL())
	urls := strings.Fields(must(bufio.NewReader(os.Stdin).ReadString('\n')))
	rank := slices.Index(urls, e.LocalURL())
	for tag, size := range []int{8, 16 << 10, 65 << 10} {
		out, in := bytes.Repeat([]byte{byte(rank)}, size), make([]byte, size)
		for _, op := range []fabric.Operation{{Op: fabric.OpSendTagged, Buffer: out}, {Op: fabric.OpRecvTagged, Buffer: in}} {
			for i := range urls {
				peer := (rank + i) % len(urls)
				op.Tag, op.Peer = uint64(tag), must(e.Resolve(t.Context(), urls[peer]))
				if _, err := e.Do(t.Context(), op); err != nil {
					t.Fatalf("a %v of %d bytes with rank %d: %v", op.Op, size, peer, err)
				}
				if op.Op == fabric.OpRecvTagged && bytes.Count(in, []byte{byte(peer)}) != size {
					t.Fatalf("the %d bytes of rank %d are wrong", size, peer)
				}
			}
		}
	}
	noError(t, e.Close())
}
