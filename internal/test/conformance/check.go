package conformance

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"runtime"
	"strings"
)

// A failure is the panic that ends a test. Unlike t.Fatal it lets [must] wrap a
// call, and it serves in any goroutine of the rig and in a property.
type failure string

func fail(format string, args ...any) {
	callers := make([]uintptr, 16)
	frames := runtime.CallersFrames(callers[:runtime.Callers(1, callers)])
	self, _ := frames.Next()
	var places string
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		if filepath.Dir(frame.File) == filepath.Dir(self.File) && frame.File != self.File {
			places = fmt.Sprintf("%s:%d: %s", filepath.Base(frame.File), frame.Line, places)
		}
	}
	panic(failure(places + fmt.Sprintf(format, args...)))
}

func check(err error) {
	if err != nil {
		fail("%v", err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func errorOf[T any](_ T, err error) error { return err }

func equal[T comparable](what string, got, want T) {
	if got != want {
		fail("%s is %+v, want %+v", what, got, want)
	}
}

func positive(what string, count uint64) {
	if count == 0 {
		fail("%s is 0, want more", what)
	}
}

// refused checks that err matches want, and that its text has all the words.
func refused(err, want error, words ...any) {
	if !errors.Is(err, want) {
		fail("the error is %v, want one that matches %q", err, want)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), fmt.Sprint(word)) {
			fail("the error %q does not mention %v", err, word)
		}
	}
}

func sameBytes(what string, got, want []byte) {
	if bytes.Equal(got, want) {
		return
	}
	equal("the length of "+what, len(got), len(want))
	for i := range got {
		if got[i] != want[i] {
			fail("byte %d of the %d of %s is %#x, want %#x", i, len(got), what, got[i], want[i])
		}
	}
}

// samePadded is sameBytes for connection data, which may come with zeros after it.
func samePadded(what string, got, want []byte) {
	sameBytes(what, got, append(bytes.Clone(want), make([]byte, max(0, len(got)-len(want)))...))
}

// pattern returns bytes that differ with their place and with the seed.
func pattern(size, seed int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16)}).Read(data) // it never fails
	return data
}
