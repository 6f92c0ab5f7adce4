package demo

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/weft-rdma/weft/fabric"
	"github.com/weft-rdma/weft/internal/base/clock"
)

// The sizes of operations.
const (
	small      = 64
	firstLarge = 8 << 10
	largest    = 4 << 20
)

// briefRounds is how many operations a measurement has, if it is brief.
const briefRounds = 3

// A trial does one operation of size bytes, checks it, and returns how long it took.
type trial func(size int) (time.Duration, error)

// repeat calls do for one spell, and at least once.
func (p *pair) repeat(step *Step, do func() error) error {
	for n, start := 0, time.Now(); n == 0 || time.Since(start) < spell && (!p.brief || n < briefRounds); n++ {
		if err := do(); err != nil {
			return err
		}
		step.Checked++
	}
	return nil
}

func (p *pair) latency(op fabric.Op, try trial) (Step, error) {
	step := Step{Op: op}
	var times []time.Duration
	err := p.repeat(&step, func() error {
		took, err := try(small)
		times = append(times, took)
		return err
	})
	slices.Sort(times)
	step.Latency = times[len(times)/2]
	return step, err
}

// measure adds bandwidth to latency. The size grows by steps, so that a bad network is given only what it can carry.
func (p *pair) measure(op fabric.Op, try trial) (Step, error) {
	step, err := p.latency(op, try)
	if err != nil {
		return step, err
	}
	size := firstLarge
	err = p.repeat(&step, func() error {
		took, err := try(size)
		step.Bytes, step.Time = step.Bytes+int64(size), step.Time+took
		size = min(2*size, largest)
		return err
	})
	return step, err
}

// fresh fills the start of a node's memory with what no earlier round had there.
func (p *pair) fresh(n node, size int) []byte {
	p.round++
	data := n.memory.Bytes()[:size]
	// Wireshark takes a payload with two zero bytes at its offset 2 for a frame with an EtherType.
	const noZeros = 0x8080_8080_8080_8080
	for i := 0; i < size; i += 8 {
		binary.LittleEndian.PutUint64(data[i:], (uint64(p.round)<<32|uint64(i))^noZeros)
	}
	return data
}

func (p *pair) compare(size int) error {
	if !bytes.Equal(p.a.memory.Bytes()[:size], p.b.memory.Bytes()[:size]) {
		return ErrMismatch
	}
	return nil
}

func timed(do func() error) (time.Duration, error) {
	start := clock.Now()
	err := do()
	return clock.Now().Sub(start), err
}

// pass sends a message from one node to the other. The time ends when it has arrived.
func pass(ctx context.Context, from, to node, message []byte) (time.Duration, error) {
	took, err := timed(func() error {
		if err := from.Post(fabric.Operation{Op: fabric.OpSend, Buffer: message}); err != nil {
			return err
		}
		_, err := to.Recv(ctx, to.memory.Bytes()[:len(message)])
		return err
	})
	if err != nil {
		return 0, err
	}
	sent, err := from.Queue().Wait(ctx)
	if err != nil {
		return 0, err
	}
	return took, sent.Err
}

func (p *pair) showSend(ctx context.Context) (Step, error) {
	return p.measure(fabric.OpSend, func(size int) (time.Duration, error) {
		took, err := pass(ctx, p.a, p.b, p.fresh(p.a, size))
		if err != nil {
			return 0, err
		}
		return took, p.compare(size)
	})
}

func (p *pair) showWrite(ctx context.Context) (Step, error) {
	return p.measure(fabric.OpWrite, func(size int) (time.Duration, error) {
		if _, err := pass(ctx, p.b, p.a, nil); err != nil { // B says that it has finished looking
			return 0, err
		}
		data := p.fresh(p.a, size)
		took, err := timed(func() error { return p.a.Write(ctx, data, p.b.memory.Remote()) })
		if err == nil {
			_, err = pass(ctx, p.a, p.b, nil) // B may look once a later message has come
		}
		if err != nil {
			return 0, err
		}
		return took, p.compare(size)
	})
}

func (p *pair) showRead(ctx context.Context) (Step, error) {
	p.fresh(p.b, largest)
	if _, err := pass(ctx, p.b, p.a, nil); err != nil { // B says that the data is ready
		return Step{Op: fabric.OpRead}, err
	}
	return p.measure(fabric.OpRead, func(size int) (time.Duration, error) {
		buffer := p.fresh(p.a, size) // so that a read which does nothing is caught
		took, err := timed(func() error { return p.a.Read(ctx, buffer, p.b.memory.Remote()) })
		if err != nil {
			return 0, err
		}
		return took, p.compare(size)
	})
}

func (p *pair) showAtomic(ctx context.Context) (Step, error) {
	counter, err := p.b.Domain().Alloc(8, fabric.RemoteAtomic)
	if err != nil {
		return Step{Op: fabric.OpFetchAdd}, err
	}
	var expected uint64
	return p.latency(fabric.OpFetchAdd, func(int) (time.Duration, error) {
		return timed(func() error {
			found, err := p.a.FetchAdd(ctx, counter.Remote(), 1)
			if err == nil && found != expected {
				err = fmt.Errorf("%w: the counter is %d after %d additions", ErrMismatch, found, expected)
			}
			expected++
			return err
		})
	})
}
