package mpa

import (
	"encoding/binary"
	"hash/crc32"
	"slices"
	"sync"
)

// An FPDU is a length, a ULPDU, a pad to a multiple of four, and a CRC field that is there even when unused.
const (
	LengthSize = 2
	CRCSize    = 4
	MaxULPDU   = 1<<16 - 1

	markerSize     = 4
	markerInterval = 512
)

// TrailerSize returns the bytes that follow a ULPDU of size bytes.
func TrailerSize(size int) int { return -(LengthSize+size)&3 + CRCSize }

// Room returns the most bytes that a ULPDU of size bytes takes, markers included.
func Room(size int) int {
	return LengthSize + size + 3 + CRCSize + markerSize*(size/(markerInterval-markerSize)+2)
}

// Fit returns the largest ULPDU whose FPDU fits a TCP segment (RFC 5044, 4.5).
func Fit(segment int, markers bool) int {
	size := segment&^3 - LengthSize - CRCSize
	if markers {
		size -= markerSize * ((segment + markerInterval - 1) / markerInterval)
	}
	return size
}

var castagnoli = sync.OnceValue(func() *crc32.Table { return crc32.MakeTable(crc32.Castagnoli) })

// Whole reports whether the CRC of an FPDU without markers is right.
func Whole(fpdu []byte) bool {
	end := len(fpdu) - CRCSize
	return crc32.Checksum(fpdu[:end], castagnoli()) == binary.LittleEndian.Uint32(fpdu[end:])
}

// A Framer finishes the FPDUs of one direction of a connection.
type Framer struct {
	CRC, Markers bool
	position     int // in the stream, modulo markerInterval
}

// Finish turns b[start:], a length and its ULPDU, into an FPDU.
func (f *Framer) Finish(b []byte, start int) []byte {
	b = append(b, make([]byte, -(len(b)-start)&3)...)
	// A marker just before the length, or just before the CRC, is this FPDU's too (RFC 5044, 4.4).
	for length, at := start, start+-f.position&(markerInterval-1); f.Markers && at <= len(b); at += markerInterval {
		back := at - length
		if at == start {
			length += markerSize
		}
		b = slices.Insert(b, at, 0, 0, byte(back>>8), byte(back))
	}
	var crc uint32
	if f.CRC {
		crc = crc32.Checksum(b[start:], castagnoli())
	}
	b = binary.LittleEndian.AppendUint32(b, crc)
	f.position = (f.position + len(b) - start) % markerInterval
	return b
}
