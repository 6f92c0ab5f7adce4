package dissect

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"time"
)

// A Protocol is what a Packet's Data is.
type Protocol uint8

// The protocols.
const (
	Other       Protocol = iota // nothing that could be RDMA; Why says what
	UDP                         // a datagram's payload
	TCP                         // a segment's payload
	RoCEv1                      // from BTH to ICRC
	InfiniBand                  // from BTH to ICRC
	Unreachable                 // ICMP's word on the UDP datagram that the addresses describe; Why is the cause
)

// A Host is an IP address, a GID, or on native InfiniBand a LID.
type Host struct {
	IP  netip.Addr
	LID uint16
}

func (h Host) String() string {
	if h.IP.IsValid() {
		return h.IP.String()
	}
	return fmt.Sprint("LID ", h.LID)
}

// Flags of a TCP segment.
const (
	FIN = 0x01
	SYN = 0x02
	RST = 0x04
	ACK = 0x10
)

// A Packet is a frame without its lower layers.
type Packet struct {
	Time             time.Time
	Protocol         Protocol
	Why              string
	Src, Dst         Host
	SrcPort, DstPort uint16
	Congested        bool // marked by ECN
	Seq, Ack         uint32
	Flags            uint8
	Data             []byte
	Missing          int // bytes after Data that the snapshot length left out
}

// Reasons for Other.
const (
	NotRDMA   = "packets of other protocols"
	Snapped   = "packets whose headers are cut short by the snapshot length"
	malformed = "packets with malformed headers below RDMA"
	fragment  = "IP fragments, which are not put together"
)

var be = binary.BigEndian

// take removes a header of n bytes. If there are too few, it says why and returns nil.
func (p *Packet) take(n int) []byte {
	if n > len(p.Data) {
		if p.Why = malformed; p.Missing > 0 {
			p.Why = Snapped
		}
		return nil
	}
	header := p.Data[:n]
	p.Data = p.Data[n:]
	return header
}

// limit drops what follows the size bytes that a header counts, such as Ethernet's padding.
func (p *Packet) limit(size int) bool {
	if size < 0 || size > len(p.Data)+p.Missing {
		p.Why = malformed
		return false
	}
	p.Data = p.Data[:min(size, len(p.Data))]
	p.Missing = size - len(p.Data)
	return true
}
