package fabricsuite

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/weft-rdma/weft/fabric"
	wire "github.com/weft-rdma/weft/internal/wire/extended"
)

var flows = []behaviour{
	{"AStreamAtAnIdlePeerWaitsAndLosesNothing", reliable, streamWaits},
	{"BothEndsSendBeforeEitherReceives", weftOnly, bothSendFirst},
	{"RandomTrafficBothWaysNeverDeadlocks", reliable, randomTraffic},
	{"ControlMessagesThatCrossNeverDeadlock", extended, controlsCross},
	{"ManyGoroutinesShareOneEndpoint", reliable, goroutinesShareAnEndpoint},
	{"SilentSendsNeverFillAShallowQueueForGood", extended, silentSendsLeaveRoom},
	{"AListIsPostedUpToARefusal", reliable, listStopsAtARefusal},
	{"AStreamOfWritesLetsLongMessagesPass", extended, writesLetMessagesPass},
	{"IdlePeersTakeNothingFromMaxUnexpected", rdm, idlePeersTakeNoRoom},
}

func streamWaits(f *fixture) {
	f.needPatientSends()
	// The cap and the sender's room hold this many messages.
	const limit, count, cost = 10 << 10, 400, 1000 + 256
	leastHeld, mostHeld := (limit+wire.FirstRoom-wire.MaxCost)/cost, (limit+wire.FirstRoom)/cost
	if f.kind == fabric.RDM {
		mostHeld = (limit + limit/2 + wire.FirstRoom) / cost
	}
	a, b := f.endpoint(f.near, fabric.Config{SendDepth: count}), f.endpoint(f.far, fabric.Config{MaxUnexpected: limit})
	f.join(a, b)
	f.pass(b, a, nil)
	before := f.far.Device().Counters().RNRsSent
	for i := range count {
		f.post(a, fabric.OpSend, i, pattern(i, 1000))
	}
	held := 0
	for ; f.protocol != fabric.Plain && held < leastHeld; held++ {
		f.done(a)
	}
	time.Sleep(20 * time.Millisecond)
	n, _ := a.Queue().Poll(make([]fabric.Completion, count))
	if held += n; held > mostHeld || f.protocol == fabric.Plain && held > 0 {
		f.Fatalf("the peer took %d messages that it had no room for", held)
	}
	buffer := make([]byte, 1000)
	for i := range count {
		n, err := b.Recv(f.ctx, buffer)
		f.must(err)
		f.wantBytes(buffer[:n], pattern(i, 1000))
	}
	for range count - held {
		f.done(a)
	}
	if rnrs := f.far.Device().Counters().RNRsSent - before; f.protocol != fabric.Plain && rnrs > 0 {
		f.Fatalf("%d messages found no receive", rnrs)
	}
}

func bothSendFirst(f *fixture) {
	const limit = 1 << 20
	a, b := f.pair(fabric.Config{MaxUnexpected: limit})
	data := pattern(1, 2*limit)
	for _, size := range []int{eager + 1, 16 << 10, wire.AlwaysEager + 1, wire.MaxEager, wire.MaxEager + 1, 240<<10 + 1, limit - wire.Overhead} {
		count := limit / (size + wire.Overhead)
		send := func(e *fabric.Endpoint) func() error {
			return func() (err error) {
				for i := 0; i < count && err == nil; i++ {
					err = f.try(e, fabric.Operation{Buffer: data[i:][:size]})
				}
				return err
			}
		}
		f.together(send(a), send(b))
		buffer := make([]byte, size)
		for i := range 2 * count {
			n, err := []*fabric.Endpoint{a, b}[i%2].Recv(f.ctx, buffer)
			f.must(err)
			f.wantBytes(buffer[:n], data[i/2:][:size])
		}
	}
}

const longestRandom = 3 * eager

// A talker posts the sends and receives of one end in a random order.
type talker struct {
	*fixture
	e                    *fabric.Endpoint
	config               fabric.Config
	random               *rand.Rand
	says, hears          [][]byte
	buffers              [][]byte
	sends, sent, arrived int
}

