package fabricsuite

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/weft-rdma/weft/fabric"
)

var endings = []behaviour{
	{"EOFFollowsTheLastMessage", both, eofFollowsTheLastMessage},
	{"MessagesThatArrivedOutliveThePeer", extended, messagesOutliveThePeer},
	{"ASendSucceedsThoughItsReceiverClosesAtOnce", both, sendSucceedsBeforeClose},
	{"AnAbortIsNeverEOF", both, abortIsNeverEOF},
	{"ACutIsNeverEOF", both, cutIsNeverEOF},
	{"NothingFollowsAMessageThatWasCutOff", extended, nothingFollowsACutMessage},
	{"ADeadPeerIsUnreachableWithinTheTimeout", both, deadPeerIsUnreachable},
}

func (f *fixture) wantEOF(e *fabric.Endpoint) {
	f.Helper()
	if n, err := e.Recv(f.ctx, make([]byte, 8)); n != 0 || err != io.EOF { //nolint:errorlint // EOF is never wrapped
		f.Fatalf("got %d bytes and %v, want io.EOF", n, err)
	}
}

func eofFollowsTheLastMessage(f *fixture) {
	a, b := f.pair(fabric.Config{})
	f.post(b, fabric.OpRecv, 0, make([]byte, long))
	f.post(b, fabric.OpRecv, 1, make([]byte, long))
	f.must(a.Send(f.ctx, make([]byte, long)))
	f.must(a.Close())
	f.done(b)
	f.wantError(f.next(b).Err, io.EOF)
	f.wantEOF(b)
	f.wantError(b.Send(f.ctx, nil), fabric.ErrDisconnected)
	f.must(b.Close())
	_, err := b.Recv(f.ctx, nil)
	f.wantError(err, fabric.ErrClosed)
}

func messagesOutliveThePeer(f *fixture) {
	a, b := f.pair(fabric.Config{})
	for i := range 20 {
		f.must(a.Send(f.ctx, pattern(i, eager)))
	}
	f.offer(b)
	f.must(a.Close())
	f.wantError(f.next(b).Err, fabric.ErrDisconnected)
	buffer := make([]byte, eager)
	for i := range 20 {
		n, err := b.Recv(f.ctx, buffer)
		f.must(err)
		f.wantBytes(buffer[:n], pattern(i, eager))
	}
	f.wantEOF(b)
}

func sendSucceedsBeforeClose(f *fixture) {
	rounds := f.rounds(20, 20)
	if f.net.Env.Virtual() { // where waiting out heavy loss takes no time
		rounds, f.far = 100, f.domainOn(f.net.OpenFaulty("loss=0.2"))
	}
	for round := range rounds {
		a, b := f.pair(fabric.Config{})
		message := pattern(round, []int{1, 2 * eager}[round%2])
		buffer := make([]byte, len(message))
		receive := func() error { _, err := b.Recv(f.ctx, buffer); return err }
		if !f.patient() {
			f.post(b, fabric.OpRecv, 0, buffer)
			receive = func() error { c, err := b.Queue().Wait(f.ctx); return errors.Join(err, c.Err) }
		}
		f.together(
			func() error { return a.Send(f.ctx, message) },
			func() error { return errors.Join(receive(), b.Close()) })
		f.wantEOF(a)
		f.must(a.Close())
	}
}

func abortIsNeverEOF(f *fixture) {
	f.needPatientSends()
	a, b := f.pair(fabric.Config{})
	if f.onAdapter() && a.Protocol() == fabric.Plain {
		f.Skip("an adapter's connection manager does not tell an abort from a close")
	}
	f.pass(b, a, nil)
	switch {
	case f.protocol == fabric.Plain && !hasSlots(f.near):
		// A receive that the device has cannot be taken back.
		region := f.alloc(f.near, 8)
		f.post(a, fabric.OpRecv, 0, region.Bytes())
		f.must(region.Close())
		f.wantError(a.Send(f.ctx, nil), fabric.ErrClosed, "cancelled")
		f.must(a.Close())
	case f.protocol == fabric.Plain || f.slotted():
		f.cancelUnderWay(func(ctx context.Context) error { return f.sendUntilReceived(ctx, a, make([]byte, long)) })
		f.wantError(a.Send(f.ctx, nil), fabric.ErrClosed, "cancelled")
		f.must(a.Close())
	case !f.net.Env.Virtual() && (isBrief(f.net.Env) || f.net.Env.Portable || f.net.Env.Faults != ""):
		f.Skip("it takes a second")
	default:
		f.start(a, fabric.Operation{Op: fabric.OpSendTagged, Flags: fabric.Silent | fabric.Delivered})
		f.wantError(a.Close(), fabric.ErrUndelivered, "silent")
	}
	f.wantError(b.Send(f.ctx, make([]byte, long)), fabric.ErrAborted)
	for range 3 {
		_, err := b.Recv(f.ctx, make([]byte, long))
		f.wantError(err, fabric.ErrAborted)
	}
}

