package testnet

import (
	"os"
	"runtime"
	"testing"
)

// NeedSocketsToDie skips the rest of a test that kills a busy process and waits for its socket to close.
func NeedSocketsToDie(t *testing.T) {
	t.Helper()
	if runtime.GOOS == "windows" && os.Getenv("WINEPREFIX") != "" {
		t.Skip("Wine 8 may keep the socket of a process that is killed in the middle of a call open for ever")
	}
}
