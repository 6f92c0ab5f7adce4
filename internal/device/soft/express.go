package soft

import (
	"github.com/weft-rdma/weft/internal/base/clock"
	"github.com/weft-rdma/weft/internal/driver"
)

func (q *completionQueue) Drive(now *clock.Time) {
	q.core.Lock()
	defer q.core.Unlock()
	q.now = now
}

// progress runs the device once, for a poll that has found the queue empty.
func (q *completionQueue) progress() bool {
	if q.now == nil {
		return q.core.Poll()
	}
	q.lending = q.overrun == nil
	worked := q.core.PollAt(*q.now)
	q.lending = false
	return worked
}

func (q *QueuePair) SetTaker(t driver.Taker) {
	q.core.Lock()
	defer q.core.Unlock()
	q.taker = t
}

// Lends reports whether a message may be offered by Lend or LendDatagram now.
func (q *QueuePair) Lends() bool { return q.recvCQ.lending && q.taker != nil }

// Lend offers a whole message to the Taker, and reports whether that took it.
func (q *QueuePair) Lend(message []byte) bool { return q.lent(q.taker.Take(message)) }

// LendDatagram is Lend on UD.
func (q *QueuePair) LendDatagram(message []byte, from driver.Origin) bool {
	return q.lent(q.taker.TakeDatagram(message, from))
}

func (q *QueuePair) lent(taken bool) bool {
	if taken {
		q.core.Completed++
	}
	return taken
}

// MayInject reports whether the state and the send queue allow one more send.
func (q *QueuePair) MayInject() bool {
	return q.State == driver.StateReadyToSend && q.Sends.Len() < q.sendDepth
}
