// Package transfer copies files and folders over a fabric connection.
//
// The sender lays records and file data end to end in one stream, and writes
// that into a ring of the receiver's memory, a slot at a time. Small files
// share a slot, so none costs a round trip. docs/commands.md gives the format.
package transfer

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"math/bits"
)

// Errors of a copy match these under [errors.Is], at the end that found them.
var (
	ErrProtocol    = errors.New("the peer broke the protocol")
	ErrChecksum    = errors.New("the checksum differs from the sender's")
	ErrChanged     = errors.New("its size changed while it was being read")
	ErrNotReceiver = errors.New("the peer is not 'weft recv'")
	ErrNotSender   = errors.New("the peer is not 'weft send'")
	ErrSilent      = errors.New("the peer has gone silent")
)

func violation(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrProtocol, fmt.Sprintf(format, args...))
}

// A Checksum is an XXH3-128 hash, big-endian, or a sum of them.
type Checksum [16]byte

func (c Checksum) String() string { return hex.EncodeToString(c[:]) }

func (c *Checksum) add(other Checksum) {
	be := binary.BigEndian
	low, carry := bits.Add64(be.Uint64(c[8:]), be.Uint64(other[8:]), 0)
	be.PutUint64(c[:], be.Uint64(c[:])+be.Uint64(other[:])+carry)
	be.PutUint64(c[8:], low)
}

// A Summary counts what was copied.
type Summary struct {
	Files, Folders, Links int
	Bytes                 int64
	// Checksum is the sum of the files' checksums, modulo 2^128.
	Checksum Checksum
}

func (s *Summary) addFile(size int64, sum Checksum) {
	s.Files++
	s.Bytes += size
	s.Checksum.add(sum)
}

// Progress is told how many bytes of file data have passed, and how many the sender expects in all.
type Progress func(done, total int64)

// A meter adds up bytes for a Progress, which may be nil.
type meter struct {
	report      Progress
	done, total int64
}

func (m *meter) add(n int) {
	if m.done += int64(n); m.report != nil {
		m.report(m.done, m.total)
	}
}
