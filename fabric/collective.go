package fabric

import (
	"context"

	"github.com/weft-rdma/weft/internal/fabric/arith"
)

// ringFrom is the size from which an all-reduce saves more in bytes by a ring than it loses in steps.
const ringFrom = 64 << 10

// Barrier returns once every member has called it.
func (g *Group) Barrier(ctx context.Context) error {
	return g.run(call{name: "barrier"}, func() error { return g.gather(ctx, nil, func(int) int { return 0 }) })
}

// Broadcast gives every member's buffer the bytes of the root's.
func (g *Group) Broadcast(ctx context.Context, buffer []byte, root int) error {
	if root < 0 || root >= g.Size() {
		return invalid("the root is %d, and the group has %d members", root, g.Size())
	}
	return g.run(call{name: "broadcast", length: len(buffer), root: root}, func() error { return g.spread(ctx, buffer, root) })
}

// AllGather fills all with each member's part, in the order of their ranks.
func (g *Group) AllGather(ctx context.Context, part, all []byte) error {
	if len(all) != g.Size()*len(part) {
		return invalid("%d parts of %d bytes do not make %d", g.Size(), len(part), len(all))
	}
	return g.run(call{name: "all-gather", length: len(all)}, func() error {
		copy(all[g.rank*len(part):], part)
		return g.gather(ctx, all, func(rank int) int { return rank * len(part) })
	})
}

// AllReduce combines the members' values, element by element, and leaves the
// result in each one's. Every member gets the same bits, also of floats.
func AllReduce[T Number](ctx context.Context, g *Group, op AtomicOp, values []T) error {
	return allReduce(ctx, g, arith.Op(op), values)
}

func allReduce[T Number](ctx context.Context, g *Group, op arith.Op, values []T) error {
	number, all := arith.TypeOf[T](), arith.Bytes(values)
	if err := arith.Check(op, number); err != nil {
		return invalid("%v", err)
	}
	if !arith.Reduces(op) {
		return invalid("%q is not a reduction", op)
	}
	return g.run(call{name: "all-reduce", length: len(all), atomicKind: atomicKind{op, number}}, func() error {
		arith.SwapWire(number, all)
		defer arith.SwapWire(number, all)
		if len(all) < ringFrom || len(values) < g.Size() {
			return reduceByTree(ctx, g, op, values)
		}
		return reduceByRing(ctx, g, op, values)
	})
}

// combine reduces arrays that are in the wire's byte order.
func combine[T Number](op arith.Op, into, other []T) {
	number := arith.TypeOf[T]()
	arith.SwapWire(number, arith.Bytes(into))
	arith.SwapWire(number, arith.Bytes(other))
	for i := range into {
		into[i] = arith.Combine(op, into[i], other[i], 0)
	}
	arith.SwapWire(number, arith.Bytes(into))
}

// reduceByTree reduces toward rank 0 along a binomial tree, and spreads the result.
func reduceByTree[T Number](ctx context.Context, g *Group, op arith.Op, values []T) error {
	other := make([]T, len(values))
	for distance := 1; distance < g.Size(); distance *= 2 {
		if g.rank&distance != 0 {
			if err := g.exchange(ctx, &transfer{rank: g.rank - distance, buffer: arith.Bytes(values)}, nil); err != nil {
				return err
			}
			break
		}
		if g.rank+distance < g.Size() {
			if err := g.exchange(ctx, nil, &transfer{rank: g.rank + distance, buffer: arith.Bytes(other)}); err != nil {
				return err
			}
			combine(op, values, other)
		}
	}
	return g.spread(ctx, arith.Bytes(values), 0)
}

// reduceByRing passes shares around the ring until each member has one whole, and then gathers those.
func reduceByRing[T Number](ctx context.Context, g *Group, op arith.Op, values []T) error {
	start := func(rank int) int { return int(int64(rank) * int64(len(values)) / int64(g.Size())) }
	share := func(rank int) []T { return values[start(g.wrap(rank)):start(g.wrap(rank)+1)] }
	other := make([]T, len(values)/g.Size()+1)
	for step := 1; step < g.Size(); step++ {
		out, in := share(g.rank-step), share(g.rank-step-1)
		err := g.exchange(ctx, &transfer{rank: g.rank + 1, buffer: arith.Bytes(out)}, &transfer{rank: g.rank - 1, buffer: arith.Bytes(other[:len(in)])})
		if err != nil {
			return err
		}
		combine(op, in, other[:len(in)])
	}
	return g.gather(ctx, arith.Bytes(values), func(rank int) int { return start(rank) * arith.TypeOf[T]().Size() })
}

// spread passes the root's buffer down a binomial tree.
func (g *Group) spread(ctx context.Context, buffer []byte, root int) error {
	place := g.wrap(g.rank - root)
	for distance := 1; distance < g.Size(); distance *= 2 {
		var err error
		if place < distance && place+distance < g.Size() {
			err = g.exchange(ctx, &transfer{rank: g.rank + distance, buffer: buffer}, nil)
		} else if place >= distance && place < 2*distance {
			err = g.exchange(ctx, nil, &transfer{rank: g.rank - distance, buffer: buffer})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// gather fills all, of which each member has the part from start(rank) to the
// next. In each step a member doubles what it has (Bruck's algorithm).
func (g *Group) gather(ctx context.Context, all []byte, start func(rank int) int) error {
	parts := func(peer, first, count int) *transfer {
		end := min(first+count, g.Size())
		return &transfer{peer, all[start(first):start(end)], all[:start(first+count-end)]}
	}
	for have := 1; have < g.Size(); have *= 2 {
		count := min(have, g.Size()-have)
		if err := g.exchange(ctx, parts(g.rank-have, g.rank, count), parts(g.rank+have, g.wrap(g.rank+have), count)); err != nil {
			return err
		}
	}
	return nil
}
