package transfer

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"unicode/utf8"
)

// checkName refuses all but the name of one entry in one folder.
func checkName(name string) error {
	if name == "" || name == "." || name == ".." || strings.ContainsAny(name, "/\x00") {
		return violation("%q is not a plain file name", name)
	}
	return nil
}

var errForeignName = errors.New("the receiver's system does not allow this name")

// checkLocalName refuses a plain name that would mean something else on this system.
func checkLocalName(name string) error {
	if !filepath.IsLocal(name) || runtime.GOOS == "windows" && !suitsWindows(name) {
		return errForeignName
	}
	return nil
}

// suitsWindows reports whether Windows would store name as it is, rather than
// see a path or a stream in it, or trim it. [filepath.IsLocal] knows the devices.
func suitsWindows(name string) bool {
	return utf8.ValidString(name) && strings.TrimRight(name, ". ") == name &&
		!strings.ContainsFunc(name, func(r rune) bool { return r < ' ' || strings.ContainsRune(`\:*?"<>|`, r) })
}

// Printable returns text, quoted if a terminal could take any of it for a command.
func Printable(text string) string {
	if text != "" && utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return text
	}
	return strconv.Quote(text)
}

// pathError names path as the subject of err, in place of the raw names that package os puts there.
func pathError(path string, err error) error {
	if err == nil {
		return nil
	}
	if inner, ok := errors.AsType[*fs.PathError](err); ok {
		err = inner.Err
	} else if inner, ok := errors.AsType[*os.LinkError](err); ok {
		err = inner.Err
	}
	return fmt.Errorf("%s: %w", Printable(path), err)
}
