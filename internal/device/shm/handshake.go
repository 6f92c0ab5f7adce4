package shm

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"strings"
	"time"

	"github.com/weft-rdma/weft/internal/device/reliable"
	"github.com/weft-rdma/weft/internal/driver"
)

// Each side of a handshake sends the magic, a 16-bit length and a hello in JSON.
// For a pipe, the dialer then gives its memory, and each side its doorbell.
const (
	family   = "weft shm " // which every version starts with
	version  = "2"
	magic    = family + version + "\n"
	maxHello = 4096
)

var (
	errNotWeft      = errors.New("the peer does not speak the handshake of weft's shm device")
	errOtherVersion = errors.New("the peer is another release of weft")
)

// A hello is a request, or the answer to one.
type hello struct {
	From netip.AddrPort `json:"from,omitzero"`
	To   netip.AddrPort `json:"to,omitzero"`
	Data []byte         `json:"data,omitzero"`

	Reads        int           `json:"reads,omitzero"`
	InboundReads int           `json:"inbound_reads,omitzero"`
	Timeout      time.Duration `json:"timeout,omitzero"`
	Retries      int           `json:"retries,omitzero"`
	RNRRetries   int           `json:"rnr_retries,omitzero"`
	RNRDelay     time.Duration `json:"rnr_delay,omitzero"`

	Rejected  bool   `json:"rejected,omitzero"`
	QueuePair uint32 `json:"queue_pair,omitzero"`
	QKey      uint32 `json:"qkey,omitzero"`

	Device  uint64 `json:"device,omitzero"`  // the sender's id
	Memory  uint64 `json:"memory,omitzero"`  // the id of the pipe's
	Process uint32 `json:"process,omitzero"` // the sender's
}

func helloOf(c driver.ConnConfig) hello {
	return hello{
		Data: c.Data, Reads: driver.Count(c.MaxReads), InboundReads: driver.Count(c.MaxInboundReads), Timeout: c.Timeout,
		Retries: driver.Count(c.Retries), RNRRetries: driver.Count(c.RNRRetries), RNRDelay: c.RNRDelay,
	}
}

func (l *hello) config() driver.ConnConfig {
	count := func(n, limit int) int { return driver.CountOrNone(min(driver.Count(n), limit)) }
	return driver.ConnConfig{
		Data: l.Data, MaxReads: count(l.Reads, reliable.MaxReads), MaxInboundReads: count(l.InboundReads, reliable.MaxReads),
		Timeout: max(l.Timeout, time.Microsecond), Retries: count(l.Retries, 7), RNRRetries: count(l.RNRRetries, 7), RNRDelay: l.RNRDelay,
	}
}

func (l *hello) send(to io.Writer) error {
	text, err := json.Marshal(l)
	if err == nil {
		_, err = to.Write(append(binary.BigEndian.AppendUint16([]byte(magic), uint16(len(text))), text...))
	}
	return err
}

func (l *hello) receive(from io.Reader) error {
	var header [len(magic) + 2]byte
	if _, err := io.ReadFull(from, header[:]); err != nil {
		return err
	}
	size := binary.BigEndian.Uint16(header[len(magic):])
	switch theirs := string(header[:len(magic)]); {
	case theirs != magic && strings.HasPrefix(theirs, family):
		return fmt.Errorf("%w: it speaks version %q of shm, and this one %q: upgrade the older, or use roce or iwarp",
			errOtherVersion, strings.TrimSpace(theirs[len(family):]), version)
	case theirs != magic || size > maxHello:
		return errNotWeft
	}
	text := make([]byte, size)
	if _, err := io.ReadFull(from, text); err != nil {
		return err
	}
	if err := json.Unmarshal(text, l); err != nil {
		return fmt.Errorf("%w: %w", errNotWeft, err)
	}
	if len(l.Data) > maxConnData || l.From.Addr().Zone()+l.To.Addr().Zone() != "" {
		return errNotWeft
	}
	return nil
}
