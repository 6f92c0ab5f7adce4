package trace

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/weft-rdma/weft/internal/tool/trace/dissect"
)

// A told is the whole story of a capture.
type told struct {
	*Summary
	t      *testing.T
	events []Event
}

func tell(t *testing.T, capture []byte) told {
	t.Helper()
	file, err := dissect.Open(bytes.NewReader(capture))
	if err != nil {
		t.Fatal(err)
	}
	s := told{t: t}
	if s.Summary, err = Tell(file, func(e *Event) { s.events = append(s.events, *e) }); err != nil {
		t.Fatal(err)
	}
	return s
}

func line(e Event) string {
	from := "-"
	if e.Conn != nil {
		from = fmt.Sprintf("%d%v", e.Conn.Number, e.Side)
	}
	return fmt.Sprintf("%s %v %d %v %v: %s", from, e.Kind, e.Size, e.Outcome, e.Took, e.Detail)
}

// only keeps the events of the kinds wanted.
func (s told) only(wanted func(Kind) bool) told {
	s.events = slices.DeleteFunc(slices.Clone(s.events), func(e Event) bool { return !wanted(e.Kind) })
	return s
}

func (s told) withoutSetup() told {
	return s.only(func(k Kind) bool { return k != Connect && k != Accept && k != Ready })
}

// is compares the story with lines, in which one * stands for any text and the end may be left out.
func (s told) is(want ...string) {
	s.t.Helper()
	var got []string
	for _, e := range s.events {
		got = append(got, line(e))
	}
	if !slices.EqualFunc(got, want, func(got, want string) bool {
		before, after, _ := strings.Cut(want, "*")
		rest, ok := strings.CutPrefix(got, before)
		return ok && strings.Contains(rest, after)
	}) {
		s.t.Errorf("the story is\n\t%s\nwant\n\t%s", strings.Join(got, "\n\t"), strings.Join(want, "\n\t"))
	}
}

func (s told) notes(text string, count int) {
	s.t.Helper()
	if !slices.ContainsFunc(s.Notes, func(n Note) bool { return strings.Contains(n.Text, text) && n.Count == count }) {
		s.t.Errorf("the notes are %v, want %d of %q", s.Notes, count, text)
	}
}

// moved checks the bytes of all operations, and of the only connection.
func (s told) moved(want int64) {
	s.t.Helper()
	var total int64
	for kind := range Datagram + 1 {
		total += s.Totals[kind].Bytes
	}
	if total != want || s.Listed[0].Bytes != want {
		s.t.Errorf("the totals have %d bytes and the connection %d, want %d", total, s.Listed[0].Bytes, want)
	}
}
