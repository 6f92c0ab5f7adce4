package transfer

import (
	"bytes"
	"encoding/hex"
	"path"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/weft-rdma/weft/fabric"
)

func FuzzRecord(f *testing.F) {
	for _, seed := range [][]byte{rawFile("f", "data"), rawFolder("d"), rawFolder(".."), rawLink("l", "../f"), rawLeave, wrongEnd} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		stream := bytes.NewReader(data)
		r, err := readRecord(stream)
		if err != nil {
			return
		}
		if r.kind < recordLeave && (path.Dir(path.Join("/in", r.name)) != "/in" || r.size < 0 || r.perm != r.perm.Perm()) {
			t.Fatalf("accepted %+v", r)
		}
		encoded := r.encode()
		again, err := readRecord(bytes.NewReader(encoded))
		if err != nil || again != r || len(encoded) != len(data)-stream.Len() {
			t.Fatalf("%+v comes back as %+v, %v", r, again, err)
		}
	})
}

func FuzzHandshake(f *testing.F) {
	f.Add(hello{1, 1, 5}.encode())
	f.Add(welcome{4, fabric.Remote{Len: 4096}}.encode())
	f.Add(encodeRefusal(refusedForGood, "\x1b"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if h, err := parseHello(data); err == nil {
			if again, err := parseHello(h.encode()); err != nil || again != h || h.total < 0 {
				t.Errorf("%+v comes back as %+v, %v", h, again, err)
			}
		}
		if w, err := parseWelcome(data); err == nil {
			if again, err := parseWelcome(w.encode()); err != nil || again != w || w.slotSize() < 1 || w.ring.Len > maxRing {
				t.Errorf("%+v comes back as %+v, %v", w, again, err)
			}
		}
		if text := parseRefusal(data).Error(); strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
			t.Errorf("the refusal is %q", text)
		}
	})
}

// Released versions must understand each other, so these bytes never change.
func TestVersion1KeepsItsBytes(t *testing.T) {
	link := record{kind: recordLink, name: "l", target: "to", perm: 0o755, modified: time.Unix(2, 3)}
	for want, got := range map[string][]byte{
		"77656674636f7079 01 01 0000000000000005":                                    hello{1, 1, 5}.encode(),
		"77656674636f7079 01 10 01000000 00000009 0000000000000007 0000000000000008": welcome{16, fabric.Remote{Addr: 7, Len: 8, Key: 9}}.encode(),
		"77656674636f7079 01 6e6f":                                                   encodeRefusal(refusedBusy, "no"),
		"02 0001 01ed 0000000000000002 00000003 0000000000000002 6c 746f":            link.encode(),
		"01 02 03 04 05": {byte(recordFile), byte(recordLink), byte(recordFolder), byte(recordLeave), byte(recordEnd)},
		"00 01 02 03 04": {messageAlive, messageFilled, messageFreed, messageDone, messageFailed},
	} {
		if hex.EncodeToString(got) != strings.ReplaceAll(want, " ", "") {
			t.Errorf("got %x, want %s", got, want)
		}
	}
}
