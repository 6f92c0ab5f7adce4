package cluster

import (
	"io"
	"os"
	"sync"
	"time"
)

// maxPipe is the most that a pipe holds.
const maxPipe = 1 << 20

// A relay carries one stream of a node's output to its labeller. The pipes of package exec
// either wait for ever for a stray child, or drop what a slow reader has yet to take.
type relay struct {
	input, output *os.File // the ends of a pipe
	to            *labeller
	copying       sync.WaitGroup
	closing       sync.Once
}

func newRelay(to *labeller) (r *relay, err error) {
	r = &relay{to: to}
	r.output, r.input, err = os.Pipe()
	return r, err
}

// start leaves the input to the process that has it by now.
func (r *relay) start() {
	r.input.Close()
	r.copying.Go(func() { _, _ = io.Copy(r.to, r.output) }) // until the pipe's end or its deadline
}

// close passes on all that has been written, however long that takes, but waits for more only for StopTime.
// Windows has no deadlines on pipes, and needs none: no process leaves its job.
func (r *relay) close() {
	r.closing.Do(func() {
		r.input.Close()
		_ = r.output.SetReadDeadline(time.Now())
		r.copying.Wait()
		_ = r.output.SetReadDeadline(time.Now().Add(StopTime))
		rest, _ := io.ReadAll(io.LimitReader(r.output, maxPipe))
		r.output.Close()
		_, _ = r.to.Write(rest)
		r.to.flush()
	})
}
