package faults_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"math/bits"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/weft-rdma/weft/internal/base/clock"
	"github.com/weft-rdma/weft/internal/link"
	"github.com/weft-rdma/weft/internal/link/faults"
)

const (
	start       clock.Time = 1000
	reorderWait            = 200 * time.Microsecond
	packetSize             = 8
)

// A wire is an inner link that notes what leaves, and then spoils it as Send may.
type wire struct {
	link.Link
	discard  bool
	packets  [][]byte
	batch    []link.Datagram // of the last Send
	sends    int
	deadline clock.Time
	err      error
	closed   bool
}

func wrap(s faults.Spec) (link.Link, *wire) {
	w := &wire{deadline: clock.Never}
	return faults.Wrap(w, s), w
}

func (w *wire) Send(batch []link.Datagram, _ clock.Time) error {
	w.sends++
	w.batch = append(w.batch[:0], batch...)
	for _, d := range batch {
		if w.closed || len(d.Data) == 0 || d.Segment <= 0 || len(d.Data) > link.MaxSegments*d.Segment {
			panic("a Send that no link accepts")
		}
		if !w.discard {
			w.packets = slices.AppendSeq(w.packets, slices.Chunk(bytes.Clone(d.Data), d.Segment))
			clear(d.Data)
		}
	}
	return w.err
}

func (w *wire) Receive(clock.Time) []link.Datagram { return nil }
func (w *wire) Deadline() clock.Time               { return w.deadline }
func (w *wire) Traits() link.Traits                { return link.Traits{NumbersSegments: true, Virtual: true} }
func (w *wire) Close() error                       { w.closed = true; return nil }

func (w *wire) numbers() (numbers []int) {
	for _, packet := range w.packets {
		numbers = append(numbers, int(binary.BigEndian.Uint64(packet)))
	}
	return numbers
}

// numbered returns count packets that hold the numbers from first on.
func numbered(first, count int) link.Datagram {
	d := link.Datagram{Route: link.Route{Shortcut: 7}, Segment: packetSize}
	for i := range count {
		d.Data = binary.BigEndian.AppendUint64(d.Data, uint64(first+i))
	}
	return d
}

func send(t rapid.TB, l link.Link, now clock.Time, batch ...link.Datagram) {
	t.Helper()
	if err := l.Send(batch, now); err != nil {
		t.Fatal(err)
	}
}

// transfer sends total packets, so many a Datagram, and closes the link.
func transfer(t *testing.T, s faults.Spec, total, each int) *wire {
	t.Helper()
	l, w := wrap(s)
	for first := 0; first < total; first += each {
		send(t, l, start, numbered(first, each))
	}
	if err := l.Close(); err != nil || !w.closed {
		t.Fatalf("Close: %v; inner link closed: %v", err, w.closed)
	}
	return w
}

func TestEachRateIsOnePacketsChance(t *testing.T) {
	const total, rate = 20000, 0.2
	run := func(s faults.Spec) []int { return transfer(t, s, total, 50).numbers() }
	counts := map[string]int{
		"lost":       total - len(run(faults.Spec{Loss: rate})),
		"duplicated": len(run(faults.Spec{Duplicate: rate})) - total,
		"corrupted":  0,
		"reordered":  0,
	}
	for i, packet := range transfer(t, faults.Spec{Corrupt: rate}, total, 50).packets {
		counts["corrupted"] += bits.OnesCount64(binary.BigEndian.Uint64(packet) ^ uint64(i))
	}
	order := run(faults.Spec{Reorder: rate})
	for i, n := range order[1:] {
		if order[i] == n+1 {
			counts["reordered"]++
		}
	}
	for fate, count := range counts {
		if math.Abs(float64(count)/total-rate) > 0.01 {
			t.Errorf("%d of %d packets were %s, want a share of %v", count, total, fate, rate)
		}
	}
}

