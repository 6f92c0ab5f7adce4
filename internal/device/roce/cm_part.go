package roce

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/weft-rdma/weft/internal/base/clock"
	"github.com/weft-rdma/weft/internal/driver"
	"github.com/weft-rdma/weft/internal/wire/ib"
	"github.com/weft-rdma/weft/internal/wire/mad"
)

func (q *queuePair) farewell(cause error) []byte {
	syndrome, psn := ib.Ack, q.responder.expected.Add(-1)
	if s := &q.responder; s.refusal != 0 {
		syndrome, psn = s.refusal, s.refusedPSN
	}
	return ib.Farewell{Failed: !errors.Is(cause, driver.ErrClosed), Syndrome: syndrome, PSN: psn}.Bytes()
}

// disconnect ends a connection that the peer may be using.
func (c *conn) disconnect(cause error) {
	q := c.qp
	goodbye := mad.Message{Kind: mad.DisconnectRequest, QP: q.Attributes.RemoteQP, Data: q.farewell(cause)}
	c.detach(cause)
	c.transaction = rand.Uint64()
	if errors.Is(cause, driver.ErrUnreachable) {
		c.tell(goodbye)
		c.finish(nil, nil)
		return
	}
	c.state = parting
	c.parting++
	c.insist(goodbye, partingTime)
}

func (c *conn) receiveDisconnect(m *mad.Message) {
	cause := driver.ErrDisconnected
	c.establish() // only a peer that got our reply can disconnect
	if farewell, ok := ib.ParseFarewell(m.Data); ok && c.state == connected {
		if farewell.Failed {
			cause = driver.ErrAborted
		}
		if q := c.qp; q.requester.highest > q.requester.unacked {
			q.receiveResponse(&packet{Header: farewell.LastWord()})
		}
	}
	if c.state != ended {
		c.finish(cause, nil)
	}
}

const maxProbeInterval = time.Second

// probeInterval is the time between the probes of a peer that is silent.
func (c *conn) probeInterval() time.Duration { return min(maxProbeInterval, c.qp.Attributes.Timeout) }

// keepAlive probes an idle connection whose peer has been silent, and fails it
// when the peer stays so for as long as a request would wait. A probe is an
// empty write with a PSN that is used up, which every responder just acknowledges.
func (c *conn) keepAlive() {
	q, r := c.qp, &c.qp.requester
	due := q.heardAt.Add(c.config.KeepAlive)
	interval := c.probeInterval()
	if q.heardAt >= c.probedAt {
		c.silence, c.before = 0, nil
	}
	switch {
	case c.now < due:
		c.timers.Set(&c.timer, c.roundUp(due, min(maxProbeInterval, c.config.KeepAlive/4)))
		return
	case q.liveness.suspended:
		return
	case r.highest > r.unacked: // the requester is asking already
		c.timers.Set(&c.timer, c.now.Add(interval))
		return
	}
	switch q.judgeSilence(c.silence, interval) {
	case suspend:
		return
	case giveUp:
		q.failAside(fmt.Errorf("%w: %v answered no probe in %v: %s%s", driver.ErrUnreachable,
			c.Remote.Addr(), c.silence.Round(time.Millisecond), q.causesOfSilence(), c.troubleSince(cmp.Or(c.before, c.Count))))
		return
	case tryAgain:
	}
	if c.silence > 0 && c.before == nil {
		c.before = new(*c.Count)
	}
	c.silence, c.probedAt = c.silence+interval, c.now
	h := ib.Header{Opcode: ib.WriteOnly, AckRequest: true, DestQP: q.Attributes.RemoteQP, PSN: ib.PSN(r.unacked - 1)}
	c.out.send(&q.flow, &h, nil)
	r.probed = true
	c.timers.Set(&c.timer, c.now.Add(interval))
}

// roundUp lets the probes of many connections share a wake-up.
func (m *manager) roundUp(t clock.Time, step time.Duration) clock.Time {
	if step <= 0 {
		return t
	}
	return t.Add(step - t.Sub(m.epoch)%step)
}
