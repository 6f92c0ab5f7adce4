package fabricsuite

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/weft-rdma/weft/fabric"
)

var cancellations = []behaviour{
	{"ReceivesThatTimeOutLoseNothing", both, timeoutsLoseNothing},
	{"ASendThatNeverStartedCostsNothing", both, unstartedSendCostsNothing},
	{"ACancelledReadLeavesItsBufferAlone", both, cancelledReadLeavesItsBuffer},
	{"AClosedRegionIsLeftAloneByItsRead", both, closedRegionIsLeftAlone},
	{"AClosedRegionIsLeftAloneByItsWriter", both, closedTargetIsLeftAlone},
	{"ClosingARegionCancelsOnlyItsOwnReceive", extended, closedRegionCancelsItsReceive},
	{"AClosedRegionCancelsAFullMultiReceive", weftOnly, closedRegionCancelsAFullMultiReceive},
}

func timeoutsLoseNothing(f *fixture) {
	f.needPatientSends()
	const count, triesEach = 100, 20
	a, b := f.pair(fabric.Config{})
	message := func(i int) []byte { return pattern(i, []int{10, 2 * eager, 1000}[i%3]) }
	due := make(chan int, count)
	f.together(
		func() error {
			for i := range due {
				if err := a.Send(f.ctx, message(i)); err != nil {
					return err
				}
			}
			return nil
		},
		func() error {
			defer close(due)
			random, buffer := rand.New(rand.NewPCG(1, 2)), make([]byte, 2*eager)
			for tries, got := 0, 0; got < count; tries++ {
				if tries%triesEach == 0 && tries < count*triesEach {
					due <- tries / triesEach
				}
				clear(buffer) // which is ours again, however the last call ended
				ctx, cancel := context.WithTimeout(f.ctx, time.Duration(random.IntN(30_000)))
				n, err := b.Recv(ctx, buffer)
				cancel()
				switch {
				case errors.Is(err, context.DeadlineExceeded) && f.ctx.Err() == nil:
				case err != nil:
					return err
				case !bytes.Equal(buffer[:n], message(got)):
					return fmt.Errorf("message %d is wrong, and has %d bytes", got, n)
				default:
					got++
				}
			}
			return nil
		})
}

func unstartedSendCostsNothing(f *fixture) {
	a, b := f.endpoint(f.near, fabric.Config{}), f.endpoint(f.far, fabric.Config{})
	reason := errors.New("the caller's reason")
	ctx, cancel := context.WithTimeoutCause(f.ctx, time.Millisecond, reason)
	defer cancel()
	f.wantError(a.Send(ctx, []byte("too early")), reason)
	f.join(a, b)
	f.wantError(a.Send(ctx, []byte("too late")), context.DeadlineExceeded)
	f.pass(a, b, []byte("in time"))
}

// midway lists delays of which some fall inside a transfer of huge bytes, on any device.
var midway = []time.Duration{12 * time.Microsecond, 40 * time.Microsecond, 500 * time.Microsecond}

// wantLeftAlone reuses buffer, and checks that packets still on their way do not reach it.
func (f *fixture) wantLeftAlone(buffer []byte) {
	f.Helper()
	clear(buffer)
	a, b := f.pair(fabric.Config{})
	f.pass(a, b, make([]byte, long))
	f.pass(b, a, make([]byte, long))
	f.wantBytes(buffer, make([]byte, len(buffer)))
}

// interrupt calls attempt with each delay of midway. It may come too late, and then returns nil.
func (f *fixture) interrupt(want error, attempt func(a *fabric.Endpoint, delay time.Duration) error) {
	f.Helper()
	interrupted := false
	for _, delay := range midway {
		a, b := f.pair(fabric.Config{})
		f.pass(a, b, nil)
		if err := attempt(a, delay); err != nil {
			interrupted = true
			f.wantError(err, want)
		}
	}
	if !interrupted && f.net.Env.Virtual() {
		f.Fatal("no transfer was interrupted")
	}
}

func (f *fixture) source() fabric.Remote {
	region, err := f.far.Register(pattern(1, huge), fabric.RemoteRead)
	f.must(err)
	return region.Remote()
}

func cancelledReadLeavesItsBuffer(f *fixture) {
	source, buffer := f.source(), make([]byte, huge)
	f.interrupt(context.DeadlineExceeded, func(a *fabric.Endpoint, delay time.Duration) error {
		ctx, cancel := context.WithTimeout(f.ctx, delay)
		defer cancel()
		defer f.wantLeftAlone(buffer)
		return a.Read(ctx, buffer, source)
	})
}

func closedRegionIsLeftAlone(f *fixture) {
	source := f.source()
	f.interrupt(fabric.ErrClosed, func(a *fabric.Endpoint, delay time.Duration) error {
		region := f.alloc(f.near, huge)
		f.must(a.Post(fabric.Operation{Op: fabric.OpRead, Buffer: region.Bytes(), Remote: source}))
		time.Sleep(delay)
		f.must(region.Close())
		f.wantLeftAlone(region.Bytes())
		return f.next(a).Err
	})
}

func closedTargetIsLeftAlone(f *fixture) {
	data := pattern(1, huge)
	f.interrupt(fabric.ErrAccess, func(a *fabric.Endpoint, delay time.Duration) error {
		region := f.alloc(f.far, huge)
		f.must(a.Post(fabric.Operation{Op: fabric.OpWrite, Buffer: data, Remote: region.Remote()}))
		time.Sleep(delay)
		f.must(region.Close())
		f.wantLeftAlone(region.Bytes())
		return f.asRefusal(f.next(a).Err)
	})
}

func closedRegionCancelsItsReceive(f *fixture) {
	a, b := f.pair(fabric.Config{})
	region, other := f.alloc(f.far, 8), make([]byte, 8)
	f.post(b, fabric.OpRecv, 0, region.Bytes())
	f.post(b, fabric.OpRecv, 1, other)
	f.must(region.Close())
	f.wantError(f.next(b).Err, fabric.ErrClosed, "region")
	f.must(a.Send(f.ctx, []byte("message")))
	f.wantBytes(other[:f.done(b).Len], []byte("message"))
	f.wantBytes(region.Bytes(), make([]byte, 8))
}

func closedRegionCancelsAFullMultiReceive(f *fixture) {
	f.needRevocableReceives()
	a, b := f.pair(fabric.Config{})
	f.pass(a, b, nil)
	f.post(a, fabric.OpSend, 0, clean())
	f.start(a, fabric.Operation{Op: fabric.OpSendTagged})
	f.must(f.try(b, fabric.Operation{Op: fabric.OpRecvTagged})) // so the first is known
	region := f.alloc(f.far, huge)
	f.post(b, fabric.OpRecvMulti, 0, region.Bytes())
	f.must(region.Close())
	if err := f.next(b).Err; err != nil { // or else the message was quicker
		f.wantError(err, fabric.ErrClosed, "region")
		f.next(b)
		buffer := make([]byte, huge)
		f.must(f.try(b, fabric.Operation{Op: fabric.OpRecv, Buffer: buffer}))
		f.wantBytes(buffer, clean())
	}
}