func TestCorruptionFlipsOneBitAnywhere(t *testing.T) {
	var reached uint64
	for i, packet := range transfer(t, faults.Spec{Corrupt: 1}, 2000, 50).packets {
		flipped := binary.BigEndian.Uint64(packet) ^ uint64(i)
		if bits.OnesCount64(flipped) != 1 {
			t.Fatalf("packet %d differs by %#x", i, flipped)
		}
		reached |= flipped
	}
	if reached != math.MaxUint64 {
		t.Errorf("only bits %#x were ever flipped", reached)
	}
}

func TestTheSeedAloneChoosesThePackets(t *testing.T) {
	s := faults.Spec{Loss: 0.1, Reorder: 0.1, Duplicate: 0.1, Corrupt: 0.1}
	first := transfer(t, s, 500, 50).numbers()
	if !slices.Equal(first, transfer(t, s, 500, 1).numbers()) {
		t.Error("the same seed gave other faults in other batches")
	}
	if s.Seed++; slices.Equal(first, transfer(t, s, 500, 50).numbers()) {
		t.Error("another seed gave the same faults")
	}
}

func TestUntouchedRunsLeaveInPlaceInOneSend(t *testing.T) {
	l, w := wrap(faults.Spec{Loss: 0.1})
	d := numbered(0, 64)
	d.Data = append(d.Data[:63*packetSize], 0xFF) // a short last packet
	w.discard = true
	send(t, l, start, d)
	if w.sends != 1 || len(w.batch) < 2 {
		t.Fatalf("%d sends, the last of %d runs", w.sends, len(w.batch))
	}
	end := -1
	for _, run := range w.batch {
		at := 63 * packetSize
		if len(run.Data) >= packetSize {
			at = int(binary.BigEndian.Uint64(run.Data)) * packetSize
		}
		if &run.Data[0] != &d.Data[at] || at == end || run.Route != d.Route || run.Segment != min(packetSize, len(run.Data)) {
			t.Errorf("the run at %d was copied, changed, or cut where nothing was lost", at)
		}
		end = at + len(run.Data)
	}
}

func TestHeldPacketsLeaveAtTheirDeadline(t *testing.T) {
	for s, wait := range map[faults.Spec]time.Duration{
		{Delay: time.Millisecond}:             time.Millisecond,
		{Reorder: 1}:                          reorderWait,
		{Reorder: 1, Delay: time.Millisecond}: reorderWait + time.Millisecond,
	} {
		for name, poll := range map[string]func(link.Link, clock.Time){
			"Send":    func(l link.Link, now clock.Time) { send(t, l, now) },
			"Receive": func(l link.Link, now clock.Time) { l.Receive(now) },
		} {
			l, w := wrap(s)
			d, due := numbered(5, 1), start.Add(wait)
			send(t, l, start, d)
			clear(d.Data)
			if deadline := l.Deadline(); deadline <= start || deadline > due {
				t.Errorf("%v: the deadline is %d, want one by %d", s, deadline, due)
			}
			if poll(l, due-1); len(w.packets) > 0 || l.Deadline() != due {
				t.Errorf("%v: %s sent %v early, or deadline %d is not %d", s, name, w.numbers(), l.Deadline(), due)
			}
			if poll(l, due); !slices.Equal(w.numbers(), []int{5}) || l.Deadline() != clock.Never {
				t.Errorf("%v: %s sent %v when due, leaving deadline %d", s, name, w.numbers(), l.Deadline())
			}
		}
	}
}

func TestDelayKeepsDatagramsAsTheyWere(t *testing.T) {
	l, w := wrap(faults.Spec{Delay: time.Millisecond})
	send(t, l, start, numbered(0, 3), numbered(3, 1))
	l.Receive(l.Deadline())
	if !slices.Equal(w.numbers(), []int{0, 1, 2, 3}) || len(w.batch) != 2 || w.batch[0].Shortcut != 7 {
		t.Errorf("%v left as %v", w.numbers(), w.batch)
	}
}

