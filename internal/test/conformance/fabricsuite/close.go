package fabricsuite

import (
	"errors"
	"io"
	"slices"
	"sync"

	"github.com/weft-rdma/weft/fabric"
)

var closings = []behaviour{
	{"ObjectsCloseInAnyOrderUnderTraffic", reliable, objectsCloseInAnyOrder},
	{"CloseCompletesEachOperationOnce", reliable, closeCompletesEachOnce},
	{"AClosedDeviceEndsEveryWait", both, closedDeviceEndsEveryWait},
	{"AClosedListenerEndsAHundredDials", auto, closedListenerEndsDials},
	{"AClosedDomainRefusesEverything", auto, closedDomainRefuses},
}

// untilError returns a task that repeats step until it fails, which only the fixture's timeout may not cause.
func (f *fixture) untilError(started *sync.WaitGroup, step func() error) func() error {
	started.Add(1)
	return func() error {
		err := step()
		for started.Done(); err == nil; {
			err = step()
		}
		return f.ctx.Err()
	}
}

// orders returns every order of items.
func orders[T any](items []T) (all [][]T) {
	if len(items) == 0 {
		return [][]T{nil}
	}
	for i, first := range items {
		for _, rest := range orders(slices.Concat(items[:i], items[i+1:])) {
			all = append(all, append(rest, first))
		}
	}
	return all
}

func objectsCloseInAnyOrder(f *fixture) {
	for i, order := range orders([]string{"endpoint", "region", "queue", "domain", "device"}) {
		if f.net.Env.Virtual() && (f.kind == fabric.MSG || soak) || i%11 == 0 {
			f.closeUnderTraffic(order)
		}
	}
}

func (f *fixture) closeUnderTraffic(order []string) {
	const size = 2 * eager
	d := f.domainOn(f.net.Open())
	queue, err := d.NewCompletionQueue()
	f.must(err)
	a, b := f.endpoint(d, fabric.Config{Queue: queue}), f.endpoint(f.far, fabric.Config{})
	f.join(a, b)
	region, target, buffer := f.alloc(d, 3*size), f.alloc(f.far, size).Remote(), make([]byte, size)
	objects := map[string]io.Closer{"endpoint": a, "region": region, "queue": queue, "domain": d, "device": d.Device()}
	memory, exposed := region.Bytes(), region.Remote().Slice(2*size, 3*size)
	send := func() error { return a.SendTo(f.ctx, memory[:size], b.Addr()) }
	receive := func() error { return f.try(b, fabric.Operation{Op: fabric.OpRecv, Buffer: buffer}) }
	if !f.patient() { // each message waits for its receive to be posted
		send = func() error {
			if err := b.Post(fabric.Operation{Op: fabric.OpRecv, Buffer: buffer}); err != nil {
				return err
			}
			if err := a.Send(f.ctx, memory[:size]); err != nil {
				return err
			}
			c, err := b.Queue().Wait(f.ctx)
			return errors.Join(err, c.Err)
		}
		receive = func() error { return b.Read(f.ctx, make([]byte, 8), exposed) }
	}
	var started sync.WaitGroup
	f.together(
		f.untilError(&started, send),
		f.untilError(&started, receive),
		f.untilError(&started, func() error {
			return f.try(b, fabric.Operation{Op: fabric.OpWrite, Buffer: []byte("poke"), Remote: exposed})
		}),
		f.untilError(&started, func() error {
			if err := a.Post(f.aimed(a, fabric.Operation{Op: fabric.OpRead, Buffer: memory[size : 2*size], Remote: target})); err != nil {
				return err
			}
			c, err := queue.Wait(f.ctx)
			return errors.Join(err, c.Err)
		}),
		func() (err error) {
			started.Wait()
			for _, name := range slices.Concat(order, order) {
				err = errors.Join(err, f.amidTraffic(objects[name].Close()))
			}
			if f.kind == fabric.RDM { // whose receives outlive any peer
				err = errors.Join(err, f.amidTraffic(b.Close()))
			}
			return err
		})
	f.must(f.amidTraffic(b.Close()))
}

