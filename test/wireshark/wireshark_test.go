//go:build interop

// Package wireshark has tshark decode a capture of every kind of packet that weft sends.
package wireshark

import (
	"bytes"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
)

// fields are values by the name of a Wireshark field, which is that of the
// InfiniBand dissector unless it starts with a dot. A number must be equal, and
// a string, or bytes, must start the field.
type fields map[string]any

// A frame is what tshark shows of one packet.
type frame map[string]string

func (f frame) has(want fields) bool {
	for name, value := range want {
		var ok bool
		switch value := value.(type) {
		case string:
			ok = strings.HasPrefix(f[name], value)
		case []byte:
			ok = strings.HasPrefix(f[name], fmt.Sprintf("%x", value))
		default:
			number, err := strconv.ParseUint(f[name], 0, 64)
			ok = err == nil && strconv.FormatUint(number, 10) == fmt.Sprint(value)
		}
		if !ok {
			return false
		}
	}
	return true
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// tshark runs with default settings, since its folder of preferences is empty.
func tshark(t *testing.T, capture string, args ...string) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.Command("tshark", append([]string{"-n", "-r", capture}, args...)...)
	cmd.Env, cmd.Stderr = append(os.Environ(), "WIRESHARK_CONFIG_DIR="+t.TempDir()), &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("tshark: %v\n%s", err, &stderr)
	}
	return string(out)
}

func decode(t *testing.T, capture string, wants []fields) (frames []frame) {
	used := fields{}
	for _, want := range wants {
		maps.Copy(used, want)
	}
	names := slices.Sorted(maps.Keys(used))
	args := []string{"-T", "fields", "-E", "occurrence=l"}
	for _, name := range names {
		full, outer := strings.CutPrefix(name, ".")
		if !outer {
			full = "infiniband." + name
		}
		args = append(args, "-e", full)
	}
	for line := range strings.Lines(tshark(t, capture, args...)) {
		f := frame{}
		for i, value := range strings.Split(strings.TrimSuffix(line, "\n"), "\t") {
			f[names[i]] = value
		}
		frames = append(frames, f)
	}
	return frames
}

func expectFrames(t *testing.T, capture string, wants []fields) {
	t.Helper()
	frames := decode(t, capture, wants)
	for _, want := range wants {
		if !slices.ContainsFunc(frames, func(f frame) bool { return f.has(want) }) {
			t.Errorf("none of %d frames has %v", len(frames), want)
		}
	}
}

func expectNone(t *testing.T, capture, filter string) {
	t.Helper()
	if bad := tshark(t, capture, "-Y", filter); bad != "" {
		t.Errorf("tshark finds fault with:\n%s", bad)
	}
}

func TestTsharkDecodesEveryKindOfPacket(t *testing.T) {
	for version, addrs := range map[string][2]string{"IPv4": {"192.0.2.1", "192.0.2.2"}, "IPv6": {"2001:db8::1", "2001:db8::2"}} {
		t.Run(version, func(t *testing.T) {
			capture := filepath.Join(t.TempDir(), "all.pcapng")
			var wants []fields
			synctest.Test(t, func(t *testing.T) {
				s := newStage(t, capture, netip.MustParseAddr(addrs[0]), netip.MustParseAddr(addrs[1]))
				for _, act := range acts {
					act(s)
				}
				wants = s.wants
			})
			expectFrames(t, capture, wants)
			expectNone(t, capture, "_ws.malformed || _ws.expert.severity >= warning || !infiniband")
		})
	}
}
