package fabricsuite

import (
	"errors"
	"math/rand/v2"
	"slices"

	"github.com/weft-rdma/weft/fabric"
)

// A model matches messages with receives in the simplest way, and does the same to a real endpoint.
type model struct {
	*fixture
	random   *rand.Rand
	receiver *fabric.Endpoint
	senders  []*fabric.Endpoint
	landmark fabric.Remote

	serial  int
	orderly bool
	posted  []*modelReceive
	waiting []modelMessage
	buffers map[uint64][]byte
	due     map[[2]int]fabric.Completion // by ID and Offset, which is -1 for a multi-receive's own
}

type modelReceive struct {
	fabric.Filter
	id, room, used int
	multi          bool
}

// A modelMessage has its serial as Data, which is also the seed of its bytes.
type modelMessage struct {
	fabric.Envelope
	tagged bool
}

func (m modelMessage) suits(f fabric.Filter) bool {
	return m.tagged == f.Tagged && m.Tag|f.Ignore == f.Tag|f.Ignore && (!f.Peer.IsValid() || f.Peer == m.Peer)
}

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

func matchingAgreesWithAModel(f *fixture) {
	seeds := f.rounds(2, 40)
	if f.net.Env.Virtual() {
		seeds *= 5
	}
	for seed := range uint64(seeds) {
		a, b := f.pair(fabric.Config{})
		m := &model{
			fixture: f, random: rand.New(rand.NewPCG(seed, uint64(len(f.Name())))), receiver: b, senders: []*fabric.Endpoint{a},
			landmark: f.alloc(f.far, 1).Remote(), buffers: map[uint64][]byte{}, due: map[[2]int]fabric.Completion{},
		}
		if f.kind == fabric.RDM {
			m.senders = append(m.senders, f.endpoint(f.near, fabric.Config{}), f.endpoint(f.far, fabric.Config{}))
		}
		for m.serial = range 150 {
			// At times the traffic is orderly, which an endpoint handles by a path of its own.
			if m.orderly = m.serial%30 < 12; m.orderly && m.serial%30 == 0 {
				m.clear()
			}
			pick(m.random, m.send, m.send, m.send, m.send, m.receive, m.receive, m.receive, m.cancel, m.look)()
		}
		m.finish()
	}
}

func (m *model) filter() (f fabric.Filter) {
	if f.Tagged = m.random.IntN(3) > 0; f.Tagged {
		f.Tag, f.Ignore = m.random.Uint64N(4), pick[uint64](m.random, 0, 0, 0, 1, 2, 3)
	}
	if m.random.IntN(3) == 0 {
		f.Peer = pick(m.random, m.senders...).Addr()
	}
	return f
}

func (m *model) send() {
	from, f, size := pick(m.random, m.senders...), m.filter(), pick(m.random, 0, 5, 24, 700, eager+1)
	if m.orderly && len(m.posted) == 0 {
		m.receive()
		return
	} else if m.orderly {
		f = m.posted[0].Filter
	}
	op := fabric.Operation{
		Flags: fabric.Silent | fabric.WithData | pick(m.random, 0, 0, fabric.Delivered), Data: uint32(m.serial),
		Peer: m.receiver.Addr(), Tag: f.Tag, Buffer: pattern(m.serial, size),
	}
	if f.Tagged {
		op.Op = fabric.OpSendTagged
	}
	m.start(from, op)
	// An emulated atomic is answered behind the message, and unlike another message it leaves the receives alone.
	m.must(m.try(from, fabric.Atomic[uint8]{Op: fabric.Load, Peer: op.Peer, Remote: m.landmark, Results: []uint8{0}}.Operation()))
	envelope := fabric.Envelope{Endpoint: m.receiver, Peer: from.Addr(), Len: size, Tag: f.Tag, Data: op.Data, HasData: true}
	m.waiting = append(m.waiting, modelMessage{envelope, f.Tagged})
	m.match()
}

func (m *model) newReceive(f fabric.Filter, multi bool) (*modelReceive, []byte) {
	r := &modelReceive{Filter: f, id: m.serial, room: pick(m.random, 16, 750, 2*eager, 2*eager), multi: multi}
	m.buffers[uint64(r.id)] = make([]byte, r.room)
	return r, m.buffers[uint64(r.id)]
}

func (r *modelReceive) op() fabric.Op {
	if r.Tagged {
		return fabric.OpRecvTagged
	}
	return fabric.OpRecv
}

func (m *model) receive() {
	f := m.filter()
	if m.orderly {
		f.Ignore = 0
	}
	r, buffer := m.newReceive(f, !m.orderly && !f.Tagged && m.random.IntN(2) == 0)
	op := fabric.Operation{ID: uint64(r.id), Op: r.op(), Buffer: buffer, Tag: f.Tag, Ignore: f.Ignore, Peer: f.Peer}
	if r.multi {
		op.Op = fabric.OpRecvMulti
	}
	m.start(m.receiver, op)
	m.posted = append(m.posted, r)
	m.match()
}

