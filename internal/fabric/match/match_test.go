package match_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/weft-rdma/weft/internal/fabric/match"
)

type (
	key   = match.Key[int]
	entry = match.Entry[int, int] // whose Value is its place in the order
)

type queue interface {
	Add(*entry)
	Number(*entry)
	Remove(*entry)
	Restore(*entry)
	Front() *entry
	Len() int
}

func admits(receive, message key, ignore uint64) bool {
	return receive.Space == message.Space && receive.Tag|ignore == message.Tag|ignore && (receive.Peer == 0 || receive.Peer == message.Peer)
}

// play does random things to q and to a slice. Of each search, it wants the first entry of the slice that suits.
func play(t *testing.T, seed uint64, q queue, oldest func(k *key, ignore uint64) *entry, suits func(e *entry, k key, ignore uint64) bool) {
	random := rand.New(rand.NewPCG(seed, 0))
	draw := func() (key, uint64) {
		return key{Tag: random.Uint64N(6), Space: random.Uint64N(2), Peer: random.IntN(3)}, []uint64{0, 0, 0, 0, 1, 6}[random.IntN(6)]
	}
	var queued, out []*entry
	take := func(from *[]*entry, at int) *entry {
		e := (*from)[at]
		*from = slices.Delete(*from, at, at+1)
		return e
	}
	for step := range 1000 {
		k, ignore := draw()
		e := &entry{Key: k, Ignore: ignore, Value: step}
		switch choice, growing := random.IntN(20), step%200 < 100; {
		case choice < 4 || choice < 10 && growing:
			if len(out) > 0 && choice%2 == 0 { // entries are used again
				e = take(&out, 0)
				e.Key, e.Ignore, e.Value = k, ignore, step
			}
			q.Add(e)
			queued = append(queued, e)
		case choice == 10:
			q.Number(e)
			out = append(out, e)
		case choice == 11 && len(out) > 0:
			e = take(&out, random.IntN(len(out)))
			q.Restore(e)
			queued = append(queued, e)
			slices.SortFunc(queued, func(a, b *entry) int { return a.Value - b.Value })
		case choice == 12 && len(queued) > 0:
			q.Remove(take(&queued, random.IntN(len(queued))))
		default:
			at, got := slices.IndexFunc(queued, func(e *entry) bool { return suits(e, k, ignore) }), oldest(&k, ignore)
			if got != nil && (at < 0 || got != queued[at]) || got == nil && at >= 0 {
				t.Fatalf("seed %d, step %d: %+v found %+v, want entry %d", seed, step, k, got, at)
			}
			if got != nil {
				q.Remove(got)
				out = append(out, take(&queued, at))
			}
		}
		var all []*entry
		for e := q.Front(); e != nil; e = e.Next() {
			all = append(all, e)
		}
		if !slices.Equal(all, queued) || q.Len() != len(queued) || slices.ContainsFunc(out, (*entry).IsQueued) {
			t.Fatalf("seed %d, step %d: the queue is not that of the model", seed, step)
		}
	}
}

func TestAMessageFindsTheOldestReceive(t *testing.T) {
	for seed := range uint64(50) {
		var r match.Receives[int, int]
		play(t, seed, &r, func(k *key, _ uint64) *entry { return r.Oldest(k) },
			func(e *entry, k key, _ uint64) bool { return admits(e.Key, k, e.Ignore) })
	}
}

func TestAReceiveFindsTheOldestMessage(t *testing.T) {
	for seed := range uint64(50) {
		var m match.Messages[int, int]
		play(t, seed, &m, m.Oldest, func(e *entry, k key, ignore uint64) bool { return admits(k, e.Key, ignore) })
	}
}
