package soft

import (
	"context"
	"net/netip"

	"github.com/weft-rdma/weft/internal/worker"
)

// A Conn is what a program sees of a connection. A transport adds Close.
type Conn struct {
	Local, Remote netip.AddrPort
	Data          []byte // the peer's
	Made          bool

	core    *Core
	changed worker.Signal
	ctx     context.Context
	cancel  context.CancelCauseFunc
}

// Init readies c.
func (c *Conn) Init(core *Core) {
	c.core = core
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
}

// Establish notes that the connection is made.
func (c *Conn) Establish() {
	c.Made = true
	c.changed.Raise()
}

// End notes that the connection is over. Only the first cause counts.
func (c *Conn) End(cause error) {
	c.cancel(cause)
	c.changed.Raise()
}

func (c *Conn) Context() context.Context { return c.ctx }

func (c *Conn) Addrs() (local, remote netip.AddrPort) {
	c.core.Lock()
	defer c.core.Unlock()
	return c.Local, c.Remote
}

func (c *Conn) PeerData() []byte {
	c.core.Lock()
	defer c.core.Unlock()
	return c.Data
}

func (c *Conn) Wait(ctx context.Context) error {
	c.core.Lock()
	defer c.core.Unlock()
	return c.AwaitMade(ctx)
}

// AwaitMade is Wait with the lock held.
func (c *Conn) AwaitMade(ctx context.Context) error {
	if err := c.core.Await(ctx, &c.changed, func() bool { return c.Made || c.ctx.Err() != nil }); err != nil || c.Made {
		return err
	}
	return context.Cause(c.ctx)
}
