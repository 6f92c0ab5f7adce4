// Package extended reads and writes what package fabric puts on the wire: the
// connection data that libfabric's verbs provider speaks, and weft's extension
// of it. docs/wire.md is its specification.
package extended

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// Version is the highest version of the extended protocol that this code speaks.
const Version = 1

// MaxData is the most connection data that libfabric's verbs provider takes.
const MaxData = 55

// A marker is the magic, a version and a byte that is 0 and ignored.
const (
	magic      = "wf"
	MarkerSize = 4
)

// ConnData returns the length of data, data and, unless version is 0, a marker.
func ConnData(data []byte, version uint8) []byte {
	b := append([]byte{byte(len(data))}, data...)
	if version != 0 {
		b = append(append(b, magic...), version, 0)
	}
	return b
}

// ParseConnData is the inverse of ConnData. It takes anything: b may be padded,
// and a length is cut to what arrived.
func ParseConnData(b []byte) (data []byte, version uint8) {
	if len(b) == 0 {
		return nil, 0
	}
	end := min(1+int(b[0]), len(b))
	if rest := b[end:]; len(rest) >= MarkerSize && string(rest[:len(magic)]) == magic {
		version = rest[len(magic)]
	}
	return b[1:end:end], version
}

// Sizes of a message's parts.
const (
	HeaderSize = 16
	MaxEager   = 4096 // bytes after the header
)

// Each end starts with room for FirstCredits messages of the program, and always
// has room for ControlCredits of the kind Control.
const (
	FirstCredits   = 4
	ControlCredits = 4
)

// A Kind says what follows a header.
type Kind uint8

// The kinds of message.
const (
	Control Kind = 1 + iota // nothing
	Eager                   // the program's message
	Offer                   // an encoded remote region that holds the program's message
	Bundle                  // several of the program's messages, each after its 16-bit length
)

// A Header starts every send on an extended connection. Its counters are
// totals since the connection was made, and wrap.
type Header struct {
	Kind     Kind
	Starved  bool   // this message took the sender's last credit
	Granted  uint32 // how many messages other than Control the sender has had room for
	Fetched  uint32 // how many Offers the sender is done with
	Controls uint32 // how many Control messages the sender has received
}

var be = binary.BigEndian

// Put writes h to the start of b.
func (h *Header) Put(b []byte) {
	last := uint32(h.Kind) << 24
	if h.Starved {
		last |= 1 << 16
	}
	// A fourth word that is never small keeps Wireshark from guessing RPC-over-RDMA.
	be.PutUint64(b, uint64(h.Granted)<<32|uint64(h.Fetched))
	be.PutUint64(b[8:], uint64(h.Controls)<<32|uint64(last))
}

// Parse fills h from a message, and returns what follows the header.
func (h *Header) Parse(message []byte) ([]byte, error) {
	if len(message) < HeaderSize {
		return nil, errors.New("a message is shorter than its header")
	}
	h.Kind, h.Starved = Kind(message[12]), message[13]&1 != 0
	h.Granted, h.Fetched, h.Controls = be.Uint32(message), be.Uint32(message[4:]), be.Uint32(message[8:])
	if h.Kind < Control || h.Kind > Bundle {
		return nil, fmt.Errorf("a message is of the unknown kind %d", h.Kind)
	}
	return message[HeaderSize:], nil
}

// LengthSize is the size of the length before each message of a Bundle.
const LengthSize = 2

// AppendBundled adds a message to the body of a Bundle.
func AppendBundled(body, message []byte) []byte {
	return append(be.AppendUint16(body, uint16(len(message))), message...)
}

// CheckBundle returns an error unless body is one or more whole messages.
func CheckBundle(body []byte) error {
	for len(body) >= LengthSize && len(body) >= LengthSize+int(be.Uint16(body)) {
		if _, body = CutBundled(body); len(body) == 0 {
			return nil
		}
	}
	return errors.New("the messages of a bundle do not add up to its length")
}

// CutBundled takes the first message off a body that has passed CheckBundle.
func CutBundled(body []byte) (message, rest []byte) {
	end := LengthSize + int(be.Uint16(body))
	return body[LengthSize:end], body[end:]
}
