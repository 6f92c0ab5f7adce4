package cluster_test

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/weft-rdma/weft/internal/tool/cluster"
)

func runShell(ctx context.Context, script string, out io.Writer) error {
	plan := must(cluster.Parse(strings.NewReader(""), 1))
	_, err := cluster.Run(ctx, plan, cluster.Options{Command: []string{"sh", "-c", script}, Stdout: out, Stderr: io.Discard})
	return err
}

// A pager takes its time over the first page.
type pager struct{ lines int }

func (p *pager) Write(text []byte) (int, error) {
	if p.lines == 0 {
		time.Sleep(cluster.StopTime + time.Second)
	}
	p.lines += strings.Count(string(text), "\n")
	return len(text), nil
}

func TestASlowReaderGetsAllOutput(t *testing.T) {
	t.Parallel()
	var out pager
	// That is more than one read takes, and less than a pipe holds.
	if err := runShell(t.Context(), "seq 10000", &out); err != nil || out.lines != 10000 {
		t.Errorf("%d lines came (%v)", out.lines, err)
	}
}

func TestAChildThatIsLeftBehindDoesNotHoldTheLab(t *testing.T) {
	t.Parallel()
	var out transcript
	if err := runShell(t.Context(), "sleep 3600 & echo left", &out); err != nil || out.lacks("[0] left") {
		t.Errorf("%v: %q", err, out.text)
	}
}

func TestOutputThatCannotBeWrittenStopsTheLab(t *testing.T) {
	t.Parallel()
	reader, out := io.Pipe()
	reader.Close()
	if err := runShell(t.Context(), "echo; sleep 3600", out); !errors.Is(err, io.ErrClosedPipe) {
		t.Error(err)
	}
}

func TestACommandStaysTextInAnError(t *testing.T) {
	_, outcomes, err := run(t, `node = [{command = "./\u001b"}]`+"\nnodes = 1", "")
	if err == nil || !strings.Contains(err.Error(), `./\x1b`) || !strings.Contains(outcomes[0].Error, `./\x1b`) {
		t.Errorf("%q, %q", err, outcomes[0].Error)
	}
}
