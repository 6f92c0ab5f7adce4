package transfer

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"time"
)

var (
	errExists      = fmt.Errorf("%w: remove it, or start 'weft recv' with --overwrite", fs.ErrExist)
	errIsFolder    = errors.New("a folder has that name, and is never replaced: move it away")
	errNotFolder   = errors.New("a file has that name, and a folder never replaces one: move it away")
	errThroughLink = errors.New("a symbolic link has that name, and nothing is written through one: move it away")
)

// A folder is an open folder of the receiver. Each is a root of its own and is
// given only plain names, so no path is ever resolved that a link could divert.
type folder struct {
	root   *os.Root
	handle *os.File
}

func openFolder(root *os.Root, err error) (*folder, error) {
	if err != nil {
		return nil, err
	}
	handle, err := root.Open(".")
	if err != nil {
		root.Close()
		return nil, err
	}
	return &folder{root, handle}, nil
}

func (f *folder) close() {
	f.handle.Close()
	f.root.Close()
}

// enter opens the folder name, and reports whether it had to make it. With
// unlock, it makes one that was there writable.
func (f *folder) enter(name string, unlock bool) (inner *folder, made bool, err error) {
	const owner = 0o700
	err = f.root.Mkdir(name, owner)
	if made = err == nil; !made && !errors.Is(err, fs.ErrExist) {
		return nil, false, err
	}
	seen, err := f.root.Lstat(name)
	switch {
	case err != nil:
		return nil, false, err
	case seen.Mode().Type() == fs.ModeSymlink:
		return nil, false, errThroughLink
	case !seen.IsDir():
		return nil, false, errNotFolder
	case (made || unlock) && seen.Mode()&owner != owner:
		_ = f.root.Chmod(name, seen.Mode()|owner) // if it matters, what follows fails and says why
	}
	if inner, err = openFolder(f.root.OpenRoot(name)); err != nil {
		return nil, false, err
	}
	if opened, err := inner.handle.Stat(); err != nil || !os.SameFile(seen, opened) {
		inner.close()
		return nil, false, errors.Join(errors.New("it was replaced while it was being opened"), err)
	}
	return inner, made, nil
}

func (f *folder) setAttributes(name string, r record) error {
	if err := f.root.Chtimes(name, time.Time{}, r.modified); err != nil {
		return err
	}
	return f.root.Chmod(name, r.perm)
}

// checkVacancy fails early, before data is sent in vain. It is [folder.place] that decides.
func (f *folder) checkVacancy(name string, overwrite bool) error {
	info, err := f.root.Lstat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.IsDir():
		return errIsFolder
	case !overwrite:
		return errExists
	}
	return nil
}

func temporaryName() string { return ".weft-" + rand.Text() }

// place makes an entry appear at once, by create, which must fail if its name is taken.
func (f *folder) place(name string, overwrite bool, create func(name string) error) error {
	if err := create(name); !errors.Is(err, fs.ErrExist) {
		return err
	}
	if !overwrite {
		return errExists
	}
	temporary := temporaryName()
	if err := create(temporary); err != nil {
		return err
	}
	err := f.replace(temporary, name)
	if err != nil {
		_ = f.root.Remove(temporary) // the first error says more
	}
	return err
}

// replace renames an entry over another. Windows refuses that while the other is a read-only file.
func (f *folder) replace(from, to string) error {
	err := f.root.Rename(from, to)
	if runtime.GOOS != "windows" || !errors.Is(err, fs.ErrPermission) {
		return err
	}
	old, failure := f.root.Lstat(to)
	if failure != nil || !old.Mode().IsRegular() || f.root.Chmod(to, 0o600) != nil {
		return err
	}
	if err = f.root.Rename(from, to); err != nil {
		_ = f.root.Chmod(to, old.Mode().Perm()) // the first error says more
	}
	return err
}

func (f *folder) symlink(r record, overwrite bool) error {
	err := f.place(r.name, overwrite, func(name string) error { return f.root.Symlink(filepath.FromSlash(r.target), name) })
	if err != nil {
		return err
	}
	return f.setLinkTime(r.name, r.modified)
}
