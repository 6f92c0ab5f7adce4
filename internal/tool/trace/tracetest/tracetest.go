// Package tracetest builds captures for tests, with gopacket's encoders below RDMA.
package tracetest

import (
	"bytes"
	"io"
	"net"
	"net/netip"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"github.com/weft-rdma/weft/internal/wire/ib"
	"github.com/weft-rdma/weft/internal/wire/mad"
)

// A Capture is a pcap file of raw IP that is being written.
type Capture struct {
	Now  time.Duration // the time of the last packet
	Step time.Duration // from one packet to the next
	Snap int           // the snapshot length, or 0

	file   bytes.Buffer
	writer *pcapgo.Writer
	buffer gopacket.SerializeBuffer
	icrc   ib.ICRC
}

// New starts a capture in memory, with a packet each 100 µs.
func New() *Capture { return NewOn(nil) }

// NewOn starts a capture that goes to out, unless that is nil.
func NewOn(out io.Writer) *Capture {
	c := &Capture{Step: 100 * time.Microsecond, buffer: gopacket.NewSerializeBuffer()}
	if out == nil {
		out = &c.file
	}
	c.writer = pcapgo.NewWriterNanos(out)
	must(c.writer.WriteFileHeader(1<<18, layers.LinkTypeRaw))
	return c
}

// Bytes returns a capture in memory.
func (c *Capture) Bytes() []byte { return c.file.Bytes() }

func must(err error) {
	if err != nil {
		panic(err)
	}
}

// IP adds an IP packet whose layers are of the given protocol.
func (c *Capture) IP(src, dst netip.Addr, protocol layers.IPProtocol, upper ...gopacket.SerializableLayer) {
	from, to := net.IP(src.AsSlice()), net.IP(dst.AsSlice())
	var ip gopacket.SerializableLayer = &layers.IPv6{Version: 6, NextHeader: protocol, SrcIP: from, DstIP: to}
	if src.Is4() {
		ip = &layers.IPv4{Version: 4, Flags: layers.IPv4DontFragment, Protocol: protocol, SrcIP: from, DstIP: to}
	}
	must(gopacket.SerializeLayers(c.buffer, gopacket.SerializeOptions{FixLengths: true}, append([]gopacket.SerializableLayer{ip}, upper...)...))
	frame := c.buffer.Bytes()
	c.Now += c.Step
	info := gopacket.CaptureInfo{Timestamp: time.Unix(1e9, 0).Add(c.Now), Length: len(frame), CaptureLength: len(frame)}
	if c.Snap > 0 {
		info.CaptureLength = min(c.Snap, len(frame))
	}
	must(c.writer.WritePacket(info, frame[:info.CaptureLength]))
}

// UDP adds a datagram.
func (c *Capture) UDP(src, dst netip.AddrPort, payload []byte) {
	header := &layers.UDP{SrcPort: layers.UDPPort(src.Port()), DstPort: layers.UDPPort(dst.Port())}
	c.IP(src.Addr(), dst.Addr(), layers.IPProtocolUDP, header, gopacket.Payload(payload))
}

// TCP adds a segment.
func (c *Capture) TCP(src, dst netip.AddrPort, header layers.TCP, payload []byte) {
	header.SrcPort, header.DstPort = layers.TCPPort(src.Port()), layers.TCPPort(dst.Port())
	c.IP(src.Addr(), dst.Addr(), layers.IPProtocolTCP, &header, gopacket.Payload(payload))
}

// A QP is one end of a RoCEv2 connection.
type QP struct {
	Capture *Capture
	Addr    netip.AddrPort
	Number  uint32
	Peer    *QP
}

// Pair returns queue pairs, numbered from first, on two hosts.
func (c *Capture) Pair(hostA, hostB string, first uint32) (a, b *QP) {
	const sourcePort = 20481 // one that weft might have
	a = &QP{c, netip.AddrPortFrom(netip.MustParseAddr(hostA), sourcePort), first, nil}
	a.Peer = &QP{c, netip.AddrPortFrom(netip.MustParseAddr(hostB), sourcePort+1), first + 1, a}
	return a, a.Peer
}

// Target returns where q's packets go.
func (q *QP) Target() netip.AddrPort { return netip.AddrPortFrom(q.Peer.Addr.Addr(), ib.Port) }

// Packet returns a packet with its ICRC. It is for the peer, unless h names a queue pair.
func (q *QP) Packet(h ib.Header, payload []byte) []byte {
	if h.DestQP == 0 {
		h.DestQP = q.Peer.Number
	}
	packet := make([]byte, h.Opcode.PacketSize(len(payload)))
	copy(h.Put(packet, len(payload)), payload)
	q.Capture.icrc.Reset(q.Addr, q.Target(), len(packet))
	q.Capture.icrc.Seal(packet, 0)
	return packet
}

// Put adds a packet with size bytes of payload.
func (q *QP) Put(h ib.Header, size int) {
	q.Capture.UDP(q.Addr, q.Target(), q.Packet(h, make([]byte, size)))
}

// Send adds a packet that has no field but its PSN.
func (q *QP) Send(opcode ib.Opcode, psn ib.PSN, size int) {
	q.Put(ib.Header{Opcode: opcode, PSN: psn}, size)
}

// Answer adds an acknowledgement or a NAK.
func (q *QP) Answer(syndrome ib.Syndrome, psn ib.PSN) {
	q.Put(ib.Header{Opcode: ib.Acknowledge, Syndrome: syndrome, PSN: psn}, 0)
}

// Manage adds a message of the connection manager, whose IDs are the queue pairs' numbers.
func (q *QP) Manage(m mad.Message) {
	m.LocalID, m.RemoteID, m.QP = q.Number, q.Peer.Number, q.Number
	switch m.Kind {
	case mad.Request, mad.ResolveRequest:
		m.RemoteID = 0
		m.Data = mad.WithIPHeader(netip.AddrPortFrom(q.Addr.Addr(), 50000), q.Peer.Addr.Addr(), m.Data)
	case mad.DisconnectRequest:
		m.QP = q.Peer.Number
	}
	h := ib.Header{Opcode: ib.SendOnly.In(ib.UD), DestQP: mad.QP, SourceQP: mad.QP, QKey: mad.QKey}
	q.Capture.UDP(q.Addr, q.Target(), q.Packet(h, m.Encode()[:]))
}

// Request adds a request for port 7471, with MTU 1024 and the first PSN 0.
func (q *QP) Request(data string) {
	q.Manage(mad.Message{Kind: mad.Request, Service: mad.SpaceTCP.Service(7471), MTU: 1024, Data: []byte(data)})
}

// Connect adds the whole set-up of a connection.
func (q *QP) Connect() {
	q.Request("")
	q.Peer.Manage(mad.Message{Kind: mad.Reply})
	q.Manage(mad.Message{Kind: mad.ReadyToUse})
}
