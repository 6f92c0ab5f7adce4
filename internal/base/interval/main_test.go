package interval_test

import (
	"flag"
	"testing"
)

// TestMain makes property tests repeat, unless the command line gives another seed.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	m.Run()
}
