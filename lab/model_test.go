package lab_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/weft-rdma/weft/fabric"
	"github.com/weft-rdma/weft/lab"
	"github.com/weft-rdma/weft/sdp"
	"github.com/weft-rdma/weft/verbs"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the seed of the model's first run")
	runs      = flag.Int("runs", modelRuns, "how many runs of the model to make")
	capture   = flag.String("capture", "", "a pcapng file for the model's packets")
)

// TestModel turns the lab on weft. Each run has two acts. In the first, random
// programs meet random faults, partitions and restarts, and an operation may
// fail only if something was done to its nodes that explains it. In the second,
// the links are still faulty but all else is mended, and everything must work.
func TestModel(t *testing.T) {
	var total tally
	for i := range uint64(*runs) {
		seed := *firstSeed + i
		passed := t.Run(fmt.Sprint(seed), func(t *testing.T) {
			defer func() {
				if leak := recover(); leak != nil {
					t.Error(leak)
				}
			}()
			play(t, seed, &total)
		})
		if !passed {
			t.Errorf("seed %d failed; repeat it with\n\tgo test ./lab -run Model -cpu 1 -count 20 -seed %[1]d -runs 1", seed)
		}
	}
	t.Logf("%d runs: %+v", *runs, total)
	if *runs >= modelRuns && min(total.Verbs, total.MSG, total.RDM, total.StreamBytes, total.Excused, total.Cancels, total.Kills) == 0 {
		t.Error("the runs have left a part of the model idle")
	}
}

// A tally counts what the runs have done.
type tally struct {
	Verbs, MSG, RDM, StreamBytes, Cancels, Excused, Kills, Partitions int
}

const (
	// forgetTime is how long a harm may go on causing failures: one timeout to
	// notice it, one to connect again, and a little to spare.
	forgetTime = 60 * time.Second
	hangTime   = time.Hour
)

// A world is one run.
type world struct {
	*testing.T
	cluster *lab.Cluster
	ctx     context.Context // ends when what still waits is taken to hang
	pace    time.Duration   // about the time between operations
	length  int             // about how many each program starts in this act
	longest int             // of fabric's messages

	mu       sync.Mutex
	total    *tally
	port     uint16
	harms    []harm
	failures []failure
	buffers  []*buffer
	targets  []*target
}

// A harm is something done to a node or a conversation that may fail its operations.
type harm struct {
	victim   any
	from, to time.Time
}

type failure struct {
	err     error
	at      time.Time
	parties []any
}

func play(t *testing.T, seed uint64, total *tally) {
	d := dice{rand.New(rand.NewPCG(seed, 0))}
	config := lab.Config{Nodes: 2 + d.IntN(3), Seed: seed, Capture: *capture}
	lab.Run(t, config, func(t *testing.T, c *lab.Cluster) {
		ctx, cancel := context.WithTimeout(t.Context(), hangTime)
		defer cancel()
		context.AfterFunc(ctx, func() { c.Close() })
		w := &world{T: t, cluster: c, ctx: ctx, total: total, length: 12, pace: pick[time.Duration](d, 10, 100, 1000) * time.Microsecond}
		if w.longest = maxSize; seed%5 == 0 {
			w.longest = maxMessage
		}
		s := newStorm(w, d.fork())
		m := newMesh(w)
		if w.act(d, m, 3, s.blow); ctx.Err() == nil {
			time.Sleep(time.Until(w.forgotten()))
			w.length = 3
			w.act(d, m, 1, func() {})
		}
		m.close()
		if ctx.Err() != nil {
			t.Errorf("the run hung")
		}
		c.Close()
		w.judge()
	})
}

// act runs a conversation of each sort beside the weather. One that fails starts again, up to tries.
func (w *world) act(d dice, m *mesh, tries int, weather func()) {
	var actors sync.WaitGroup
	m.start(&actors, d.fork(), tries)
	for _, converse := range []func(*conversation) error{converseByVerbs, converseByMSG, converseBySDP} {
		d, order := d.fork(), d.Perm(len(w.cluster.Nodes()))
		actors.Go(func() {
			for range tries {
				c := w.newConversation(d.fork(), w.cluster.Node(order[0]), w.cluster.Node(order[1]))
				if c.failed(converse(c)); !c.broken {
					return
				}
				time.Sleep(d.upTo(pick(d, w.pace, 30*time.Second)))
			}
		})
	}
	actors.Go(weather)
	actors.Wait()
	m.checkArrivals()
}

