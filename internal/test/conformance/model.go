package conformance

import (
	"bytes"
	"testing"

	"pgregory.net/rapid"

	"github.com/weft-rdma/weft/verbs"
)

var model = group{tests: []test{randomOperationsMatchAModelOfMemory}}

const modelSize = 20_000

// A step is one request of a random program.
type step struct {
	Op                verbs.Op
	Offset, Size, Cut int
	Signaled          bool
	Immediate, Match  bool
	Seed              int
}

func drawStep(t *rapid.T, ops []verbs.Op) step {
	s := step{
		Op: rapid.SampledFrom(ops).Draw(t, "op"), Size: 8, Signaled: rapid.Bool().Draw(t, "signaled"),
		Immediate: rapid.Bool().Draw(t, "immediate"), Match: rapid.Bool().Draw(t, "match"), Seed: rapid.IntRange(1, 255).Draw(t, "seed"),
	}
	if s.Op <= verbs.OpRead {
		s.Size = rapid.IntRange(0, modelSize).Draw(t, "size")
	}
	s.Offset, s.Cut = rapid.IntRange(0, modelSize-s.Size).Draw(t, "offset"), rapid.IntRange(0, s.Size).Draw(t, "cut")
	if s.Op > verbs.OpRead {
		s.Offset, s.Cut = s.Offset&^7, 8
	}
	return s
}

// A program runs steps from a to b, and works out what they must leave behind.
type program struct {
	a, b     *end
	target   *verbs.Region
	memory   []byte // the model of target
	reading  bool   // a read may be under way, which sees later writes unless they are fenced
	requests []verbs.SendRequest
	checks   []func()
}

func (p *program) add(s step) {
	id, place := uint64(len(p.requests)), p.memory[s.Offset:][:s.Size]
	local := p.a.buffer(pattern(s.Size, s.Seed))
	request := verbs.SendRequest{
		ID: id, Op: s.Op, Buffer: local[:s.Cut], More: [][]byte{local[s.Cut:]}, Value: uint64(s.Seed), Immediate: uint32(s.Seed),
		Remote: p.target.Remote().Slice(uint64(s.Offset), uint64(s.Offset+s.Size)),
	}
	want := bytes.Clone(place)
	switch s.Op {
	case verbs.OpSend:
		want = bytes.Clone(local)
	case verbs.OpWrite:
		want = bytes.Clone(local)
		copy(place, local)
	case verbs.OpFetchAdd:
		copy(place, wordBytes(word(place)+request.Value))
	case verbs.OpCompareSwap:
		if request.Compare = ^word(place); s.Match {
			request.Compare = word(place)
			copy(place, wordBytes(request.Value))
		}
	}
	if s.Op == verbs.OpRead {
		p.reading = true
	} else if s.Op != verbs.OpSend && p.reading {
		request.Flags, p.reading = verbs.Fence, false
	}
	if s.Op <= verbs.OpWrite && s.Immediate && p.a.can(verbs.CanImmediate) {
		request.Flags |= verbs.WithImmediate
	}
	if s.Op == verbs.OpSend || request.Flags&verbs.WithImmediate != 0 {
		p.expectArrival(request, want)
	}
	if !s.Signaled {
		request.Flags |= verbs.Unsignaled
	}
	p.requests, p.checks = append(p.requests, request), append(p.checks, func() { sameBytes("the local buffer", local, want) })
}

func (p *program) expectArrival(request verbs.SendRequest, content []byte) {
	received := p.b.expect(request.ID, len(content))
	p.checks = append(p.checks, func() {
		c := p.b.done(request.ID)
		equal("the length", c.Len, len(content))
		if request.Flags&verbs.WithImmediate != 0 {
			equal("the immediate", c.Immediate, request.Immediate)
		}
		if request.Op == verbs.OpSend {
			sameBytes("the message", received, content)
		}
	})
}

// lastOp returns an operation whose completion shows that the peer has done all before it.
func (p *program) lastOp() verbs.Op {
	if p.a.can(verbs.CanConfirm) {
		return verbs.OpWrite
	}
	return verbs.OpRead
}

func (p *program) run() {
	p.requests = append(p.requests, verbs.SendRequest{ID: uint64(len(p.requests)), Op: p.lastOp()})
	for _, request := range p.requests {
		p.a.post(request)
	}
	for _, request := range p.requests {
		if request.Flags&verbs.Unsignaled == 0 {
			p.a.done(request.ID)
		}
	}
	for _, check := range p.checks {
		check()
	}
	p.b.holds(p.target.Bytes(), p.memory)
}

func randomOperationsMatchAModelOfMemory(r *rig) {
	devices := [2]*verbs.Device{r.net.Open(), r.net.Open()}
	if r.net.Env.Virtual() && r.net.Env.Faults != "" { // virtual time makes a far worse network affordable
		const faults = "loss=0.1,reorder=0.1,duplicate=0.1,corrupt=0.02,delay=100us"
		devices = [2]*verbs.Device{r.net.OpenFaulty(faults), r.net.OpenFaulty(faults)}
	}
	client, server := r.nodeOn(devices[0]), r.nodeOn(devices[1])
	ops := []verbs.Op{verbs.OpSend, verbs.OpWrite, verbs.OpRead}
	if client.can(verbs.CanAtomic64) {
		ops = append(ops, verbs.OpFetchAdd, verbs.OpCompareSwap)
	}
	steps := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) step { return drawStep(t, ops) }), 8, 100)
	// The wrapper hides T.Deadline, which a bubble forbids.
	rapid.Check(struct{ testing.TB }{r.T}, func(t *rapid.T) {
		reads := rapid.IntRange(1, min(16, client.limits.MaxReads)).Draw(t, "reads")
		a, b := connectWith(client.rc(), server.rc(), verbs.ConnConfig{MaxReads: reads})
		defer b.qp.Close()
		defer a.qp.Close()
		p := program{a: a, b: b, memory: pattern(modelSize, 0), target: b.region(pattern(modelSize, 0), remoteRights)}
		for _, s := range steps.Draw(t, "steps") {
			p.add(s)
		}
		p.run()
	})
}
