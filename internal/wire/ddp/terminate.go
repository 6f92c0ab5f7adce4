package ddp

import "fmt"

// A Fault is the cause in a Terminate: its layer, type and code, in 4, 4 and 8 bits.
type Fault uint16

// None is no fault.
const None Fault = 0xFFFF

// The faults of RFC 5040 (4.8), RFC 5041 (7.2), RFC 5044 (8) and RFC 6581 (8).
const (
	LocalFailure Fault = 0x0000

	InvalidKey       Fault = 0x0100
	OutOfBounds      Fault = 0x0101
	NoRight          Fault = 0x0102
	OtherStream      Fault = 0x0103
	OffsetWraps      Fault = 0x0104
	CannotInvalidate Fault = 0x0109

	RDMAPVersion      Fault = 0x0205
	UnexpectedOpcode  Fault = 0x0206
	StreamFailure     Fault = 0x0207
	InvalidateRefused Fault = 0x0209
	Unspecified       Fault = 0x02FF

	TaggedInvalidKey  Fault = 0x1100
	TaggedOutOfBounds Fault = 0x1101
	TaggedOtherStream Fault = 0x1102
	TaggedOffsetWraps Fault = 0x1103
	TaggedVersion     Fault = 0x1104

	InvalidQueue    Fault = 0x1201
	NoBuffer        Fault = 0x1202
	InvalidMSN      Fault = 0x1203
	InvalidOffset   Fault = 0x1204
	TooLong         Fault = 0x1205
	UntaggedVersion Fault = 0x1206

	BadCRC          Fault = 0x2002
	TooFewReads     Fault = 0x2006
	NoMatchingReady Fault = 0x2007
)

var faultNames = map[Fault]string{
	LocalFailure: "local failure", InvalidKey: "invalid key", OutOfBounds: "out of bounds", NoRight: "access right missing",
	OtherStream: "key of another connection", OffsetWraps: "address wraps", CannotInvalidate: "key cannot be invalidated",
	RDMAPVersion: "wrong RDMAP version", UnexpectedOpcode: "unexpected operation", StreamFailure: "the stream cannot go on",
	InvalidateRefused: "key cannot be invalidated", Unspecified: "unspecified error",
	TaggedInvalidKey: "invalid key", TaggedOutOfBounds: "out of bounds", TaggedOtherStream: "key of another connection",
	TaggedOffsetWraps: "address wraps", TaggedVersion: "wrong DDP version", InvalidQueue: "wrong queue",
	NoBuffer: "no receive posted", InvalidMSN: "wrong message number", InvalidOffset: "wrong offset in a message",
	TooLong: "message longer than its receive", UntaggedVersion: "wrong DDP version",
	BadCRC: "bad CRC", TooFewReads: "too few reads allowed", NoMatchingReady: "no ready-to-receive message in common",
}

func (f Fault) String() string {
	numbers := fmt.Sprintf("layer %d, type %d, code %d", uint16(f>>12), uint16(f>>8&0xF), uint8(f))
	if name, known := faultNames[f]; known {
		return name + " (" + numbers + ")"
	}
	return numbers
}

// The flags that say what follows a Terminate's first word.
const (
	hasLength      = 0x80
	hasHeader      = 0x40
	hasRDMAPHeader = 0x20
)

// AppendTerminate appends the body of a Terminate. culprit is nil, or the start
// of the FPDU at fault: its length, its header and, for a read request, its body.
func AppendTerminate(b []byte, fault Fault, culprit []byte) []byte {
	var flags byte
	if len(culprit) > 0 {
		flags = hasLength | hasHeader
	}
	if len(culprit) > 2+UntaggedSize {
		flags |= hasRDMAPHeader
	}
	return append(append(be.AppendUint16(b, uint16(fault)), flags, 0), culprit...)
}

// ParseTerminate reads a body of at least four bytes. It reports whether that names the segment at fault.
func ParseTerminate(b []byte) (fault Fault, culprit Header, named bool) {
	fault, named = Fault(be.Uint16(b)), b[2]&hasHeader != 0
	// Linux's Soft-iWARP, on a little-endian machine, fills both bytes from their low bits.
	// With no flag set, that shows only in a fault that makes sense the other way round.
	swapped := fault&0xFF | fault>>12<<8 | fault>>8<<12
	if b[2]&0xE0 == 0 && (b[2]&0x07 != 0 || faultNames[fault] == "" && faultNames[swapped] != "") {
		fault, named = swapped, b[2]&0x02 != 0
	}
	header := b[min(6, len(b)):]
	named = named && len(header) > 0 && len(header) >= HeaderSize(header[0]) && culprit.Parse(header) == None
	return fault, culprit, named
}
