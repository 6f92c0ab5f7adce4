package units

import (
	"strings"
	"testing"
	"time"
)

func TestSizesAreReadAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]int{
		"0": 0, "4096": 4096, "010": 10, "64b": 64, "4k": 4096, "4K": 4096, "4Ki": 4096, "4KiB": 4096,
		"\t4 kib\r\n": 4096, "1.5k": 1536, "0.5MiB": 512 << 10, "1g": 1 << 30,
		"4\u00a0KiB": 4096, "\u20094\u202fk": 4096, "0.125k": 128, "1.25k": 1280,
	} {
		if got, err := ParseSize(text); got != want || err != nil {
			t.Errorf("ParseSize(%q) = %d, %v, want %d", text, got, err, want)
		}
	}
}

func TestBadSizesAreRefusedWithTheReason(t *testing.T) {
	for text, want := range map[string]string{
		"": "not a size", "k": "not a size", "-1": "not a size", "4ib": "not a size", "0x10": "not a size",
		"1e3": "not a size", "1,5k": "1.5MiB", "4KB": "write 4KiB", "1mb": "write 1MiB",
		"1.000": "write 1000", "1,024": "write 1024", "1.500KiB": "write 1500KiB", "1\u202f048\u202f576": "write 1048576",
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

func TestCountsWithThousandsAreRefused(t *testing.T) {
	for _, text := range []string{"1.000", "1,000", "1 000", "1'000", "1_000"} {
		if _, err := ParseCount(text); err == nil || !strings.Contains(err.Error(), "write 1000") {
			t.Errorf("ParseCount(%q) fails with %v", text, err)
		}
	}
}

func TestTimesAreReadOrRefused(t *testing.T) {
	for text, want := range map[string]time.Duration{"500\u00a0MS": 500 * time.Millisecond, "1m 30s\r\n": 90 * time.Second, "1.500s": 1500 * time.Millisecond} {
		if got, err := ParseTime(text); got != want || err != nil {
			t.Errorf("ParseTime(%q) = %v, %v, want %v", text, got, err, want)
		}
	}
	for text, want := range map[string]string{"1 5s": "between digits", "1,5s": "1.5s", "1. 5s": "between digits", "5": "unit", "-1s": "negative"} {
		if _, err := ParseTime(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("ParseTime(%q) fails with %v, want %q", text, err, want)
		}
	}
}

func FuzzParseCountAndTime(f *testing.F) {
	for _, seed := range []string{"010", "1.000", "1m 30s", "1,5 MS"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		count, _ := ParseCount(text)
		length, _ := ParseTime(text)
		if again, err := ParseTime(length.String()); count < 0 || again != length || err != nil {
			t.Errorf("%q is the count %d and the time %v, which is read as %v, %v", text, count, length, again, err)
		}
	})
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