func (m *model) oldest(f fabric.Filter) int {
	return slices.IndexFunc(m.waiting, func(message modelMessage) bool { return message.suits(f) })
}

func (m *model) take(at int) modelMessage {
	message := m.waiting[at]
	m.waiting = slices.Delete(m.waiting, at, at+1)
	return message
}

// match lets each receive, oldest first, take all that it can.
func (m *model) match() {
	m.posted = slices.DeleteFunc(m.posted, func(r *modelReceive) bool {
		for at := m.oldest(r.Filter); at >= 0; at = m.oldest(r.Filter) {
			fits := r.used == 0 || m.waiting[at].Len <= r.room-r.used
			if fits {
				m.fill(r, m.take(at))
			}
			if !r.multi || !fits || r.used == r.room {
				m.release(r, nil)
				return true
			}
		}
		return false
	})
}

func (m *model) fill(r *modelReceive, message modelMessage) {
	c := fabric.Completion{
		ID: uint64(r.id), Op: r.op(), Endpoint: m.receiver, Peer: message.Peer, Len: min(message.Len, r.room),
		Offset: r.used, Tag: message.Tag, Data: message.Data, HasData: true,
	}
	if message.Len > r.room {
		c.Err = fabric.ErrTruncated
	}
	m.due[[2]int{r.id, r.used}] = c
	r.used = min(r.room, r.used+(max(c.Len, 1)+7)/8*8)
}

// release expects the completion of a receive that is no longer posted, unless that is its message's.
func (m *model) release(r *modelReceive, err error) {
	c := fabric.Completion{ID: uint64(r.id), Op: r.op(), Endpoint: m.receiver, Peer: r.Peer, Tag: r.Tag, Err: err}
	if r.multi {
		c.Op, c.Len = fabric.OpRecvMulti, r.used
		m.due[[2]int{r.id, -1}] = c
	} else if err != nil {
		m.due[[2]int{r.id, 0}] = c
	}
}

func (m *model) cancel() { m.cancelID(m.serial - m.random.IntN(10)) }

func (m *model) cancelID(id int) {
	at := slices.IndexFunc(m.posted, func(r *modelReceive) bool { return r.id == id })
	if cancelled := m.receiver.Cancel(uint64(id)); cancelled != (at >= 0) {
		m.Fatalf("step %d: Cancel(%d) returned %t", m.serial, id, cancelled)
	}
	if at >= 0 {
		m.release(m.posted[at], fabric.ErrCanceled)
		m.posted = slices.Delete(m.posted, at, at+1)
	}
}

func (m *model) look() {
	f := m.filter()
	envelope, err := m.receiver.Peek(f)
	at := m.oldest(f)
	if at < 0 {
		m.wantError(err, fabric.ErrNoMessage)
		return
	}
	if m.must(err); envelope != m.waiting[at].Envelope {
		m.Fatalf("step %d: Peek(%+v) found %+v, want %+v", m.serial, f, envelope, m.waiting[at])
	}
	switch m.random.IntN(3) {
	case 0:
		m.must(m.claim(f).Discard())
		m.take(at)
	case 1:
		r, buffer := m.newReceive(f, false)
		m.must(m.claim(f).Post(uint64(r.id), buffer))
		m.fill(r, m.take(at))
	}
}

func (m *model) claim(f fabric.Filter) *fabric.Message {
	message, err := m.receiver.Claim(f)
	m.must(err)
	return message
}

// clear takes back the receives and messages that wait.
func (m *model) clear() {
	for len(m.posted) > 0 {
		m.cancelID(m.posted[0].id)
	}
	for _, message := range m.waiting {
		m.must(m.claim(fabric.Filter{Tagged: message.tagged, Tag: message.Tag, Peer: message.Peer}).Discard())
	}
	m.waiting = nil
}

// finish compares the completions with those that are due.
func (m *model) finish() {
	m.clear()
	released := map[uint64]bool{}
	for len(m.due) > 0 {
		c := m.next(m.receiver)
		at := [2]int{int(c.ID), c.Offset}
		if c.Op == fabric.OpRecvMulti {
			at[1] = -1
		}
		want, ok := m.due[at]
		if errors.Is(c.Err, want.Err) {
			want.Err = c.Err
		}
		if !ok || c != want || released[c.ID] {
			m.Fatalf("got %+v, want %+v", c, want)
		}
		if delete(m.due, at); c.HasData {
			m.wantBytes(m.buffers[c.ID][c.Offset:][:c.Len], pattern(int(c.Data), c.Len))
		}
		released[c.ID] = c.Op == fabric.OpRecvMulti
	}
	for _, e := range append(m.senders, m.receiver) {
		m.must(e.Flush(m.ctx))
		m.wantNothing(e)
	}
}