func TestWithoutLossEveryPacketLeavesWhole(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := faults.Spec{
			Reorder:   rapid.SampledFrom([]float64{0, 0.3, 1}).Draw(t, "reorder"),
			Duplicate: float64(rapid.IntRange(0, 1).Draw(t, "duplicate")),
			Delay:     rapid.SampledFrom([]time.Duration{0, 50 * time.Microsecond, time.Millisecond}).Draw(t, "delay"),
			Seed:      rapid.Uint64().Draw(t, "seed"),
		}
		l, w := wrap(s)
		var want [][]byte
		now := start
		for range rapid.IntRange(1, 60).Draw(t, "sends") {
			// Large and uneven, so that the memory of held packets is reused.
			d := link.Datagram{Data: make([]byte, 60000+4*rapid.IntRange(1, 1000).Draw(t, "last")), Segment: 12000}
			for _, packet := range d.Packets() {
				copy(packet, bytes.Repeat(binary.BigEndian.AppendUint32(nil, uint32(len(want))), len(packet)/4))
				want = append(want, slices.Repeat([][]byte{bytes.Clone(packet)}, 1+int(s.Duplicate))...)
			}
			send(t, l, now, d)
			clear(d.Data)
			now = now.Add(time.Duration(rapid.IntRange(0, 300).Draw(t, "gap")) * time.Microsecond)
		}
		for l.Deadline() != clock.Never {
			l.Receive(l.Deadline())
		}
		if s.Reorder > 0 {
			slices.SortFunc(w.packets, bytes.Compare)
		}
		if !slices.EqualFunc(w.packets, want, bytes.Equal) {
			t.Fatalf("the %d packets that left are not the %d expected", len(w.packets), len(want))
		}
	})
}

func TestCloseSendsWhatIsHeld(t *testing.T) {
	got := transfer(t, faults.Spec{Reorder: 1, Delay: time.Second}, 3, 1).numbers()
	if !slices.Equal(got, []int{2, 1, 0}) {
		t.Errorf("got %v", got)
	}
}

func TestHeldPacketsAreBounded(t *testing.T) {
	const size, limit = 60000, 64 << 20
	l, w := wrap(faults.Spec{Delay: time.Second})
	w.discard = true
	batch := []link.Datagram{{Data: make([]byte, size), Segment: 4000}}
	var err error
	taken := -1
	for ; err == nil && taken*size <= limit; taken++ {
		err = l.Send(batch, start)
	}
	if err == nil || !strings.Contains(err.Error(), "64 MiB") || taken*size < limit/100*99 {
		t.Fatalf("after %d bytes: %v", taken*size, err)
	}
	if l.Receive(l.Deadline()); len(w.batch) != taken {
		t.Errorf("%d datagrams left, want %d", len(w.batch), taken)
	}
	send(t, l, start.Add(time.Second), batch...)
}

func TestAFailureDuringReceiveIsReportedOnce(t *testing.T) {
	l, w := wrap(faults.Spec{Delay: time.Millisecond})
	w.err = errors.New("no route")
	send(t, l, start, numbered(0, 1))
	now := l.Deadline()
	l.Receive(now)
	if err := l.Send(nil, now); !errors.Is(err, w.err) {
		t.Errorf("got %v, want %v", err, w.err)
	}
	send(t, l, now)
}

func TestTheInnerLinkShowsThrough(t *testing.T) {
	l, w := wrap(faults.Spec{Delay: time.Second})
	w.deadline = start + 1
	send(t, l, start, numbered(0, 1))
	if l.Deadline() != w.deadline || l.Traits() != (link.Traits{Virtual: true}) {
		t.Errorf("deadline %d, traits %+v", l.Deadline(), l.Traits())
	}
}

func TestSteadyTrafficDoesNotAllocate(t *testing.T) {
	for _, delay := range []time.Duration{0, time.Millisecond} {
		l, w := wrap(faults.Spec{Loss: 0.01, Reorder: 0.01, Duplicate: 0.01, Corrupt: 0.01, Delay: delay})
		w.discard = true
		batch, now := []link.Datagram{{Data: make([]byte, 60000), Segment: 4000}}, start
		traffic := func(sends int) {
			for range sends {
				now = now.Add(20 * time.Microsecond)
				_ = l.Send(batch, now)
				l.Receive(now)
			}
		}
		traffic(5000)
		if n := testing.AllocsPerRun(5, func() { traffic(500) }); n != 0 {
			t.Errorf("delay %v: %v allocations in 500 sends", delay, n)
		}
	}
}