func (t *talker) run() error {
	for t.sent < len(t.says) || t.arrived < len(t.hears) {
		maySend := t.sends < len(t.says) && t.sends-t.sent < t.config.SendDepth
		mayRecv := len(t.buffers) < len(t.hears) && len(t.buffers)-t.arrived < t.config.RecvDepth
		var err error
		switch choice := t.random.IntN(40); {
		case choice == 0:
			time.Sleep(time.Duration(t.random.IntN(200)) * time.Microsecond)
		case maySend && (choice < 25 || !mayRecv):
			err = t.e.Post(t.aimed(t.e, fabric.Operation{Op: fabric.OpSend, Buffer: t.says[t.sends]}))
			t.sends++
		case mayRecv && (choice < 35 || len(t.buffers) == t.arrived): // to wait with no receive would be our deadlock
			buffer := make([]byte, longestRandom)
			t.buffers = append(t.buffers, buffer)
			err = t.e.Post(fabric.Operation{Op: fabric.OpRecv, Buffer: buffer})
		case t.sends > t.sent || len(t.buffers) > t.arrived:
			err = t.await()
		}
		if err != nil {
			return fmt.Errorf("%+v, after %d sends and %d receives: %w", t.config, t.sent, t.arrived, err)
		}
	}
	return nil
}

func (t *talker) await() error {
	c, err := t.e.Queue().Wait(t.ctx)
	switch {
	case err != nil:
		return err
	case c.Err != nil:
		return c.Err
	case c.Op == fabric.OpSend:
		t.sent++
	case !bytes.Equal(t.buffers[t.arrived][:c.Len], t.hears[t.arrived]):
		return fmt.Errorf("a message of %d bytes is not the one that was due", c.Len)
	default:
		t.arrived++
	}
	return nil
}

func (f *fixture) newTalker(d *fabric.Domain, seed uint64) *talker {
	random := rand.New(rand.NewPCG(seed, 0))
	depth := func() int { return []int{1, 1, 2, 3, 5, 9, 40}[random.IntN(7)] }
	t := &talker{fixture: f, random: random, config: fabric.Config{SendDepth: depth(), RecvDepth: depth()}}
	t.e = f.endpoint(d, t.config)
	percentLong := []int{0, 10, 50, 100}[random.IntN(4)]
	for i := range []int{0, 3, 60, 60}[random.IntN(4)] {
		size := random.IntN(300)
		if random.IntN(100) < percentLong {
			size = longestRandom - random.IntN(longestRandom-eager)
		}
		t.says = append(t.says, pattern(i, size))
	}
	return t
}

func randomTraffic(f *fixture) {
	f.needPatientSends()
	seeds := uint64(8)
	if f.net.Env.Virtual() && f.protocol == fabric.Extended {
		seeds = 30
	} else if f.kind == fabric.RDM {
		seeds = uint64(f.rounds(4, 30))
	}
	for seed := range seeds {
		a, b := f.newTalker(f.near, 2*seed), f.newTalker(f.far, 2*seed+1)
		a.hears, b.hears = b.says, a.says
		f.join(a.e, b.e)
		f.together(a.run, b.run)
		f.together(a.e.Close, b.e.Close)
	}
}

// Each read of a long message ends in a control message. On a slow path, both
// ends want to send more of those than they may before either hears the other.
func controlsCross(f *fixture) {
	if f.onAdapter() {
		f.Skip("an adapter cannot have faults")
	}
	f.near, f.far = f.domainOn(f.net.OpenFaulty("delay=2ms")), f.domainOn(f.net.OpenFaulty("delay=2ms"))
	a, b := f.pair(fabric.Config{})
	exchange := func(count, size int) {
		for _, op := range []fabric.Op{fabric.OpSend, fabric.OpRecv} {
			for i := range count {
				f.post(a, op, i, make([]byte, size))
				f.post(b, op, i, make([]byte, size))
				time.Sleep(50 * time.Microsecond)
			}
			time.Sleep(30 * time.Millisecond)
		}
		for range 2 * count {
			f.done(a)
			f.done(b)
		}
	}
	exchange(40, 0) // widens the windows, so that from now on only reads need control messages
	exchange(8, eager+1)
}

func goroutinesShareAnEndpoint(f *fixture) {
	f.needPatientSends()
	const goroutines, each = 8, 10
	a, b := f.pair(fabric.Config{SendDepth: 2, RecvDepth: 2})
	var tasks []func() error
	var heard [goroutines][goroutines]int
	for g := range goroutines {
		message, buffer := bytes.Repeat([]byte{byte(g)}, 1+g*1000), make([]byte, goroutines*1000)
		tasks = append(tasks,
			times(each, func() error { return a.SendTo(f.ctx, message, b.Addr()) }),
			times(each, func() error {
				n, err := b.Recv(f.ctx, buffer)
				if err == nil && bytes.Count(buffer[:n], []byte{byte(n / 1000)}) == n {
					heard[g][n/1000]++
				}
				return err
			}))
	}
	f.together(tasks...)
	for from := range goroutines {
		total := 0
		for g := range goroutines {
			total += heard[g][from]
		}
		if total != each {
			f.Errorf("%d of goroutine %d's %d messages arrived whole", total, from, each)
		}
	}
}

