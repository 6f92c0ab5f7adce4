package testnet

import (
	"os"
	"runtime"
	"strings"
	"testing"
)

// NeedBacklog skips a test in which only the system can say that an iwarp peer has the data.
func NeedBacklog(t *testing.T, env Env) {
	t.Helper()
	if isWine() && strings.HasPrefix(env.URL, "iwarp:") {
		t.Skip("Wine 8 does not tell what TCP has acknowledged")
	}
}

func isWine() bool { return runtime.GOOS == "windows" && os.Getenv("WINEPREFIX") != "" }
