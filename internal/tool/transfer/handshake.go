package transfer

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/weft-rdma/weft/fabric"
)

// Connection data starts with magic. Bytes past the fields that a version knows are ignored.
const (
	magic   = "weftcopy"
	version = 1
)

// The limits of the ring that a receiver may offer.
const (
	maxSlots = 64
	maxRing  = 64 << 20
)

// A hello is the sender's connection data.
type hello struct {
	oldest, newest uint8 // the versions that it speaks
	total          int64 // bytes of file data that it expects to send
}

func (h hello) encode() []byte {
	return binary.BigEndian.AppendUint64(append([]byte(magic), h.oldest, h.newest), uint64(h.total))
}

func parseHello(data []byte) (hello, error) {
	b, ok := bytes.CutPrefix(data, []byte(magic))
	if !ok || len(b) < 10 {
		return hello{}, ErrNotSender
	}
	return hello{b[0], b[1], max(int64(binary.BigEndian.Uint64(b[2:])), 0)}, nil
}

// A welcome is the receiver's connection data.
type welcome struct {
	slots int
	ring  fabric.Remote
}

// remoteSize is the length of an encoded [fabric.Remote].
const remoteSize = 24

func (w welcome) slotSize() int { return int(w.ring.Len) / w.slots }

func (w welcome) encode() []byte {
	b, _ := w.ring.AppendBinary(append([]byte(magic), version, byte(w.slots))) // never fails
	return b
}

func parseWelcome(data []byte) (w welcome, err error) {
	b, ok := bytes.CutPrefix(data, []byte(magic))
	switch {
	case !ok || len(b) < 2+remoteSize:
		return w, ErrNotReceiver
	case b[0] != version:
		return w, violation("it chose version %d, which was not offered", b[0])
	}
	if err := w.ring.UnmarshalBinary(b[2 : 2+remoteSize]); err != nil {
		return w, violation("its ring cannot be read: %v", err)
	}
	if w.slots = int(b[1]); w.slots < 1 || w.slots > maxSlots || w.ring.Len > maxRing || w.slotSize() == 0 {
		return w, violation("its ring has %d bytes in %d slots, and the limits are %d and %d", w.ring.Len, w.slots, maxRing, maxSlots)
	}
	return w, nil
}

// The first byte after the magic of a refusal. Text follows it.
const (
	refusedForGood = iota
	refusedBusy
)

var errBusy = errors.New("the receiver is busy with other senders")

func encodeRefusal(code byte, reason string) []byte {
	b := append(append([]byte(magic), code), reason...)
	return b[:min(len(b), fabric.MaxConnData)]
}

func parseRefusal(data []byte) error {
	b, ok := bytes.CutPrefix(data, []byte(magic))
	switch {
	case !ok || len(b) == 0:
		return fmt.Errorf("%w: it refused the connection", ErrNotReceiver)
	case b[0] == refusedBusy:
		return errBusy
	}
	return fmt.Errorf("the receiver refused: %s", Printable(string(b[1:])))
}
