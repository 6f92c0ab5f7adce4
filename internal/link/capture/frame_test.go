package capture

import (
	"bytes"
	"hash/crc32"
	"net/netip"
	"slices"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"pgregory.net/rapid"

	"github.com/weft-rdma/weft/internal/link"
)

// reference has gopacket build the IP packet that a frame should hold.
func reference(t *rapid.T, r link.Route, id uint16, flags layers.IPv4Flag, payload []byte) []byte {
	src, dst := r.Src.Addr().Unmap().AsSlice(), r.Dst.Addr().Unmap().AsSlice()
	var ip interface {
		gopacket.NetworkLayer
		gopacket.SerializableLayer
	} = &layers.IPv6{Version: 6, TrafficClass: r.TrafficClass, NextHeader: 17, HopLimit: 64, SrcIP: src, DstIP: dst}
	if len(src) == 4 {
		ip = &layers.IPv4{Version: 4, TOS: r.TrafficClass, Id: id, Flags: flags, TTL: 64, Protocol: 17, SrcIP: src, DstIP: dst}
	}
	udp := &layers.UDP{SrcPort: layers.UDPPort(r.Src.Port()), DstPort: layers.UDPPort(r.Dst.Port())}
	if err := udp.SetNetworkLayerForChecksum(ip); err != nil {
		t.Fatal(err)
	}
	buffer, options := gopacket.NewSerializeBuffer(), gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}
	if err := gopacket.SerializeLayers(buffer, options, ip, udp, gopacket.Payload(payload)); err != nil {
		t.Fatal(err)
	}
	return buffer.Bytes()
}

func expectFrame(t *rapid.T, r link.Route, payload, want []byte) {
	frame := new(framer).frame(onWire(r), payload)
	etherType := map[byte]layers.EthernetType{4: layers.EthernetTypeIPv4, 6: layers.EthernetTypeIPv6}[want[0]>>4]
	if be.Uint16(frame[12:]) != uint16(etherType) || !bytes.Equal(frame[14:], want) {
		t.Fatalf("the frame is %x, want %v %x", frame, etherType, want)
	}
}

func TestFramesHaveTheRoutesHeadersAndValidChecksums(t *testing.T) {
	routes := []link.Route{
		there,
		{Src: netip.MustParseAddrPort("[::ffff:192.0.2.1]:1"), Dst: there.Dst},
		{Src: netip.MustParseAddrPort("[fe80::1%eth0]:1"), Dst: netip.MustParseAddrPort("[fe80::2]:4791"), TrafficClass: 0xB9},
	}
	rapid.Check(t, func(t *rapid.T) {
		short := rapid.SliceOfN(rapid.Byte(), 1, 15).Draw(t, "payload")
		for _, r := range routes {
			for _, payload := range [][]byte{short, bytes.Repeat([]byte("no ICRC"), 601)} {
				expectFrame(t, r, payload, reference(t, r, 0, layers.IPv4DontFragment, payload))
			}
		}
	})
}

func TestFramesHaveTheIdentificationThatTheICRCCovers(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		id := rapid.Uint16().Draw(t, "identification")
		flags := rapid.SampledFrom([]layers.IPv4Flag{0, layers.IPv4DontFragment}).Draw(t, "flags")
		packet := rapid.SliceOfN(rapid.Byte(), 16, 100).Draw(t, "packet")
		masked := reference(t, there, id, flags, packet)
		for _, variant := range []int{1, 8, 10, 11, 26, 27, 32} {
			masked[variant] = 0xFF
		}
		covered := slices.Concat(bytes.Repeat([]byte{0xFF}, 8), masked[:len(masked)-4])
		le.PutUint32(packet[len(packet)-4:], crc32.ChecksumIEEE(covered))
		expectFrame(t, there, packet, reference(t, there, id, flags, packet))
	})
}