// times returns a task that repeats step, up to its first error.
func times(count int, step func() error) func() error {
	return func() (err error) {
		for i := 0; i < count && err == nil; i++ {
			err = step()
		}
		return err
	}
}

func listStopsAtARefusal(f *fixture) {
	a, b := f.pair(fabric.Config{})
	in := [2][]byte{make([]byte, 10), make([]byte, 10)}
	f.must(b.Post(fabric.Operation{Op: fabric.OpRecv, Buffer: in[0]}, fabric.Operation{Op: fabric.OpRecv, Buffer: in[1]}))
	send := func(id int) fabric.Operation {
		return f.aimed(a, fabric.Operation{ID: uint64(id), Buffer: pattern(id, 10)})
	}
	wrong := send(9)
	wrong.Data = 1
	err := a.Post(send(0), wrong, send(2))
	if partial, ok := errors.AsType[*fabric.PostError](err); !ok || partial.Index != 1 {
		f.Fatalf("a list with a mistake in its second place gave %v", err)
	}
	f.wantError(err, fabric.ErrInvalid, "WithData")
	f.must(a.Post(send(1)))
	for i := range in {
		if sent := f.done(a); sent.ID != uint64(i) {
			f.Fatalf("send %d completed in the place of %d", sent.ID, i)
		}
		f.done(b)
		f.wantBytes(in[i], pattern(i, 10))
	}
}

func silentSendsLeaveRoom(f *fixture) {
	for _, depth := range []int{1, 2} {
		a, b := f.pair(fabric.Config{SendDepth: depth})
		f.pass(b, a, nil)
		for sent := 0; sent < 6; {
			if _, err := a.Queue().Poll(make([]fabric.Completion, 1)); err != nil || f.ctx.Err() != nil {
				f.Fatalf("at depth %d, the queue stayed full after %d sends: %v", depth, sent, err)
			}
			if err := a.Post(fabric.Operation{Flags: fabric.Inject | fabric.Silent}); !errors.Is(err, fabric.ErrQueueFull) {
				f.must(err)
				sent++
			}
		}
		f.must(a.Flush(f.ctx))
	}
}

func writesLetMessagesPass(f *fixture) {
	const depth = 256
	a, b := f.pair(fabric.Config{SendDepth: depth + 1})
	write := fabric.Operation{Op: fabric.OpWrite, Buffer: f.alloc(f.near, 36<<10).Bytes(), Remote: f.alloc(f.far, 36<<10).Remote()}
	inbound := f.alloc(f.far, long).Bytes() // which is read in place where that can be done
	for range depth {
		f.start(a, write)
	}
	f.post(b, fabric.OpRecv, 0, make([]byte, long))
	f.post(a, fabric.OpRecv, 1, make([]byte, long))
	f.post(a, fabric.OpSend, 1, pattern(1, long))
	f.post(b, fabric.OpSend, 0, inbound)
	for left := 2; left > 0; { // or else the fixture's time runs out
		if f.done(a).Op == fabric.OpWrite {
			f.start(a, write)
		} else {
			left--
		}
	}
	f.allDone(a, depth)
	f.allDone(b, 2)
}

func idlePeersTakeNoRoom(f *fixture) {
	const limit, size, count = 2 << 20, eager, (2 << 20) / (eager + wire.Overhead)
	server, buffer := f.endpoint(f.far, fabric.Config{MaxUnexpected: limit}), make([]byte, size)
	send := func(count int) (client *fabric.Endpoint) {
		client = f.endpoint(f.near, fabric.Config{})
		for range count {
			f.start(client, fabric.Operation{Buffer: buffer, Peer: server.Addr()})
		}
		return client
	}
	for i := range count {
		f.start(server, fabric.Operation{Op: fabric.OpRecv, ID: uint64(i), Buffer: make([]byte, size)})
	}
	f.allDone(send(count), count)
	f.allDone(server, count)
	f.allDone(send(count), count)
}
