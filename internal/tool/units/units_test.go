package units

import (
	"strings"
	"testing"
)

func TestSizesAreReadAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]int{
		"0": 0, "4096": 4096, "010": 10, "64b": 64, "4k": 4096, "4K": 4096, "4Ki": 4096, "4KiB": 4096,
		"\t4 kib\r\n": 4096, "1.5k": 1536, "0.5MiB": 512 << 10, "1g": 1 << 30,
	} {
		if got, err := ParseSize(text); got != want || err != nil {
			t.Errorf("ParseSize(%q) = %d, %v, want %d", text, got, err, want)
		}
	}
}

func TestBadSizesAreRefusedWithTheReason(t *testing.T) {
	for text, want := range map[string]string{
		"": "not a size", "k": "not a size", "-1": "not a size", "4ib": "not a size", "0x10": "not a size",
		"1e3": "not a size", "1,024": "not a size", "4KB": "write 4KiB", "1mb": "write 1MiB",
		"1.5": "whole number", "0.1k": "whole number", "9223372036854775808": "too large", "8388608t": "too large",
	} {
		if _, err := ParseSize(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("ParseSize(%q) fails with %v, want %q", text, err, want)
		}
	}
}

func TestSizesAreWrittenExactly(t *testing.T) {
	for size, want := range map[int]string{0: "0", 1000: "1000", 1024: "1KiB", 1536: "1536", 1536 << 10: "1536KiB", 1 << 30: "1GiB"} {
		if got := FormatSize(size); got != want {
			t.Errorf("FormatSize(%d) = %q, want %q", size, got, want)
		}
	}
}

func FuzzParseSize(f *testing.F) {
	for _, seed := range []string{"4096", "4k", " 1.5 MiB", "4KB", "8388607t"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		size, err := ParseSize(text)
		if err != nil {
			return
		}
		if again, err := ParseSize(FormatSize(size)); size < 0 || again != size || err != nil {
			t.Errorf("%q is %d, which is written %q and read as %d, %v", text, size, FormatSize(size), again, err)
		}
	})
}
