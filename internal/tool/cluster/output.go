package cluster

import (
	"bytes"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"
	"text/tabwriter"

	"github.com/weft-rdma/weft/internal/host/counters"
)

// maxLine is where a line that does not end is cut.
const maxLine = 64 << 10

// A labeller writes whole lines, each after its node's rank.
type labeller struct {
	out   io.Writer
	turn  *sync.Mutex
	stop  func(error) // the lab
	label string
	line  []byte
}

func (l *lab) label(rank int, out io.Writer) *labeller {
	return &labeller{out: out, turn: &l.output, stop: l.stop, label: fmt.Sprintf("[%*d] ", len(strconv.Itoa(len(l.Nodes)-1)), rank)}
}

// Write never fails, so that no node is left waiting on a full pipe.
func (w *labeller) Write(text []byte) (int, error) {
	var lines []byte
	for piece := range bytes.Lines(text) {
		if w.line = append(w.line, piece...); piece[len(piece)-1] != '\n' && len(w.line) >= maxLine {
			w.line = append(w.line, '\n')
		}
		if w.line[len(w.line)-1] == '\n' {
			lines, w.line = append(append(lines, w.label...), w.line...), w.line[:0]
		}
	}
	if len(lines) > 0 {
		w.turn.Lock()
		defer w.turn.Unlock()
		if _, err := w.out.Write(lines); err != nil {
			w.stop(err)
		}
	}
	return len(text), nil
}

// flush ends the last line.
func (w *labeller) flush() {
	if len(w.line) > 0 {
		_, _ = w.Write([]byte("\n"))
	}
}

// Summarize writes a line for each node, with the counters that are not 0.
func Summarize(out io.Writer, outcomes []Outcome) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NODE\tADDRESS\tSTATUS\tCOUNTERS")
	for _, o := range outcomes {
		var counts []string
		for name, count := range counters.All(&o.Counters) {
			if count != 0 {
				counts = append(counts, fmt.Sprint(name, "=", count))
			}
		}
		if o.Devices == 0 {
			counts = []string{"opened no device"}
		} else if counts == nil {
			counts = []string{"all 0"}
		}
		if o.Error != "" {
			o.Status += ": " + o.Error
		}
		fmt.Fprintf(table, "%d\t%v\t%s\t%s\n", o.Rank, o.Addr, o.Status, strings.Join(counts, " "))
	}
	return table.Flush()
}
