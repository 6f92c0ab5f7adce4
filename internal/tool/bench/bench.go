// Package bench measures latency, bandwidth and message rate through package
// fabric or sdp, with default options, as a program would use it.
//
// Each case has a connection of its own. The client sends the case and the
// server its region, both as JSON; the traffic follows; an empty message from
// the client ends it, and the server answers with what it received.
package bench

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/weft-rdma/weft/fabric"
	"github.com/weft-rdma/weft/internal/tool/units"
	"github.com/weft-rdma/weft/verbs"
)

// The values of a Case's fields.
const (
	Send     = "send"
	Write    = "write"
	Read     = "read"
	Atomic   = "atomic"
	Tagged   = "tagged"
	Datagram = "dgram"
	Stream   = "stream"

	Latency   = "latency"
	Bandwidth = "bandwidth"
	Rate      = "rate"

	Allocated = "weft"
	Heap      = "heap"
)

const (
	// MaxSize bounds the memory that a client can make a server take.
	MaxSize = 1 << 30
	// MaxConnections does the same for a case's connections.
	MaxConnections = 1 << 14
	// maxInFlight is the most messages that are posted and not yet confirmed.
	maxInFlight = 64
	// verifyBytes bounds the memory in which messages in flight are kept apart, to check each.
	verifyBytes = 16 << 20
)

// A Case is one measurement.
type Case struct {
	Op     string `json:"op"`
	Mode   string `json:"mode"`
	Size   int    `json:"size"`
	Memory string `json:"memory"`
	Verify bool   `json:"verify"`
	// Wait makes both ends block where they would poll.
	Wait bool `json:"wait"`
	// Connections is how many the messages take in turn.
	Connections int           `json:"connections"`
	Time        time.Duration `json:"-"`
	// Device has the options of the device that a stream opens for itself.
	Device verbs.Config `json:"-"`
}

// Check returns an error if c cannot be run.
func (c *Case) Check() error {
	if err := cmp.Or(oneOf("operation", c.Op, Send, Write, Read, Atomic, Tagged, Datagram, Stream),
		oneOf("mode", c.Mode, Latency, Bandwidth, Rate), oneOf("memory", c.Memory, Allocated, Heap)); err != nil {
		return err
	}
	switch {
	case c.Op == Atomic && c.Size != 8:
		return fmt.Errorf("an atomic has 8 bytes, not %d", c.Size)
	case c.Size < 1 || c.Size > MaxSize:
		return fmt.Errorf("the size is %d bytes, and must be from 1 to %s", c.Size, units.FormatSize(MaxSize))
	case c.Connections < 1 || c.Connections > MaxConnections:
		return fmt.Errorf("there must be from 1 to %d connections, not %d", MaxConnections, c.Connections)
	case c.Connections > 1 && c.Op != Send:
		return fmt.Errorf("only %s can use several connections, not %s", Send, c.Op)
	case c.Wait && c.Op == Datagram:
		return errors.New("datagrams cannot be waited for, as they may be lost")
	case c.Wait && c.Op == Write && c.Mode == Latency:
		return errors.New("the latency of a write cannot be measured by waiting, as its target has no completion to wait for")
	}
	return nil
}

func oneOf(name, value string, allowed ...string) error {
	if !slices.Contains(allowed, value) {
		return fmt.Errorf("there is no %s %q: choose %s", name, value, strings.Join(allowed, ", "))
	}
	return nil
}

// inFlight returns how many messages may be under way.
func (c *Case) inFlight() int {
	switch {
	case c.Mode == Latency:
		return 1
	case c.Verify:
		return min(maxInFlight, max(2, verifyBytes/c.Size))
	}
	return maxInFlight
}

// A Result is what a Case measured.
type Result struct {
	Case
	Messages int     `json:"messages"`
	Seconds  float64 `json:"seconds"`

	// Of half a round trip; for a read or an atomic, of the whole operation.
	LatencyUS float64 `json:"latency_us,omitzero"`
	P50US     float64 `json:"p50_us,omitzero"`
	P99US     float64 `json:"p99_us,omitzero"`

	// Of what the receiver has confirmed, one way.
	MBPerS   float64 `json:"mb_per_s"`
	MsgsPerS float64 `json:"msgs_per_s"`
}

// A note is a message that is not part of the traffic.
type note struct {
	Case     Case   `json:"case,omitzero"`
	Region   []byte `json:"region,omitzero"` // an encoded fabric.Remote
	Port     uint16 `json:"port,omitzero"`   // of a listener for a stream or more connections, or of an endpoint without any
	Received int    `json:"received,omitzero"`
	Error    string `json:"error,omitzero"`
}

var operations = map[string]fabric.Op{
	Send: fabric.OpSend, Write: fabric.OpWrite, Read: fabric.OpRead, Atomic: fabric.OpFetchAdd, Tagged: fabric.OpSendTagged, Datagram: fabric.OpSend,
}
