package trace

import (
	"bytes"
	"fmt"
	"strings"
	"time"
)

func plural[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// join lists the phrases that are not empty.
func join(phrases ...string) string {
	var list string
	for _, phrase := range phrases {
		if list != "" && phrase != "" {
			list += ", "
		}
		list += phrase
	}
	return list
}

func when(condition bool, phrase string) string {
	if condition {
		return phrase
	}
	return ""
}

// roughly writes a duration with three digits.
func roughly(d time.Duration) string {
	unit := time.Duration(1)
	for d/unit >= 1000 {
		unit *= 10
	}
	return strings.Replace(d.Round(unit).String(), "µ", "u", 1)
}

// private shows the start of a peer's private data, in quotes if it is mostly text.
func private(data []byte) string {
	const shown = 32
	data = bytes.TrimRight(data, "\x00") // InfiniBand pads it
	if len(data) == 0 {
		return ""
	}
	more := when(len(data) > shown, "...")
	data = data[:min(len(data), shown)]
	letters := 0
	for _, b := range data {
		if b >= ' ' && b <= '~' {
			letters++
		}
	}
	if 4*letters < 3*len(data) {
		return fmt.Sprintf("data %#x%s", data, more)
	}
	return fmt.Sprintf("data %+q%s", data, more)
}

func place(address uint64, key uint32) string { return fmt.Sprintf("at %#x key %#x", address, key) }

func immediate(value uint32) string { return fmt.Sprintf("immediate %#x", value) }

func invalidates(key uint32) string { return fmt.Sprintf("invalidates key %#x", key) }

func atomic(swaps bool, value, compare uint64) string {
	if swaps {
		return fmt.Sprintf("swap in %#x if %#x", value, compare)
	}
	return fmt.Sprint("add ", int64(value))
}

func original(value uint64) string { return fmt.Sprintf("was %#x", value) }

func reads(out, in int) string { return fmt.Sprintf("reads %d out and %d in", out, in) }

// Reservations about an operation.
const (
	noStart   = "its start is not in the capture"
	noEnd     = "its end is not in the capture"
	noRequest = "its request is not in the capture"
)
