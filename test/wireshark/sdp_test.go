//go:build interop

package wireshark

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	wire "github.com/weft-rdma/weft/internal/wire/sdp"
	"github.com/weft-rdma/weft/sdp"
)

func sdpMessage(mid wire.MID, more fields) fields {
	all := fields{".infiniband_sdp.bsdh.mid": uint8(mid)}
	for name, value := range more {
		all[".infiniband_sdp."+name] = value
	}
	return all
}

func TestTsharkDecodesEveryKindOfSDPMessage(t *testing.T) {
	capture := filepath.Join(t.TempDir(), "sdp.pcapng")
	var port uint16
	synctest.Test(t, func(t *testing.T) {
		s := newStage(t, capture, netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2"))
		listener, err := (&sdp.ListenConfig{Config: sdp.Config{Device: s.devices[1], BufferSize: 4096}}).Listen("192.0.2.2:7471")
		check(t, err)
		defer listener.Close()
		client, err := (&sdp.Dialer{Config: sdp.Config{Device: s.devices[0], BufferSize: 4096}}).Dial(t.Context(), listener.URL())
		check(t, err)
		server, err := listener.Accept()
		check(t, err)
		port = client.LocalAddr().(sdp.Addr).AddrPort.Port()
		converseBySDP(t, client.(*sdp.Conn), server.(*sdp.Conn))
	})
	expectFrames(t, capture, []fields{
		sdpMessage(wire.HelloAck, fields{"bsdh.bufs": 8, "bsdh.len": 196}),
		sdpMessage(wire.Data, fields{"bsdh.bufs": 8, "bsdh.len": 16 + 5, "bsdh.mseq": 1, "bsdh.mseqack": 0}),
		sdpMessage(wire.Data, fields{"bsdh.len": 16}),
		sdpMessage(wire.ChRcvBuf, fields{"bsdh.len": 20}),
		sdpMessage(wire.ChRcvBufAck, fields{"bsdh.len": 20}),
		sdpMessage(wire.DisConn, fields{"bsdh.len": 16}),
		sdpMessage(wire.AbortConn, fields{"bsdh.len": 16}),
	})

	// The dissector learns of a connection from its request, and so needs a second pass for the Hello.
	hello := fmt.Sprintf("@bsdh.mid == 0 && @bsdh.bufs == 8 && @bsdh.len == 92 && @bsdh.mseq == 0 && @hh.majv == 2 && @hh.minv == 2 && "+
		"@hh.ipv == 4 && @hh.maxadverts == 1 && @hh.desremrcvsz == 4096 && @hh.localrcvsz == 4096 && @hh.localport == %d && "+
		"@hh.src_ip == ::192.0.2.1 && @hh.dst_ip == ::192.0.2.2", port)
	if got := tshark(t, capture, "-2", "-Y", strings.ReplaceAll(hello, "@", "infiniband_sdp.")); !strings.Contains(got, "ConnectRequest(SDP Hello)") {
		t.Errorf("the Hello is shown as %q", got)
	}

	// It takes the later packets of a send for messages, and cannot show Data
	// without a payload, which is how SDP updates credits.
	const laterPacket, update = "infiniband.bth.opcode in {1, 2}", "infiniband_sdp.bsdh.mid == 0xff && infiniband_sdp.bsdh.len == 16"
	expectNone(t, capture, "(_ws.malformed || _ws.expert.severity >= warning) && !("+laterPacket+") && !("+update+")")
	expectNone(t, capture, "infiniband.bth.opcode in {0, 4} && !infiniband_sdp")
}

func converseBySDP(t *testing.T, client, server *sdp.Conn) {
	buffer := make([]byte, 100_000)
	for _, size := range []int{5, 100_000, 99_000, 99_000} {
		go func() { _, _ = client.Write(make([]byte, size)) }()
		_, err := io.ReadFull(server, buffer[:size])
		check(t, err)
		synctest.Wait()
	}
	check(t, client.CloseWrite())
	time.Sleep(time.Millisecond)
	check(t, errors.Join(server.SetLinger(0), server.Close(), client.Close()))
}