// A conversation is one connection, from the first of its nodes to the second.
type conversation struct {
	*world
	dice
	nodes  [2]*lab.Node
	url    string
	broken bool
}

func (w *world) newConversation(d dice, from, to *lab.Node) *conversation {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.port++
	return &conversation{world: w, dice: d, nodes: [2]*lab.Node{from, to}, url: to.URL(w.port)}
}

// failed notes err, if it is one, and reports whether it is.
func (c *conversation) failed(err error) bool {
	if err != nil {
		c.fail(err, c, c.nodes[0], c.nodes[1])
		c.locked(func() { c.broken = true })
	}
	return err != nil
}

func (w *world) locked(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

func (w *world) count(field *int, n int) { w.locked(func() { *field += n }) }

// fail notes a failure, which harm to one of the parties must explain.
func (w *world) fail(err error, parties ...any) {
	w.locked(func() { w.failures = append(w.failures, failure{err, time.Now(), parties}) })
}

func (w *world) harm(victim any, lasting time.Duration) {
	w.locked(func() { w.harms = append(w.harms, harm{victim, time.Now(), time.Now().Add(lasting)}) })
}

// harmed reports whether anything explains a failure of the parties between two times.
func (w *world) harmed(from, to time.Time, parties ...any) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.ContainsFunc(w.harms, func(h harm) bool {
		return slices.Contains(parties, h.victim) && !h.from.After(to) && from.Before(h.to.Add(forgetTime))
	})
}

// forgotten returns when no harm explains anything any more.
func (w *world) forgotten() (at time.Time) {
	for _, h := range w.harms {
		if _, over := h.victim.(*conversation); !over && h.to.Add(forgetTime).After(at) {
			at = h.to.Add(forgetTime)
		}
	}
	return at
}

func (w *world) judge() {
	for _, f := range w.failures {
		if w.total.Excused++; !w.harmed(f.at, f.at, f.parties...) || isInexcusable(f.err) {
			w.Errorf("at %s, for no reason: %v", f.at.Format("15:04:05.000000"), f.err)
		}
	}
	for _, t := range w.targets {
		if err := t.replay(); err != nil {
			w.Error(err)
		}
	}
	for _, b := range w.buffers {
		if err := b.check(); err != nil {
			w.Error(err)
		}
	}
}

// isInexcusable reports an error that no network can cause between sound programs.
func isInexcusable(err error) bool {
	return slices.ContainsFunc([]error{
		verbs.ErrInvalid, verbs.ErrOverrun, verbs.ErrQueueFull, verbs.ErrNotRegistered, verbs.StatusBadResponse,
		verbs.StatusLocalLength, verbs.StatusRemoteInvalidRequest, fabric.ErrProtocol, sdp.ErrProtocol,
	}, func(kind error) bool { return errors.Is(err, kind) })
}

// think returns how long a program waits before its next operation.
func (w *world) think(d dice) time.Duration {
	switch {
	case d.oneIn(2):
		return 0
	case d.oneIn(100):
		return d.upTo(pick(d, 100*time.Millisecond, 100*time.Millisecond, 8*time.Second))
	}
	return d.upTo(4 * w.pace)
}

// Each goroutine has dice of its own, so that the order of goroutines changes no throw.
type dice struct{ *rand.Rand }

func (d dice) fork() dice                             { return dice{rand.New(rand.NewPCG(d.Uint64(), d.Uint64()))} }
func (d dice) oneIn(n int) bool                       { return d.IntN(n) == 0 }
func (d dice) upTo(limit time.Duration) time.Duration { return time.Duration(d.Int64N(int64(limit))) }

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

func sometimes[T any](d dice, n int, value T) (chosen T) {
	if d.oneIn(n) {
		return value
	}
	return chosen
}

const maxSize, maxMessage = 12 << 10, 241 << 10

// size favours the edges of packets and of eager messages.
func (d dice) size() int {
	return pick(d, d.IntN(16), d.IntN(300), d.IntN(3000), d.IntN(maxSize+1), 256<<d.IntN(6)+d.IntN(3)-1)
}

// split sometimes cuts b into a first buffer and more.
func (d dice) split(b []byte) (first []byte, more [][]byte) {
	if !d.oneIn(4) {
		return b, nil
	}
	i := d.IntN(len(b) + 1)
	j := i + d.IntN(len(b)-i+1)
	return b[:i], [][]byte{b[i:j], b[j:]}
}