func closeCompletesEachOnce(f *fixture) {
	f.needPatientSends()
	const count = 40
	a, _ := f.pair(fabric.Config{})
	for i := range count {
		op := fabric.Operation{ID: uint64(i), Op: fabric.OpRecv, Buffer: make([]byte, []int{2 * eager, long}[i/2%2])}
		if i%2 == 0 {
			op.Op, op.Flags = fabric.OpSend, f.untilReceived()
		}
		f.start(a, op)
	}
	f.must(a.Close())
	seen := map[uint64]bool{}
	for range count {
		c := f.next(a)
		f.wantError(c.Err, fabric.ErrClosed)
		seen[c.ID] = true
	}
	_, err := a.Queue().Wait(f.ctx)
	if f.wantError(err, fabric.ErrClosed); len(seen) != count {
		f.Fatalf("%d of %d operations completed", len(seen), count)
	}
	f.wantError(a.Post(fabric.Operation{}), fabric.ErrClosed)
}

// failsWith returns a task that succeeds if task fails with one of wanted.
func failsWith(task func() error, wanted ...error) func() error {
	return func() error {
		err := task()
		if slices.ContainsFunc(wanted, func(want error) bool { return errors.Is(err, want) }) {
			return nil
		}
		return errors.Join(errors.New("a call did not fail as it should"), err)
	}
}

func closedDeviceEndsEveryWait(f *fixture) {
	f.needPatientSends()
	a, _ := f.pair(fabric.Config{})
	l, silent := f.listen(f.near, fabric.Config{}), f.listen(f.far, fabric.Config{})
	unconnected := f.endpoint(f.near, fabric.Config{})
	f.post(a, fabric.OpRecv, 0, nil)
	f.together(
		failsWith(func() error { return f.sendUntilReceived(f.ctx, a, make([]byte, long)) }, fabric.ErrClosed),
		failsWith(func() error { _, err := a.Recv(f.ctx, nil); return err }, fabric.ErrClosed),
		failsWith(func() error { _, err := unconnected.Recv(f.ctx, nil); return err }, fabric.ErrClosed),
		failsWith(func() error { _, err := l.Accept(f.ctx); return err }, fabric.ErrClosed),
		failsWith(func() error { _, err := f.near.Dial(f.ctx, silent.URL(), fabric.Config{}); return err }, fabric.ErrClosed),
		func() error {
			_, err := silent.Next(f.ctx)
			return errors.Join(err, f.near.Device().Close())
		})
	f.wantError(f.next(a).Err, fabric.ErrClosed)
}

func closedListenerEndsDials(f *fixture) {
	l := f.listen(f.far, fabric.Config{})
	dial := func() error { _, err := f.near.Dial(f.ctx, l.URL(), fabric.Config{}); return err }
	tasks := slices.Repeat([]func() error{failsWith(dial, fabric.ErrNoListener, fabric.ErrRejected)}, 100)
	f.together(append(tasks, func() error {
		request, err := l.Next(f.ctx)
		if err != nil {
			return err
		}
		return errors.Join(l.Close(), request.Reject(nil))
	})...)
	_, err := l.Accept(f.ctx)
	f.wantError(err, fabric.ErrClosed)
}

func closedDomainRefuses(f *fixture) {
	l := f.listen(f.near, fabric.Config{})
	f.must(f.near.Close())
	_, acceptErr := l.Accept(f.ctx)
	_, endpointErr := f.near.NewEndpoint(fabric.Config{})
	_, queueErr := f.near.NewCompletionQueue()
	_, allocErr := f.near.Alloc(1, 0)
	_, listenErr := f.near.Listen(l.URL(), fabric.Config{})
	for _, err := range []error{acceptErr, endpointErr, queueErr, allocErr, listenErr} {
		f.wantError(err, fabric.ErrClosed)
	}
}
