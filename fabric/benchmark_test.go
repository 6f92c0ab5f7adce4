package fabric_test

import (
	"testing"

	"github.com/weft-rdma/weft/fabric"
	"github.com/weft-rdma/weft/verbs"
)

// BenchmarkHop is the CPU time of one message, at both ends, with window under
// way at once. One goroutine drives both ends, so no time goes to waiting.
func BenchmarkHop(b *testing.B) {
	for _, device := range []string{"shm", "iwarp", "roce"} {
		b.Run(device+"/alone", func(b *testing.B) { benchmarkHop(b, device, 1) })
		b.Run(device+"/of32", func(b *testing.B) { benchmarkHop(b, device, 32) })
	}
}

func benchmarkHop(b *testing.B, device string, window int) {
	var domains [2]*fabric.Domain
	for i := range domains {
		opened := must(verbs.Open(device+"://", verbs.Config{}))
		defer opened.Close()
		domains[i] = must(fabric.NewDomain(opened))
		defer domains[i].Close()
	}
	listener := must(domains[1].Listen(":0", fabric.Config{}))
	from := must(domains[0].NewEndpoint(fabric.Config{}))
	check(from.Connect(b.Context(), listener.URL()))
	to := must(listener.Accept(b.Context()))
	check(from.Wait(b.Context()))

	message, completions := make([]byte, 64), make([]fabric.Completion, 64)
	b.ResetTimer()
	for range b.N/window + 1 {
		for range window {
			check(to.Post(fabric.Operation{Op: fabric.OpRecv, Buffer: message}))
			check(from.Post(fabric.Operation{Op: fabric.OpSend, Buffer: message}))
		}
		for received := 0; received < window; {
			if window > 1 {
				must(from.Queue().Poll(completions))
			}
			for _, c := range completions[:must(to.Queue().Poll(completions))] {
				if check(c.Err); c.Op == fabric.OpRecv {
					received++
				}
			}
		}
		from, to = to, from
	}
}
