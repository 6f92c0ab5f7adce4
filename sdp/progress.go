package sdp

import (
	"context"
	"time"

	"github.com/weft-rdma/weft/internal/base/clock"
	"github.com/weft-rdma/weft/internal/worker"
	"github.com/weft-rdma/weft/verbs"
)

func (s *stack) Progress(now clock.Time) bool {
	s.now = now
	n, err := s.cq.Poll(s.batch[:])
	for i := range n {
		s.dispatch(&s.batch[i])
	}
	for i, c := range s.touched {
		c.touched, s.touched[i] = false, nil
		c.advance()
	}
	s.touched = s.touched[:0]
	if err != nil {
		s.cq.Lose()
		for _, c := range s.conns {
			c.end(lost(err))
			s.remove(c)
		}
	}
	s.timers.Expire(now)
	return n > 0 || s.transfers > 0 && !s.virtual && s.isMoving()
}

// transferLull is about how long a peer takes to catch up with a large write.
const transferLull = 200 * time.Microsecond

// isMoving reports whether the device has moved bytes lately. A long transfer
// completes nothing for a while, and its waiter should poll on.
func (s *stack) isMoving() bool {
	counters := s.device.Counters()
	if moved := counters.BytesSent + counters.BytesReceived; moved != s.moved {
		s.moved, s.movedAt = moved, s.now
	}
	return s.now.Sub(s.movedAt) < transferLull
}

// The ID of a request is its connection's serial and, in the low bit, its queue.
const isRecv = 1

func (s *stack) dispatch(done *verbs.Completion) {
	c := s.conns[done.ID&^isRecv]
	if c == nil {
		return
	}
	if !c.touched {
		c.touched, s.touched = true, append(s.touched, c)
	}
	c.complete(done)
}

func (s *stack) Arm() bool {
	s.cq.Watch()
	// The poll catches what came before the arming, but tells the device that
	// someone polls. Arming again takes that back.
	return !s.Progress(clock.Now()) && s.cq.Watch()
}

func (s *stack) Sleep(until clock.Time, _ bool) { s.alarm.Sleep(until, s.cq.Signal()) }

func (s *stack) Wake()                { s.alarm.Wake() }
func (s *stack) Flush() bool          { return false }
func (s *stack) Deadline() clock.Time { return s.timers.Next() }

// A wait is where goroutines wait for one condition, up to a time.
type wait struct {
	worker.Signal
	timer clock.Timer
}

// await runs the protocol until ready returns true, or the time in until, which may change meanwhile.
func (s *stack) await(w *wait, until *clock.Time, ready func() bool) {
	if w.timer.Fire == nil {
		w.timer.Fire = w.Raise
	}
	_ = s.loop.Await(context.Background(), &w.Signal, func() bool { // that context never ends
		if ready() || s.now >= *until {
			return true
		}
		s.timers.Set(&w.timer, *until)
		return false
	})
}