// untilReceived returns the flags of a send that does not end before it has met a receive.
func (f *fixture) untilReceived() fabric.Flags {
	if f.protocol == fabric.Plain {
		return 0
	}
	return fabric.Delivered
}

func (f *fixture) sendUntilReceived(ctx context.Context, e *fabric.Endpoint, message []byte) error {
	_, err := e.Do(ctx, f.aimed(e, fabric.Operation{Buffer: message, Flags: f.untilReceived()}))
	return err
}

func cutIsNeverEOF(f *fixture) {
	const faults = "cut=0.05"
	if err := f.net.Takes(faults); err != nil {
		f.wantError(err, fabric.ErrInvalid, "cannot have")
		f.Skip(err)
	}
	faulty := f.domainOn(f.net.OpenFaulty(faults))
	for round := range 10 {
		a, b := f.endpoint(faulty, fabric.Config{}), f.endpoint(f.near, fabric.Config{})
		f.join(b, a)
		message := pattern(round, []int{10, long}[round%2])
		for buffer := make([]byte, len(message)); ; clear(buffer) {
			f.post(b, fabric.OpRecv, 0, buffer)
			sendErr := a.Send(f.ctx, message)
			c := f.next(b)
			if sendErr != nil {
				f.wantError(sendErr, fabric.ErrUnreachable)
			}
			if c.Err != nil {
				f.wantError(c.Err, fabric.ErrUnreachable)
				break
			}
			f.wantBytes(buffer[:c.Len], message)
		}
		for _, e := range []*fabric.Endpoint{a, b} {
			_, err := e.Recv(f.ctx, nil)
			f.wantError(err, fabric.ErrUnreachable)
		}
	}
}

func nothingFollowsACutMessage(f *fixture) {
	a, b := f.pair(fabric.Config{})
	f.offer(a)
	f.must(a.Send(f.ctx, nil)) // so the long one has been offered
	f.must(a.Close())
	f.wantError(f.next(a).Err, fabric.ErrClosed)
	for range 3 { // the short message would leave a gap, and EOF would hide the loss
		_, err := b.Recv(f.ctx, make([]byte, long))
		f.wantError(err, fabric.ErrDisconnected, "middle of a message")
	}
}

func deadPeerIsUnreachable(f *fixture) {
	if !f.net.Env.Virtual() {
		f.Skip("only a simulated network can lose a machine")
	}
	remote := f.alloc(f.far, long).Remote()
	for _, timeout := range []time.Duration{100 * time.Millisecond, time.Second, 5 * time.Second} {
		f.net.Wire.SetFilter(nil)
		config := fabric.Config{Timeout: timeout}
		var tasks []func() error
		for _, op := range []fabric.Operation{
			{Op: fabric.OpSend}, {Op: fabric.OpRecv},
			{Op: fabric.OpSend, Buffer: make([]byte, long)},
			{Op: fabric.OpRead, Buffer: make([]byte, long), Remote: remote},
		} {
			a, b := f.pair(config)
			f.pass(b, a, nil)
			tasks = append(tasks, func() error {
				if err := a.Post(op); err != nil {
					return err
				}
				c, err := a.Queue().Wait(f.ctx)
				return errors.Join(err, c.Err)
			})
		}
		url := f.listen(f.far, config).URL()
		tasks = append(tasks, func() error { _, err := f.near.Dial(f.ctx, url, config); return err })
		f.net.Isolate(f.far.Device())
		for i, task := range tasks {
			tasks[i] = func() error {
				start := time.Now()
				err := task()
				if took := time.Since(start); !errors.Is(err, fabric.ErrUnreachable) || took < timeout/3 || took > timeout*3/2 {
					f.Errorf("with a timeout of %v, case %d ended after %v with %v", timeout, i, took, err)
				}
				return nil
			}
		}
		f.together(tasks...)
	}
}
