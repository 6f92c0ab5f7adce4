package ib_test

import (
	"bytes"
	"net/netip"
	"testing"

	"github.com/weft-rdma/weft/internal/wire/ib"
)

var (
	grh4 = ib.GRH{Src: netip.MustParseAddr("192.0.2.1"), Dst: netip.MustParseAddr("192.0.2.2"), TrafficClass: 0x6A}
	// Its 21st byte is 0x45, like an IPv4 header's first.
	grh6 = ib.GRH{Src: netip.MustParseAddr("2001:db8::4500:1"), Dst: netip.MustParseAddr("2001:db8::2"), TrafficClass: 0x6A}
)

func encodeGRH(g ib.GRH) []byte {
	b := bytes.Repeat([]byte{0xEE}, ib.GRHSize)
	g.Put((*[ib.GRHSize]byte)(b), 32)
	return b
}

func TestGRHIsTheIPHeader(t *testing.T) {
	for g, want := range map[ib.GRH]string{
		grh4: "0000000000000000000000000000000000000000 456a003c 00004000 4011b643 c0000201 c0000202",
		grh6: "66a00000 00281140 20010db8000000000000000045000001 20010db8000000000000000000000002",
	} {
		b := encodeGRH(g)
		if !bytes.Equal(b, unhex(t, want)) {
			t.Errorf("%v is %x, want %s", g, b, want)
		}
		if got, ok := ib.ParseGRH(b); !ok || got != g {
			t.Errorf("%v is read back as %v, %v", g, got, ok)
		}
	}
}

func TestParseGRHIgnoresWhatPrecedesIPv4(t *testing.T) {
	b := encodeGRH(grh4)
	copy(b, encodeGRH(grh6)[:20])
	if got, ok := ib.ParseGRH(b); !ok || got != grh4 {
		t.Errorf("got %v, %v; want %v", got, ok, grh4)
	}
}

func TestParseGRHRefusesOtherBytes(t *testing.T) {
	for _, b := range [][]byte{nil, encodeGRH(grh6)[:ib.GRHSize-1], make([]byte, ib.GRHSize)} {
		if g, ok := ib.ParseGRH(b); ok {
			t.Errorf("%x is read as %v", b, g)
		}
	}
}

func FuzzParseGRH(f *testing.F) {
	f.Add(encodeGRH(grh4))
	f.Add(encodeGRH(grh6))
	f.Fuzz(func(t *testing.T, b []byte) {
		g, ok := ib.ParseGRH(b)
		if !ok {
			return
		}
		if again, ok := ib.ParseGRH(encodeGRH(g)); !ok || again != g {
			t.Fatalf("%v is read back as %v, %v", g, again, ok)
		}
	})
}
