// Package demo shows each kind of RDMA operation between two nodes, and checks and times it.
package demo

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/weft-rdma/weft/fabric"
	"github.com/weft-rdma/weft/verbs"
)

const (
	// spell is how long one measurement lasts. There are seven.
	spell = 250 * time.Millisecond
	// limit is how long the whole demo may take, however bad the network.
	limit = 7 * time.Second
)

var (
	// ErrMismatch says that an operation gave the wrong data.
	ErrMismatch = errors.New("the data arrived changed")
	// ErrTooSlow says that the demo ran out of time.
	ErrTooSlow = fmt.Errorf("gave up after %v: the network delays or loses too much", limit)
)

// A Step is what one kind of operation did.
type Step struct {
	Op fabric.Op
	// Checked counts the operations, all of which gave the right result.
	Checked int
	// Latency is the median time of a small operation; for a send, until it is received.
	Latency time.Duration
	// Bytes of large operations took Time. An atomic has neither.
	Bytes int64
	Time  time.Duration
}

// Options are the options of [Run]. Both functions are required.
type Options struct {
	// Brief runs only a few small operations, as suits a capture.
	Brief     bool
	Connected func(a, b string) // gets the URLs of the nodes
	Report    func(Step)
}

// Run connects node A to node B, which listens at url, and goes through the operations.
func Run(ctx context.Context, a, b *verbs.Device, url string, o Options) error {
	ctx, cancel := context.WithTimeoutCause(ctx, limit, ErrTooSlow)
	defer cancel()
	p := pair{brief: o.Brief}
	err := p.run(ctx, a, b, url, o)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// A node is one end, with memory that the other may reach.
type node struct {
	*fabric.Endpoint
	memory *fabric.Region
}

type pair struct {
	a, b  node
	brief bool
	round int
}

func (p *pair) run(ctx context.Context, a, b *verbs.Device, url string, o Options) error {
	for n, device := range map[*node]*verbs.Device{&p.a: a, &p.b: b} {
		domain, err := fabric.NewDomain(device)
		if err != nil {
			return err
		}
		defer domain.Close()
		if n.memory, err = domain.Alloc(largest, fabric.RemoteRead|fabric.RemoteWrite); err != nil {
			return err
		}
		if n.Endpoint, err = domain.NewEndpoint(fabric.Config{}); err != nil {
			return err
		}
	}
	if err := p.connect(ctx, url); err != nil {
		return fmt.Errorf("connect: %w", err)
	}
	o.Connected(p.a.LocalURL(), p.b.LocalURL())
	for _, show := range [...]func(context.Context) (Step, error){p.showSend, p.showWrite, p.showRead, p.showAtomic} {
		step, err := show(ctx)
		if err != nil {
			return fmt.Errorf("%v: %w", step.Op, err)
		}
		o.Report(step)
	}
	return nil
}

func (p *pair) connect(ctx context.Context, url string) error {
	listener, err := p.b.Domain().Listen(url, fabric.Config{})
	if err != nil {
		return err
	}
	defer listener.Close()
	if err := p.a.Connect(ctx, listener.URL()); err != nil {
		return err
	}
	request, err := listener.Next(ctx)
	if err != nil {
		return err
	}
	if err := request.Accept(p.b.Endpoint); err != nil {
		return err
	}
	return p.a.Wait(ctx)
}
