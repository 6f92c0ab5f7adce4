package transfer

import (
	"errors"
	"io"
	"io/fs"
	"os"
)

// A draft is a file that is being written, and does not have its name yet.
type draft interface {
	io.Writer
	// publish gives it the name and attributes of r.
	publish(r record, overwrite bool) error
	// discard releases it, and removes it unless it was published.
	discard()
}

// A namedDraft has a temporary name. It works on every system.
type namedDraft struct {
	*os.File
	folder *folder
	name   string
}

func (f *folder) newNamedDraft() (draft, error) {
	name := temporaryName()
	file, err := f.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	return namedDraft{file, f, name}, nil
}

func (d namedDraft) publish(r record, overwrite bool) error {
	if err := d.Close(); err != nil {
		return err
	}
	if err := d.folder.setAttributes(d.name, r); err != nil {
		return err
	}
	if overwrite {
		return d.folder.replace(d.name, r.name)
	}
	return d.folder.place(r.name, false, d.link)
}

func (d namedDraft) link(name string) error {
	root := d.folder.root
	if err := root.Link(d.name, name); err == nil || errors.Is(err, fs.ErrExist) {
		return err
	}
	// Without hard links, as on FAT, an empty file claims the name for a moment.
	claim, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	claim.Close()
	if err = root.Rename(d.name, name); err != nil {
		_ = root.Remove(name) // the first error says more
	}
	return err
}

func (d namedDraft) discard() {
	d.Close()
	_ = d.folder.root.Remove(d.name) // gone already if it was renamed
}
