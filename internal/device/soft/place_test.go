package soft_test

import (
	"bytes"
	"testing"

	"github.com/weft-rdma/weft/internal/device/soft"
)

func counting(length int) []byte {
	data := make([]byte, length)
	for i := range data {
		data[i] = byte(i%255 + 1)
	}
	return data
}

func TestPlaceIsACopyAtEveryLengthAndAlignment(t *testing.T) {
	for length := range 100 {
		for at := range 16 {
			got, want := make([]byte, 128), make([]byte, 128)
			soft.Place(got[at:], counting(length))
			if copy(want[at:], counting(length)); !bytes.Equal(got, want) {
				t.Fatalf("%d bytes at %d gave %x", length, at, got)
			}
		}
	}
}
