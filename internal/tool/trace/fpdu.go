package trace

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"time"

	"github.com/weft-rdma/weft/internal/wire/ddp"
	"github.com/weft-rdma/weft/internal/wire/mpa"
)

// A framer finds the FPDUs of a stream, however segments cut them. Of each it keeps only the start.
type framer struct {
	state   framing
	kept    []byte // a set-up frame so far, or bytes in which to hunt
	hunted  int
	lost    bool // FPDUs may have been missed
	markers bool
	origin  int64 // where a marker is, or would be
	stray   bool  // a marker was not in its place

	// The FPDU under way. Its counts leave out markers.
	head       [mpa.LengthSize + ddp.UntaggedSize + 52]byte
	got        int
	known      int // how much of head was captured
	sum        uint32
	crcField   [mpa.CRCSize]byte
	incomplete bool // so its CRC cannot be checked
	began      moment
}

// A moment is a packet's place in the capture.
type moment struct {
	time   time.Duration
	packet int
}

type framing uint8

const (
	greeting framing = iota // a set-up frame may come
	greeted                 // the first FPDU comes next
	framed
	hunting // for the start of an FPDU
	foreign
)

const (
	markerSize     = 4
	markerInterval = 512
	// maxHunt is how much of a stream may lack an FPDU before it is taken for another protocol's.
	maxHunt = 256 << 10

	strayMarkers = "MPA markers that are not in their place, which garbles the FPDUs around them"
)

var (
	be         = binary.BigEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// keep replaces the bytes that s holds on to.
func (s *stream) keep(b []byte) {
	if len(b) == 0 {
		b = nil
	}
	s.held += len(b) - len(s.kept)
	s.kept = b
}

// take returns the bytes held with data after them, and holds none.
func (s *stream) take(data []byte) []byte {
	if len(s.kept) > 0 {
		data = append(s.kept, data...)
	}
	s.keep(nil)
	return data
}

// read follows the bytes that end at s.next. The capture lacks the missing ones after them.
func (s *stream) read(data []byte, missing int) {
	if !s.isIWARP && s.state != greeting && bytes.HasPrefix(data, []byte(frameStart)) {
		s.state = greeting // a program may use the stream before MPA does
		s.keep(nil)
	}
	if s.stray && s.state == framed && s.got == 0 && s.sum == 0 && missing == 0 && s.frameWhole(data) {
		return
	}
	for len(data) > 0 {
		switch s.state {
		case greeting:
			data = s.greet(s.take(data))
		case greeted:
			data = s.startFraming(s.take(data))
		case framed:
			data = s.frame(data)
		case hunting:
			data = s.hunt(s.take(data), missing)
		default:
			return
		}
	}
}

// startFraming sees whether a stream has markers. Only the other direction says so, but no FPDU has length 0.
func (s *stream) startFraming(data []byte) []byte {
	if len(data) < mpa.LengthSize {
		s.keep(bytes.Clone(data))
		return nil
	}
	s.state, s.markers = framed, be.Uint16(data) == 0
	return data
}

// size returns the size of the FPDU under way, or as much as tells it.
func (f *framer) size() int {
	if f.got < mpa.LengthSize {
		return mpa.LengthSize
	}
	return fpduSize(f.head[:])
}

func fpduSize(start []byte) int {
	n := int(be.Uint16(start))
	return mpa.LengthSize + n + mpa.TrailerSize(n)
}

// piece returns how many of the bytes from position at are alike, and whether they are a marker's.
func (f *framer) piece(at int64) (n int, isMarker bool) {
	n = f.size() - f.got
	if n > mpa.CRCSize {
		n -= mpa.CRCSize
	}
	switch phase := int((at - f.origin) & (markerInterval - 1)); {
	case !f.markers:
		return n, false
	case phase < markerSize:
		return markerSize - phase, true
	default:
		return min(n, markerInterval-phase), false
	}
}

// frame reads some of an FPDU, and returns the rest of data.
func (s *stream) frame(data []byte) []byte {
	n, isMarker := s.piece(s.next - int64(len(data)))
	n = min(n, len(data))
	if left := s.size() - s.got; !isMarker && s.got >= mpa.LengthSize && left <= mpa.CRCSize {
		copy(s.crcField[mpa.CRCSize-left:], data[:n])
	} else {
		s.sum = crc32.Update(s.sum, castagnoli, data[:n])
	}
	if isMarker {
		if n == markerSize && !s.mayBeMarker(data) {
			s.stray = true
			s.note(strayMarkers)
		}
		return data[n:]
	}
	if s.got == 0 {
		s.began = moment{s.now, s.Packets}
	}
	if s.known == s.got {
		s.known += copy(s.head[s.known:], data[:n])
	}
	s.advance(n, s.next-int64(len(data)-n))
	return data[n:]
}

// mayBeMarker reports whether b has a marker's reserved bits, or else points at the FPDU under way.
func (f *framer) mayBeMarker(b []byte) bool {
	earlierMarkers := int(be.Uint16(b[2:])) - f.got
	return be.Uint16(b) == 0 || earlierMarkers >= 0 && earlierMarkers <= markerSize*(f.got/(markerInterval-markerSize)+1)
}

// frameWhole reads a segment as one FPDU with markers anywhere in it, and reports whether it can be
// that. A sender should align FPDUs with segments, and nothing else shows their ends once markers stray.
func (s *stream) frameWhole(segment []byte) bool {
	if len(segment) < headSize || !plausible(segment) {
		return false
	}
	extra := len(segment) - fpduSize(segment)
	if extra < 0 || extra%markerSize != 0 || extra/markerSize > len(segment)/markerInterval+1 {
		return false
	}
	s.noteMany(strayMarkers, extra/markerSize, s.Packets)
	s.began = moment{s.now, s.Packets}
	size := int(be.Uint16(segment))
	return s.deliver(segment[mpa.LengthSize:][:size], size, s.next, s.crc && !mpa.Whole(segment))
}

// advance counts n more bytes of the FPDU, which end at the given position.
func (s *stream) advance(n int, at int64) {
	if s.got += n; s.got < s.size() {
		return
	}
	size, head := int(be.Uint16(s.head[:])), s.head[mpa.LengthSize:s.known]
	whole := s.sum == binary.LittleEndian.Uint32(s.crcField[:])
	s.crc = s.crc || whole && !s.incomplete
	if !s.deliver(head[:min(size, len(head))], size, at, s.crc && !whole && !s.incomplete) {
		s.lose()
	}
	s.got, s.known, s.sum, s.incomplete = 0, 0, 0, false
}

// skip passes over n bytes from s.next that the capture lacks.
func (s *stream) skip(n int64) {
	for at, end := s.next, s.next+n; at < end && s.state != foreign; {
		if s.state != framed || s.known < mpa.LengthSize {
			s.lose()
			return
		}
		size, isMarker := s.piece(at)
		size = int(min(int64(size), end-at))
		at += int64(size)
		if s.incomplete = true; !isMarker {
			s.advance(size, at)
		}
	}
}

// lose gives up the place in the stream.
func (s *stream) lose() {
	if s.state == greeted {
		s.markers = s.wantsMarkers[s.side.Other()]
	}
	if s.isIWARP && s.state != hunting {
		s.note("times that the place in an iWARP stream was lost, and operations may be missing")
	}
	s.state, s.lost, s.got, s.known = hunting, true, 0, 0
	s.keep(nil)
	s.cut(&s.write) // a send's segments say which it is, but a write's do not
}
