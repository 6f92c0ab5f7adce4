package transfer

import (
	"encoding/binary"
	"io"
	"io/fs"
	"strings"
	"time"
)

// The limits of the stream.
const (
	maxName   = 1024 // bytes in one name
	maxTarget = 4096 // bytes in a link's target
	maxDepth  = 256  // folders inside each other
)

type recordKind byte

const (
	recordFile   recordKind = 1 + iota // its data and checksum follow
	recordLink                         // a symbolic link
	recordFolder                       // what follows is inside it, up to its recordLeave
	recordLeave                        // only a kind
	recordEnd                          // only a kind; the summary's checksum follows
)

// A record is an entry of a folder, or a mark between entries.
type record struct {
	kind     recordKind
	name     string
	perm     fs.FileMode
	modified time.Time
	size     int64  // of a file
	target   string // of a link
}

// entryHeaderSize counts the name's length, permissions, seconds, nanoseconds and size.
const entryHeaderSize = 2 + 2 + 8 + 4 + 8

func (r record) encode() []byte {
	b := []byte{byte(r.kind)}
	if r.kind >= recordLeave {
		return b
	}
	be := binary.BigEndian
	b = be.AppendUint16(b, uint16(len(r.name)))
	b = be.AppendUint16(b, uint16(r.perm))
	b = be.AppendUint64(b, uint64(r.modified.Unix()))
	b = be.AppendUint32(b, uint32(r.modified.Nanosecond()))
	b = be.AppendUint64(b, uint64(r.size)+uint64(len(r.target)))
	return append(append(b, r.name...), r.target...)
}

func readRecord(stream io.Reader) (r record, err error) {
	var buffer [1 + entryHeaderSize]byte
	if _, err := io.ReadFull(stream, buffer[:1]); err != nil {
		return r, err
	}
	switch r.kind = recordKind(buffer[0]); r.kind {
	case recordLeave, recordEnd:
		return r, nil
	case recordFile, recordLink, recordFolder:
	default:
		return r, violation("there is no record of kind %d", r.kind)
	}
	header, be := buffer[1:], binary.BigEndian
	if _, err := io.ReadFull(stream, header); err != nil {
		return r, err
	}
	nameSize, nanoseconds := be.Uint16(header), be.Uint32(header[12:])
	r.perm = fs.FileMode(be.Uint16(header[2:])) & fs.ModePerm
	r.modified = time.Unix(int64(be.Uint64(header[4:])), int64(nanoseconds))
	r.size = int64(be.Uint64(header[16:]))
	switch {
	case nameSize > maxName:
		return r, violation("a name has %d bytes, and the limit is %d", nameSize, maxName)
	case nanoseconds >= 1e9:
		return r, violation("a time has %d nanoseconds", nanoseconds)
	case r.size < 0 || r.kind == recordFolder && r.size != 0:
		return r, violation("an entry has the impossible size %d", uint64(r.size))
	case r.kind == recordLink && r.size > maxTarget:
		return r, violation("a link's target has %d bytes, and the limit is %d", r.size, maxTarget)
	}
	if r.name, err = readString(stream, int(nameSize)); err != nil {
		return r, err
	}
	if r.kind == recordLink {
		if r.target, err = readString(stream, int(r.size)); err != nil {
			return r, err
		}
		if r.size = 0; r.target == "" || strings.Contains(r.target, "\x00") {
			return r, violation("%q is not a link's target", r.target)
		}
	}
	return r, checkName(r.name)
}

func readString(stream io.Reader, size int) (string, error) {
	b := make([]byte, size)
	_, err := io.ReadFull(stream, b)
	return string(b), err
}
