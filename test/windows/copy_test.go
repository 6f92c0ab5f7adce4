//go:build interop

// Package windows has a Windows build of weft, under Wine, meet a Linux build.
package windows

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"

	"github.com/weft-rdma/weft/test/program"
)

func TestWindowsAndLinuxCopyFilesBothWays(t *testing.T) {
	windows, linux := program.BuildForWindows(t), program.Build(t)
	for _, scheme := range []string{"roce", "iwarp"} {
		// The sender is on 127.0.0.1, so each build holds a UDP port of its own.
		url := scheme + "://127.0.0.2:0"
		t.Run(scheme+" to Linux", func(t *testing.T) { copyTree(t, windows, linux, url) })
		t.Run(scheme+" to Windows", func(t *testing.T) { copyTree(t, linux, windows, url) })
	}
}

func copyTree(t *testing.T, sender, receiver program.Program, url string) {
	large := make([]byte, 9<<20+1) // twice round the receiver's ring
	_, _ = rand.NewChaCha8([32]byte{}).Read(large)
	files := fstest.MapFS{"tree/empty": {}, "tree/large": {Data: large}, "tree/süb/two lines.txt": {Data: []byte("warp\r\nweft\n")}}
	outbox, inbox := t.TempDir(), t.TempDir()
	if err := os.CopyFS(outbox, files); err != nil {
		t.Fatal(err)
	}
	url, wait := receiver.Listen(t, "recv", "--once", url, inbox)
	sender.Run(t, "send", url, filepath.Join(outbox, "tree"))
	wait()
	for name, want := range files {
		if got, err := os.ReadFile(filepath.Join(inbox, name)); err != nil || !bytes.Equal(got, want.Data) {
			t.Errorf("%s arrived as %d bytes that are not the %d sent (%v)", name, len(got), len(want.Data), err)
		}
	}
}
