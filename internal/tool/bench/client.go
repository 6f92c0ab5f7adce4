package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/weft-rdma/weft/fabric"
	"github.com/weft-rdma/weft/internal/base/clock"
)

const maxWarmUp = 100 * time.Millisecond

type client struct {
	side
	posted    int // messages
	completed int // of those, the ones that are done at this end
	answered  int // of those, the ones that the server has answered, where it does
	times     histogram
}

// Run measures a case against the server at url.
func Run(ctx context.Context, domain *fabric.Domain, url string, c Case) (Result, error) {
	endpoint, err := domain.Dial(ctx, url, fabric.Config{Data: []byte(greeting)})
	if err != nil {
		return Result{}, err
	}
	s := &client{side: side{Case: c, ctx: ctx, endpoint: endpoint, traffic: endpoint, queue: endpoint.Queue()}}
	defer s.close()
	if err := checkGreeting(endpoint.PeerData()); err != nil {
		return Result{}, fmt.Errorf("the listener at %s %w", url, err)
	}
	if c.Op == Stream {
		return s.measureStream()
	}
	if err := s.begin(); err != nil {
		return Result{}, err
	}
	result, err := s.measure()
	if errors.Is(err, io.EOF) || errors.Is(err, fabric.ErrDisconnected) {
		err = fmt.Errorf("the listener ended the run, and its output says why: %w", err)
	}
	return result, err
}

func (c *client) begin() error {
	region, err := c.prepare()
	if err == nil {
		_, err = c.openTraffic()
	}
	if err == nil {
		err = c.tell(note{Case: c.Case, Region: region})
	}
	if err != nil {
		return err
	}
	answer, err := c.hear()
	if err == nil {
		err = cmp.Or(c.remote.UnmarshalBinary(answer.Region), c.findTraffic(answer.Port), c.dialTurns(answer.Port))
	}
	if want := c.reach(); err == nil && !c.sends() && c.remote.Len < uint64(want) {
		err = fmt.Errorf("the listener's region has %d bytes, not %d", c.remote.Len, want)
	}
	return err
}

// reach returns how much of the server's region the case uses.
func (c *client) reach() int {
	if c.Op == Read {
		return len(c.pattern)
	}
	return len(c.inbox)
}

func (c *client) measure() (Result, error) {
	if c.Op == Datagram {
		return c.measureDatagrams()
	}
	run := c.stream
	if c.Mode == Latency {
		run = c.pingPong
	}
	return c.time(run, c.end)
}

// time warms up, and then measures the messages that run posts, until end has them confirmed.
func (c *client) time(run func(until clock.Time) error, end func() error) (Result, error) {
	for warm := false; !warm; warm = c.posted >= len(c.turns) {
		if err := run(clock.Now().Add(min(c.Time/10, maxWarmUp))); err != nil {
			return Result{}, err
		}
	}
	c.times = histogram{}
	before, start := c.posted, clock.Now()
	if err := run(start.Add(c.Time)); err != nil {
		return Result{}, err
	}
	if err := end(); err != nil {
		return Result{}, err
	}
	r := Result{Case: c.Case, Messages: c.posted - before, Seconds: clock.Now().Sub(start).Seconds()}
	r.MsgsPerS = float64(r.Messages) / r.Seconds
	r.MBPerS = r.MsgsPerS * float64(c.Size) / 1e6
	if c.Mode == Latency {
		unit := float64(time.Microsecond)
		if c.Op != Read && c.Op != Atomic {
			unit *= 2
		}
		r.LatencyUS, r.P50US, r.P99US = c.times.mean()/unit, c.times.quantile(0.5)/unit, c.times.quantile(0.99)/unit
	}
	return r, nil
}

// end has the server confirm what it received.
func (c *client) end() error {
	if err := c.send(c.posted, nil); err != nil {
		return err
	}
	verdict, err := c.hear()
	if counted := c.sends() || c.Op == Atomic || c.answers(); err == nil && counted && verdict.Received != c.posted {
		err = fmt.Errorf("%d messages were sent, and the listener has %d", c.posted, verdict.Received)
	}
	return err
}

// answers reports whether the server answers each message.
func (c *Case) answers() bool {
	return c.Mode == Latency && (c.Op == Send || c.Op == Tagged || c.Op == Write) || c.Verify && c.Op == Write
}

// pingPong times one message after another, at least one.
func (c *client) pingPong(until clock.Time) error {
	for last := clock.Now(); ; {
		if err := c.post(); err != nil {
			return err
		}
		for c.inFlightNow() > 0 {
			if err := c.reap(); err != nil {
				return err
			}
		}
		now := clock.Now()
		c.times.add(now.Sub(last))
		if last = now; now >= until {
			return nil
		}
	}
}

// stream keeps the most messages in flight until the time is up, and then waits for them.
func (c *client) stream(until clock.Time) error {
	for posting := true; posting || c.inFlightNow() > 0; {
		if room := c.inFlight() - c.inFlightNow(); posting && room > 0 {
			for range room {
				if err := c.post(); err != nil {
					return err
				}
			}
			posting = clock.Now() < until
		}
		if err := c.reap(); err != nil {
			return err
		}
	}
	return nil
}

func (c *client) inFlightNow() int {
	if c.answers() {
		return c.posted - min(c.completed, c.answered)
	}
	return c.posted - c.completed
}

// notice is the ID of a send that only tells the server of a write.
const notice = 1 << 63

// post starts the next message.
func (c *client) post() error {
	n := c.posted
	c.posted++
	if c.blocks() {
		return c.call(n)
	}
	if c.sends() {
		if err := c.send(n, c.payload(n)); err != nil || !c.answers() {
			return err
		}
		if c.flags&fabric.Silent != 0 {
			c.completed++
		}
		return c.receive(n, c.slot(n))
	}
	op := fabric.Operation{ID: uint64(n), Op: c.op}
	switch c.op {
	case fabric.OpWrite:
		if c.Mode == Latency {
			return c.writeTurn(n)
		}
		op.Buffer, op.Remote = c.payload(n), c.remote.Slice(uint64(c.slotOffset(n)), c.remote.Len)
	case fabric.OpRead:
		op.Buffer, op.Remote = c.slot(n), c.remote.Slice(uint64(c.shift(n)), c.remote.Len)
	default:
		op.Remote, op.Value = c.remote, 1
	}
	if err := c.endpoint.Post(op); err != nil || !c.answers() {
		return err
	}
	return cmp.Or(c.endpoint.Post(fabric.Operation{ID: notice, Op: fabric.OpSend, Buffer: c.pattern[:1]}),
		c.endpoint.Post(fabric.Operation{Op: fabric.OpRecv}))
}

// reap polls once, and checks what has come back.
func (c *client) reap() error {
	completions, err := c.poll()
	for i := 0; i < len(completions) && err == nil; i++ {
		switch done, n := &completions[i], int(completions[i].ID); {
		case done.ID == notice:
		case isReceive(done):
			if c.answered++; c.sends() {
				err = c.verify(n, c.slot(n)[:done.Len])
			}
		case done.Op == fabric.OpRead:
			c.completed++
			err = c.verify(n, c.slot(n))
		case done.Op == fabric.OpFetchAdd && done.Value != done.ID:
			err = fmt.Errorf("atomic %d found %d", n, done.Value)
		default:
			c.completed++
		}
	}
	if n := c.answered; err == nil && c.op == fabric.OpWrite && c.Mode == Latency && c.completed > n && c.sawTurn(n) {
		c.answered++
		err = c.verifyTurn(n)
	}
	return err
}
