package bench

import (
	"errors"
	"fmt"

	"github.com/weft-rdma/weft/fabric"
	"github.com/weft-rdma/weft/internal/host/address"
)

// benchTag is that of every tagged message.
const benchTag = 0x7765667462656e63

var endpointTypes = map[string]fabric.Type{Tagged: fabric.RDM, Datagram: fabric.DGRAM}

// openTraffic makes the endpoint that carries the traffic, if the connection does not, and returns its port.
func (s *side) openTraffic() (port uint16, err error) {
	kind, apart := endpointTypes[s.Op]
	if !apart {
		return 0, nil
	}
	traffic, err := s.endpoint.Domain().NewEndpoint(fabric.Config{Type: kind, Queue: s.queue})
	if err != nil {
		return 0, err
	}
	if s.traffic = traffic; s.Size > traffic.MaxMessage() {
		return 0, fmt.Errorf("a datagram has at most %d bytes on this device, not %d", traffic.MaxMessage(), s.Size)
	}
	u, err := address.Parse(traffic.LocalURL())
	return u.Port, err
}

// findTraffic learns the address of the server's endpoint at port.
func (c *client) findTraffic(port uint16) error {
	if c.traffic == c.endpoint {
		return nil
	}
	u, err := address.Parse(c.endpoint.RemoteURL())
	u.Port = port
	peer, resolveErr := c.traffic.Resolve(c.ctx, u.String())
	c.peer = peer
	return errors.Join(err, resolveErr)
}

// send posts a message of the traffic.
func (s *side) send(id int, message []byte) error {
	if s.op == fabric.OpSendTagged {
		return s.traffic.Post(fabric.Operation{ID: uint64(id), Op: fabric.OpSendTagged, Flags: s.flags, Tag: benchTag, Peer: s.peer, Buffer: message})
	}
	return s.carrier(id).Post(fabric.Operation{ID: uint64(id), Op: fabric.OpSend, Flags: s.flags, Buffer: message})
}

// receive posts a receive for one.
func (s *side) receive(id int, buffer []byte) error {
	if s.op == fabric.OpSendTagged {
		return s.traffic.Post(fabric.Operation{ID: uint64(id), Op: fabric.OpRecvTagged, Tag: benchTag, Buffer: buffer})
	}
	return s.carrier(id).Post(fabric.Operation{ID: uint64(id), Op: fabric.OpRecv, Buffer: buffer})
}

func isReceive(c *fabric.Completion) bool {
	return c.Op == fabric.OpRecv || c.Op == fabric.OpRecvTagged
}

// sends reports whether the traffic is messages.
func (s *side) sends() bool { return s.op == fabric.OpSend || s.op == fabric.OpSendTagged }
