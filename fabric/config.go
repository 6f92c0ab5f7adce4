package fabric

import (
	"cmp"
	"fmt"
	"time"

	"github.com/weft-rdma/weft/internal/wire/extended"
	"github.com/weft-rdma/weft/verbs"
)

// A Protocol is what the two ends of a connection speak.
type Protocol uint8

const (
	// Auto is Extended with a weft peer, and Plain with any other.
	Auto Protocol = iota
	// Plain is what libfabric's verbs provider speaks: messages with no headers,
	// which go straight into the receives. Post those in time, and large enough.
	// A receive that is cancelled stays with the device, at its size, for the next to use.
	Plain
	// Extended adds flow control. A message of up to 4096 bytes waits at the
	// peer for its receive. A longer one stays in its buffer until the peer has
	// a receive and reads it from there, so its send completes only then.
	Extended
)

func (p Protocol) String() string {
	if p > Extended {
		return fmt.Sprintf("Protocol(%d)", uint8(p))
	}
	return [...]string{"auto", "plain", "extended"}[p]
}

// MaxConnData is the most connection data, on every device.
const MaxConnData = extended.MaxData

const (
	defaultDepth = 256
	maxDepth     = 1 << 16
)

// Config holds the options of an endpoint.
type Config struct {
	// Protocol other than Auto insists on that protocol.
	Protocol Protocol
	// Data goes to the peer when connecting or accepting: at most [MaxConnData] bytes.
	Data []byte
	// Queue gets the completions of [Endpoint.Post]. By default the endpoint has its own.
	Queue *CompletionQueue
	// RecvDepth is how many receives may be posted, and how many slots of 4 KiB
	// (at least 4) may hold messages that wait for one. SendDepth is how many other operations may be
	// posted. Each is at most 65536, and 256 by default.
	SendDepth, RecvDepth int
	// Timeout is about how long connecting may take, and how long the peer may
	// then be silent before operations fail with [ErrUnreachable]. The dialer's
	// has the greater say at both ends. The default is 25 s.
	Timeout time.Duration
}

func (c *Config) complete(d *Domain) error {
	c.SendDepth, c.RecvDepth = cmp.Or(c.SendDepth, defaultDepth), cmp.Or(c.RecvDepth, defaultDepth)
	switch {
	case c.Protocol > Extended:
		return invalid("there is no %v", c.Protocol)
	case c.Queue != nil && c.Queue.domain != d:
		return invalid("the Queue belongs to another domain")
	case c.SendDepth < 0 || c.RecvDepth < 0 || c.Timeout < 0:
		return invalid("SendDepth is %d, RecvDepth %d and Timeout %v, and none may be negative", c.SendDepth, c.RecvDepth, c.Timeout)
	case c.SendDepth > maxDepth || c.RecvDepth > maxDepth:
		return fmt.Errorf("%w: SendDepth is %d and RecvDepth %d, and the limit of each is %d", ErrLimit, c.SendDepth, c.RecvDepth, maxDepth)
	}
	return checkConnData(c.Data)
}

func checkConnData(data []byte) error {
	if len(data) > MaxConnData {
		return fmt.Errorf("%w: the connection data has %d bytes, and the limit is %d", ErrLimit, len(data), MaxConnData)
	}
	return nil
}

// connConfig returns the options for package verbs, with a marker of the given version unless that is 0.
func (c *Config) connConfig(version uint8) verbs.ConnConfig {
	config := verbs.ConnConfig{Data: extended.ConnData(c.Data, version)}
	if c.Timeout == verbs.Forever {
		config.Timeout, config.ConnectTimeout, config.KeepAlive = verbs.Forever, verbs.Forever, verbs.Forever
	} else if c.Timeout > 0 {
		// Eight tries, each of which the device may round up to twice its length.
		config.Timeout, config.ConnectTimeout, config.KeepAlive = max(c.Timeout/16, 1), c.Timeout, max(c.Timeout/5, 1)
	}
	return config
}
