package testnet

import (
	"os"
	"runtime"
	"strings"
	"testing"
)

// NeedSocketsToDie skips the rest of a test that kills a busy process and waits for its socket to close.
func NeedSocketsToDie(t *testing.T) {
	t.Helper()
	if isWine() {
		t.Skip("Wine 8 may keep the socket of a process that is killed in the middle of a call open for ever")
	}
}

// NeedBacklog skips a test in which only the system can say that an iwarp peer has the data.
func NeedBacklog(t *testing.T, env Env) {
	t.Helper()
	if isWine() && strings.HasPrefix(env.URL, "iwarp:") {
		t.Skip("Wine 8 does not tell what TCP has acknowledged")
	}
}

func isWine() bool { return runtime.GOOS == "windows" && os.Getenv("WINEPREFIX") != "" }
