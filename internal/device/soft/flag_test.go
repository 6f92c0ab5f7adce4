package soft

import (
	"bytes"
	"testing"
)

func TestTheLastWordWaitsForTheLastPiece(t *testing.T) {
	var f flag
	for length := 1; length <= 26; length++ {
		data := []byte("abcdefghijklmnopqrstuvwxyz")[:length]
		for size := 1; size <= length; size++ {
			memory := make([]byte, length)
			for at := 0; at < length; at += size {
				if word := memory[max(0, length-FlagSize):]; bytes.Count(word, []byte{0}) != len(word) {
					t.Fatalf("%d of %d bytes, in pieces of %d, gave %q", at, length, size, memory)
				}
				f.store(memory, at, data[at:min(at+size, length)], at+size >= length)
			}
			if !bytes.Equal(memory, data) {
				t.Fatalf("%d bytes in pieces of %d gave %q", length, size, memory)
			}
		}
	}
}
