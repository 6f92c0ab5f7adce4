package apirecord

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestABreakIsToldFromAnAdditionAndNeverWritten(t *testing.T) {
	const before = "a\r\nb\r\n"
	for _, c := range []struct {
		now          string
		add          bool
		error, after string
	}{
		{"b a", false, "<nil>", before},
		{"a b c", false, "ADDITION", before},
		{"c a b", true, "<nil>", "a\nb\nc\n"},
		{"a", false, "BREAK", before},
		{"a c", true, "BREAK", before},
	} {
		path := filepath.Join(t.TempDir(), "record")
		if err := os.WriteFile(path, []byte(before), 0o600); err != nil {
			t.Fatal(err)
		}
		err := keep(path, strings.Fields(c.now), c.add)
		if after, _ := os.ReadFile(path); !strings.HasPrefix(fmt.Sprint(err), c.error) || string(after) != c.after {
			t.Errorf("%+v gave %v, and left %q", c, err, after)
		}
	}
}
