package ping

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/weft-rdma/weft/internal/base/clock"
	"github.com/weft-rdma/weft/verbs"
)

// grace is how long a round may go on after its context has ended, so that the
// server sees the client leave between rounds.
const grace = time.Second

type client struct {
	endpoint
	source, sink *verbs.Region
}

// Dial pings the server at url and returns how many rounds came back intact.
// The end of ctx is an error only if o has a Count.
func Dial(ctx context.Context, device *verbs.Device, url string, o Options) (rounds int, err error) {
	if err := o.check(); err != nil {
		return 0, err
	}
	var c client
	defer c.close()
	size := cmp.Or(o.Size, DefaultSize)
	if err := c.connect(ctx, device, url, size); err != nil {
		return 0, err
	}
	patient, cancel := outlast(ctx, grace)
	defer cancel()
	for o.wantsMore(rounds) && ctx.Err() == nil {
		fill(c.source.Bytes(), rounds+1)
		start := clock.Now()
		if err := c.ping(patient); err != nil {
			return rounds, fmt.Errorf("ping %d: %w", rounds+1, err)
		}
		rounds++
		o.report(rounds, size, start)
	}
	if rounds < o.Count {
		return rounds, ctx.Err()
	}
	return rounds, nil
}

// outlast returns a context that ends some time after parent does.
func outlast(parent context.Context, by time.Duration) (context.Context, func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(parent))
	stop := context.AfterFunc(parent, func() { time.AfterFunc(by, cancel) })
	return ctx, func() { stop(); cancel() }
}

func (c *client) connect(ctx context.Context, device *verbs.Device, url string, size int) (err error) {
	if err := c.open(device); err != nil {
		return err
	}
	if c.source, err = c.alloc(size, verbs.RemoteRead); err != nil {
		return err
	}
	if c.sink, err = c.alloc(size, verbs.RemoteWrite); err != nil {
		return err
	}
	conn, err := c.qp.Dial(ctx, url, connConfig)
	if err == nil {
		c.own(conn)
	}
	return err
}

func (c *client) ping(ctx context.Context) error {
	source, sink := c.source.Bytes(), c.sink.Bytes()
	sink[len(sink)-1] = 0xFF // even the shortest ping must be seen to arrive
	for _, region := range [...]*verbs.Region{c.source, c.sink} {
		if err := c.send(0, region.Remote()); err != nil {
			return err
		}
		if _, err := c.receive(ctx); err != nil {
			return err
		}
	}
	if bytes.Equal(source, sink) {
		return nil
	}
	at := 0
	for source[at] == sink[at] {
		at++
	}
	return fmt.Errorf("%w: byte %d of %d is %#02x, not %#02x", ErrMismatch, at, len(sink), sink[at], source[at])
}
