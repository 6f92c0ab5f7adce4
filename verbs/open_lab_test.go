package verbs_test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/weft-rdma/weft/internal/host/node"
	"github.com/weft-rdma/weft/verbs"
)

func TestADeviceThatCannotHaveALabsFaultsIsRefused(t *testing.T) {
	if !node.InLab() { // a process reads its settings once
		settings := filepath.Join(t.TempDir(), "node.json")
		if err := os.WriteFile(settings, []byte(`{"addr": "127.0.0.1", "rules": [{"faults": "delay=1ms"}]}`), 0o600); err != nil {
			t.Fatal(err)
		}
		child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), node.Variable+"="+settings)
		if out, err := child.CombinedOutput(); err != nil {
			t.Fatalf("%v:\n%s", err, out)
		}
		return
	}
	listed := map[string]error{}
	for _, c := range verbs.Discover() {
		listed[c.URL] = c.Err
	}
	for url, want := range map[string]error{
		"roce://127.0.0.1": nil, "iwarp://127.0.0.1": errors.ErrUnsupported, "shm://127.0.0.1": errors.ErrUnsupported,
	} {
		device, err := verbs.Open(url, verbs.Config{})
		if err == nil {
			err = device.Close()
		}
		if !errors.Is(err, want) || !errors.Is(listed[url], want) {
			t.Errorf("%s: Open gives %v and Discover %v, want %v", url, err, listed[url], want)
		}
	}
}
