package fabric

import (
	"context"

	"github.com/weft-rdma/weft/internal/progress"
)

// do carries out an operation, and waits for it.
func (e *Endpoint) do(ctx context.Context, op Operation) (n int, found uint64, err error) {
	loop := &e.domain.loop
	loop.Lock()
	defer loop.Unlock()
	if err := e.check(&op); err != nil {
		return 0, 0, err
	}
	if op.Op != OpRecv && ctx.Err() != nil {
		return 0, 0, progress.Cancelled(ctx)
	}
	o := e.domain.pool.takeOperation()
	defer e.domain.pool.putOperation(o)
	o.Operation, o.blocking, o.revocable = op, true, ctx.Done() != nil
	e.submit(o)
	done := func() bool { return o.done }
	switch err := loop.Await(ctx, &o.changed, done); {
	case err == nil:
	case o.Op == OpRecv && (o.started || o.filled):
		// Its message is on the way, and the device bounds how long that takes.
		_ = loop.Await(context.Background(), &o.changed, done)
	default:
		if e.cancel(o, err); o.err != nil {
			o.err = err
		}
	}
	return o.n, o.found, o.err
}

// Send sends message. It returns when the buffer is free again, which the
// connection's [Protocol] decides. So if both ends send more than 4096 bytes
// before they receive, one of them must post, or use another goroutine.
func (e *Endpoint) Send(ctx context.Context, message []byte) error {
	_, _, err := e.do(ctx, Operation{Op: OpSend, Buffer: message})
	return err
}

// Recv receives the next message into buffer, and returns its length. After the
// last message of a peer that has closed, it returns [io.EOF].
func (e *Endpoint) Recv(ctx context.Context, buffer []byte) (int, error) {
	n, _, err := e.do(ctx, Operation{Op: OpRecv, Buffer: buffer})
	return n, err
}

// Write copies data to the start of a region of the peer.
func (e *Endpoint) Write(ctx context.Context, data []byte, to Remote) error {
	_, _, err := e.do(ctx, Operation{Op: OpWrite, Buffer: data, Remote: to})
	return err
}

// Read fills buffer from the start of a region of the peer.
func (e *Endpoint) Read(ctx context.Context, buffer []byte, from Remote) error {
	_, _, err := e.do(ctx, Operation{Op: OpRead, Buffer: buffer, Remote: from})
	return err
}

// FetchAdd atomically adds delta to the uint64 at the start of a region of the
// peer, which is in the peer's byte order, and returns what was there.
func (e *Endpoint) FetchAdd(ctx context.Context, at Remote, delta uint64) (uint64, error) {
	_, found, err := e.do(ctx, Operation{Op: OpFetchAdd, Remote: at, Value: delta})
	return found, err
}

// CompareSwap atomically stores value at such a place if expected is there, and
// returns what was there.
func (e *Endpoint) CompareSwap(ctx context.Context, at Remote, expected, value uint64) (uint64, error) {
	_, found, err := e.do(ctx, Operation{Op: OpCompareSwap, Remote: at, Value: value, Compare: expected})
	return found, err
}
