package extended_test

import (
	"bytes"
	"slices"
	"testing"

	"github.com/weft-rdma/weft/internal/wire/extended"
)

func TestConnDataIsALengthTheDataAndAMarker(t *testing.T) {
	for version, want := range []string{"\x02hi", "\x02hiwf\x01\x00"} {
		if got := extended.ConnData([]byte("hi"), uint8(version)); string(got) != want {
			t.Errorf("version %d gives %q, want %q", version, got, want)
		}
	}
}

func TestConnDataSurvivesPadding(t *testing.T) {
	for size := range extended.MaxData + 1 {
		data := bytes.Repeat([]byte("wf\x07\x00"), size)[:size] // which must not pass for a marker
		for _, version := range []uint8{0, extended.Version, 255} {
			for _, padding := range []int{0, 1, 200} {
				got, gotVersion := extended.ParseConnData(append(extended.ConnData(data, version), make([]byte, padding)...))
				if !bytes.Equal(got, data) || gotVersion != version {
					t.Fatalf("%q in version %d came back as %q in version %d", data, version, got, gotVersion)
				}
			}
		}
	}
}

func TestForeignConnDataIsPlain(t *testing.T) {
	for input, want := range map[string]string{"": "", "\xFFabc": "abc", "\x01awf\x01": "a", "\x01axx\x01\x00": "a"} {
		if data, version := extended.ParseConnData([]byte(input)); string(data) != want || version != 0 {
			t.Errorf("%q gives %q in version %d", input, data, version)
		}
	}
}

const golden = "\x01\x02\x03\x04" + "\x05\x06\x07\x08" + "\xF9\xFA\xFB\xFC" + "\x03\x01\x00\x00"

func TestAHeaderHasItsLayout(t *testing.T) {
	want := extended.Header{Kind: extended.Offer, Starved: true, Granted: 0x01020304, Fetched: 0x05060708, Controls: 0xF9FAFBFC}
	b := bytes.Repeat([]byte{0xEE}, extended.HeaderSize)
	if want.Put(b); string(b) != golden {
		t.Errorf("wrote % x", b)
	}
	var got extended.Header
	if body, err := got.Parse([]byte(golden + "body")); got != want || string(body) != "body" || err != nil {
		t.Errorf("read %+v, %q and %v", got, body, err)
	}
}

func TestAShortOrUnknownHeaderIsRefused(t *testing.T) {
	for _, message := range []string{"", golden[:extended.HeaderSize-1], golden[:12] + "\x00" + golden[13:], golden[:12] + "\x05" + golden[13:]} {
		if _, err := new(extended.Header).Parse([]byte(message)); err == nil {
			t.Errorf("%q was accepted", message)
		}
	}
}

func FuzzParseConnData(f *testing.F) {
	f.Add([]byte("\x02hiwf\x01\x00"))
	f.Add([]byte("\xFFshort"))
	f.Fuzz(func(t *testing.T, b []byte) {
		data, version := extended.ParseConnData(b)
		if again, againVersion := extended.ParseConnData(extended.ConnData(data, version)); !bytes.Equal(again, data) || againVersion != version {
			t.Errorf("%q in version %d came back as %q in version %d", data, version, again, againVersion)
		}
	})
}

func FuzzHeader(f *testing.F) {
	f.Add([]byte(golden + "body"))
	f.Fuzz(func(t *testing.T, message []byte) {
		var h extended.Header
		body, err := h.Parse(message)
		if err != nil {
			return
		}
		again := slices.Concat(make([]byte, extended.HeaderSize), body)
		h.Put(again)
		if known := slices.Concat(message[:13], []byte{message[13] & 1, 0, 0}, body); !bytes.Equal(again, known) {
			t.Errorf("% x came back as % x", message, again)
		}
	})
}

func TestABundleIsWholeMessagesOnly(t *testing.T) {
	const bundle = "\x00\x02hi" + "\x00\x00" + "\x00\x01!"
	for end := range len(bundle) + 1 {
		if err, whole := extended.CheckBundle([]byte(bundle[:end])), end == 4 || end == 6 || end == 9; whole != (err == nil) {
			t.Errorf("%q: %v", bundle[:end], err)
		}
	}
}

func FuzzBundle(f *testing.F) {
	f.Add([]byte("\x00\x02hi\x00\x00"))
	f.Fuzz(func(t *testing.T, body []byte) {
		if extended.CheckBundle(body) != nil {
			return
		}
		var again, message []byte
		for rest := body; len(rest) > 0; again = extended.AppendBundled(again, message) {
			message, rest = extended.CutBundled(rest)
		}
		if !bytes.Equal(again, body) {
			t.Errorf("% x came back as % x", body, again)
		}
	})
}
