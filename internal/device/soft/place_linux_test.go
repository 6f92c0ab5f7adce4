package soft_test

import (
	"os"
	"runtime/debug"
	"syscall"
	"testing"

	"github.com/weft-rdma/weft/internal/device/soft"
)

// The start of each write lies in a page that faults, so the copy stops as it first stores there.
func TestPlaceStoresTheLastByteLast(t *testing.T) {
	page := os.Getpagesize()
	memory, err := syscall.Mmap(-1, 0, 2*page, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_PRIVATE)
	if err == nil {
		t.Cleanup(func() { _ = syscall.Munmap(memory) })
		err = syscall.Mprotect(memory[:page], syscall.PROT_READ)
	}
	if err != nil {
		t.Fatal(err)
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	faults := func(dst, src []byte) (faulted bool) {
		defer func() { faulted = recover() != nil }()
		soft.Place(dst, src)
		return false
	}
	data := counting(page)
	for length := 2; length <= page; length += 1 + length/300*37 {
		for before := 1; before < min(length, 20); before++ {
			clear(memory[page:])
			if dst := memory[page-before:][:length]; !faults(dst, data[:length]) || dst[length-1] != 0 {
				t.Fatalf("the last of %d bytes was stored before the first %d", length, before)
			}
		}
	}
}
