package capture

import (
	"encoding/binary"
	"math"
	"time"
)

// Blocks and options of pcapng (draft-ietf-opsawg-pcapng, section 4). They are
// written here because gopacket's writer imports all of its decoders.
const (
	sectionHeaderBlock  = 0x0A0D0D0A
	interfaceBlock      = 1
	enhancedPacketBlock = 6

	optionFlags          = 2
	optionTimeResolution = 9
)

// A direction is the low two bits of a packet block's flags.
type direction uint32

const (
	inbound  direction = 1
	outbound direction = 2
)

var le = binary.LittleEndian

// appendPreamble appends a section header and its one interface.
func appendPreamble(b []byte) []byte {
	const (
		byteOrderMagic = 0x1A2B3C4D
		version        = 1 // 1.0
		unknownLength  = math.MaxUint32
		ethernet       = 1
		snapLength     = 256 << 10
		nanoseconds    = 9
	)
	b = endBlock(appendWords(b, sectionHeaderBlock, 0, byteOrderMagic, version, unknownLength, unknownLength), len(b))
	return endBlock(appendWords(b, interfaceBlock, 0, ethernet, snapLength, option(optionTimeResolution, 1), nanoseconds), len(b))
}

func appendPacket(b, frame []byte, at time.Time, way direction) []byte {
	start, stamp, size := len(b), uint64(at.UnixNano()), uint32(len(frame))
	b = appendWords(b, enhancedPacketBlock, 0, 0, uint32(stamp>>32), uint32(stamp), size, size)
	var pad [3]byte
	b = append(append(b, frame...), pad[:-size&3]...)
	return endBlock(appendWords(b, option(optionFlags, 4), uint32(way)), start)
}

func option(code, size uint32) uint32 { return code | size<<16 }

// endBlock ends the options of the block at b[start:], and puts its length at both ends.
func endBlock(b []byte, start int) []byte {
	const endOfOptions = 0
	size := uint32(len(b) - start + 8)
	le.PutUint32(b[start+4:], size)
	return appendWords(b, endOfOptions, size)
}

func appendWords(b []byte, words ...uint32) []byte {
	for _, word := range words {
		b = le.AppendUint32(b, word)
	}
	return b
}
