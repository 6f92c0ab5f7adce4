package transfer

import (
	"io"
	"strings"

	"github.com/zeebo/xxh3"
)

// An unpacker turns a stream into files.
type unpacker struct {
	stream    *ringReader
	overwrite bool
	hash      *xxh3.Hasher
	meter     meter
	summary   Summary
	trail     []string // the names of the folders that it is in
}

func unpack(stream *ringReader, top *folder, overwrite bool, m meter) (Summary, error) {
	u := unpacker{stream: stream, overwrite: overwrite, hash: xxh3.New(), meter: m}
	if err := u.fill(top, recordEnd); err != nil {
		return u.summary, err
	}
	sum, err := u.readChecksum()
	if err == nil && sum != u.summary.Checksum {
		err = ErrChecksum
	}
	return u.summary, err
}

func (u *unpacker) readChecksum() (sum Checksum, err error) {
	_, err = io.ReadFull(u.stream, sum[:])
	return sum, err
}

// about names the entry that err concerns, by its path in the top folder.
func (u *unpacker) about(r record, err error) error {
	if err == nil {
		return nil
	}
	return pathError(strings.Join(append(u.trail, r.name), "/"), err)
}

// fill stores entries in f, up to a record of the kind last.
func (u *unpacker) fill(f *folder, last recordKind) error {
	for {
		r, err := readRecord(u.stream)
		switch {
		case err != nil || r.kind == last:
			return err
		case r.kind >= recordLeave:
			return violation("its folders do not end where they should")
		}
		if err := u.store(f, r); err != nil {
			return err
		}
	}
}

func (u *unpacker) store(f *folder, r record) error {
	if err := checkLocalName(r.name); err != nil {
		return u.about(r, err)
	}
	if r.kind == recordFolder {
		return u.storeFolder(f, r)
	}
	if err := f.checkVacancy(r.name, u.overwrite); err != nil {
		return u.about(r, err)
	}
	if r.kind == recordFile {
		return u.storeFile(f, r)
	}
	if err := f.symlink(r, u.overwrite); err != nil {
		return u.about(r, err)
	}
	u.summary.Links++
	return nil
}

func (u *unpacker) storeFolder(parent *folder, r record) error {
	if len(u.trail) == maxDepth {
		return u.about(r, errTooDeep)
	}
	f, made, err := parent.enter(r.name, u.overwrite)
	if err != nil {
		return u.about(r, err)
	}
	u.trail = append(u.trail, r.name)
	err = u.fill(f, recordLeave)
	u.trail = u.trail[:len(u.trail)-1]
	f.close()
	// Only now, as filling a folder changes its time and needs it to be writable.
	if made || u.overwrite {
		// A folder that was there may be someone else's.
		if failed := parent.setAttributes(r.name, r); err == nil && made {
			err = u.about(r, failed)
		}
	}
	if err == nil {
		u.summary.Folders++
	}
	return err
}

func (u *unpacker) storeFile(f *folder, r record) error {
	d, err := f.newDraft()
	if err != nil {
		return u.about(r, err)
	}
	defer d.discard()
	u.hash.Reset()
	for left := r.size; left > 0; {
		data, err := u.stream.next(left)
		if err != nil {
			return err
		}
		_, _ = u.hash.Write(data) // never fails
		if _, err := d.Write(data); err != nil {
			return u.about(r, err)
		}
		u.meter.add(len(data))
		left -= int64(len(data))
	}
	sum, err := u.readChecksum()
	switch {
	case err != nil:
		return err
	case sum != u.hash.Sum128().Bytes():
		return u.about(r, ErrChecksum)
	}
	if err := d.publish(r, u.overwrite); err != nil {
		return u.about(r, err)
	}
	u.summary.addFile(r.size, sum)
	return nil
}
