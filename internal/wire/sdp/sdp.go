// Package sdp encodes the messages of the Sockets Direct Protocol. All fields are big-endian.
package sdp

import (
	"encoding/binary"
	"fmt"
	"math"
)

var order = binary.BigEndian

// A MID says what a message is.
type MID uint8

// The messages of SDP's combined mode.
const (
	Hello          MID = 0x00
	HelloAck       MID = 0x01
	DisConn        MID = 0x02
	AbortConn      MID = 0x03
	SendSm         MID = 0x04
	RdmaWrCompl    MID = 0x05
	RdmaRdCompl    MID = 0x06
	ModeChange     MID = 0x07
	SrcAvailCancel MID = 0x08
	ChRcvBuf       MID = 0x0B
	ChRcvBufAck    MID = 0x0C
	SinkAvail      MID = 0xFD
	SrcAvail       MID = 0xFE
	Data           MID = 0xFF
)

const (
	// HeaderSize is the size of the base header (the BSDH), which starts every message.
	HeaderSize = 16
	// SrcAvailSize is the size of a SrcAvail before its payload.
	SrcAvailSize = HeaderSize + 16
)

// A Message is what one send carries.
type Message struct {
	MID  MID
	Bufs uint16 // the receives that its sender has posted
	Seq  uint32
	Ack  uint32 // the last Seq that its sender has received

	// Size is the buffer size in ChRcvBuf and ChRcvBufAck, the bytes read in
	// RdmaRdCompl, and the bytes on offer in SrcAvail, Payload included.
	Size uint32
	Key  uint32 // SrcAvail
	Addr uint64 // SrcAvail: of the first byte of Payload

	Payload []byte
}

// HeadersSize returns how much of a message comes before its payload.
func (m MID) HeadersSize() int {
	switch m {
	case SrcAvail:
		return SrcAvailSize
	case RdmaRdCompl, ChRcvBuf, ChRcvBufAck:
		return HeaderSize + 4
	}
	return HeaderSize
}

// AppendHeaders appends all of m that comes before its payload.
func (m *Message) AppendHeaders(b []byte) []byte {
	size := m.MID.HeadersSize()
	b = order.AppendUint16(append(b, byte(m.MID), 0), m.Bufs)
	b = order.AppendUint32(b, uint32(size+len(m.Payload)))
	b = order.AppendUint32(order.AppendUint32(b, m.Seq), m.Ack)
	if size > HeaderSize {
		b = order.AppendUint32(b, m.Size)
	}
	if m.MID == SrcAvail {
		b = order.AppendUint64(order.AppendUint32(b, m.Key), m.Addr)
	}
	return b
}

// ParseHeaders reads the headers at the start of b, and returns the length of the payload that
// they announce. The flags, which mark urgent data and ask for pipelining, are hints and are left out.
func (m *Message) ParseHeaders(b []byte) (payload int, err error) {
	if len(b) < HeaderSize || len(b) < MID(b[0]).HeadersSize() {
		return 0, fmt.Errorf("a message of %d bytes is shorter than its headers", len(b))
	}
	size, length := MID(b[0]).HeadersSize(), order.Uint32(b[4:])
	if length < uint32(size) || length > math.MaxInt32 {
		return 0, fmt.Errorf("a message with %d bytes of headers gives its length as %d", size, length)
	}
	*m = Message{MID: MID(b[0]), Bufs: order.Uint16(b[2:]), Seq: order.Uint32(b[8:]), Ack: order.Uint32(b[12:])}
	if payload = int(length) - size; size > HeaderSize {
		m.Size = order.Uint32(b[HeaderSize:])
	}
	if m.MID != SrcAvail {
		return payload, nil
	}
	m.Key, m.Addr = order.Uint32(b[20:]), order.Uint64(b[24:])
	if m.Size < uint32(payload) || m.Addr+uint64(m.Size) < m.Addr {
		return 0, fmt.Errorf("a SrcAvail that brings %d bytes offers %d at %#x", payload, m.Size, m.Addr)
	}
	return payload, nil
}

// Parse reads the message that is all of b. Payload is a part of b.
func (m *Message) Parse(b []byte) error {
	payload, err := m.ParseHeaders(b)
	if err != nil {
		return err
	}
	if m.Payload = b[m.MID.HeadersSize():]; len(m.Payload) != payload {
		return fmt.Errorf("a message of %d bytes gives its length as %d", len(b), m.MID.HeadersSize()+payload)
	}
	return nil
}
