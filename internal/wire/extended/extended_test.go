package extended_test

import (
	"bytes"
	"testing"

	"github.com/weft-rdma/weft/internal/wire/extended"
)

func TestConnDataIsALengthTheDataAndAMarker(t *testing.T) {
	for version, want := range []string{"\x02hi", "\x02hiwf\x01\x00"} {
		if got := extended.ConnData([]byte("hi"), extended.Marker{Version: uint8(version)}); string(got) != want {
			t.Errorf("version %v gives %q, want %q", version, got, want)
		}
	}
}

func TestTheLayoutOfAMarker(t *testing.T) {
	for text, want := range map[string]extended.Marker{
		"00 7766 02 00": {Version: extended.Version, Mode: extended.Connected},
		"00 7766 02 01": {Version: extended.Version, Mode: extended.Long},
		"00 7766 02 02": {Version: extended.Version, Mode: extended.Reliable},
		"00 7766 02 03": {Version: extended.Version, Mode: extended.Datagram},
		"00 7766 02 80": {Version: extended.Version, Mode: extended.Connected, Adapter: true},
		"00 7766 02 81": {Version: extended.Version, Mode: extended.Long, Adapter: true},
	} {
		if got := extended.ConnData(nil, want); !bytes.Equal(got, unhex(text)) {
			t.Errorf("%+v is encoded as %x, want %s", want, got, text)
		}
		if _, got := extended.ParseConnData(unhex(text)); got != want {
			t.Errorf("%s is read as %+v, want %+v", text, got, want)
		}
	}
}

func TestConnDataSurvivesPadding(t *testing.T) {
	for size := range extended.MaxData + 1 {
		data := bytes.Repeat([]byte("wf\x07\x00"), size)[:size] // which must not pass for a marker
		for _, version := range []extended.Marker{{}, {Version: extended.Version, Mode: extended.Reliable}, {Version: 255, Mode: extended.Long, Adapter: true}} {
			for _, padding := range []int{0, 1, 200} {
				got, gotVersion := extended.ParseConnData(append(extended.ConnData(data, version), make([]byte, padding)...))
				if !bytes.Equal(got, data) || gotVersion != version {
					t.Fatalf("%q in version %v came back as %q in version %v", data, version, got, gotVersion)
				}
			}
		}
	}
}

func TestForeignConnDataIsPlain(t *testing.T) {
	for input, want := range map[string]string{"": "", "\xFFabc": "abc", "\x01awf\x01": "a", "\x01axx\x01\x00": "a"} {
		if data, version := extended.ParseConnData([]byte(input)); string(data) != want || version != (extended.Marker{}) {
			t.Errorf("%q gives %q in version %v", input, data, version)
		}
	}
}

func FuzzParseConnData(f *testing.F) {
	f.Add([]byte("\x02hiwf\x01\x00"))
	f.Add([]byte("\xFFshort"))
	f.Fuzz(func(t *testing.T, b []byte) {
		data, version := extended.ParseConnData(b)
		if again, againVersion := extended.ParseConnData(extended.ConnData(data, version)); !bytes.Equal(again, data) || againVersion != version {
			t.Errorf("%q in version %v came back as %q in version %v", data, version, again, againVersion)
		}
	})
}
