package bench

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/weft-rdma/weft/fabric"
	"github.com/weft-rdma/weft/internal/base/clock"
)

// Datagrams may be lost, so each has its number as its data. The server answers
// each, or in a stream sends receipts: the latest number, and how many have come.
// What is not answered within lossTime no longer counts as in flight.
// A run goes on until one of its own is answered, for at most maxSilence past its time.
const (
	lossTime     = 20 * time.Millisecond
	maxSilence   = 10 * time.Second
	receiptEvery = maxInFlight / 4
	receiptSize  = 8
)

func (s *side) sendDatagram(n int, payload []byte) error {
	return s.traffic.Post(fabric.Operation{
		Op: fabric.OpSend, Flags: fabric.Inject | fabric.Silent | fabric.WithData, Data: uint32(n), Peer: s.peer, Buffer: payload,
	})
}

// numbered returns the whole number whose low bits are in c, which is near next.
func numbered(c *fabric.Completion, next int) int { return next + int(int32(c.Data-uint32(next))) }

func (c *client) measureDatagrams() (Result, error) {
	answers := make([]byte, max(c.Size, receiptSize))
	sent, heard := 0, 0
	// c.posted counts those that have arrived, and heard is past the latest. c.answered also passes the lost.
	reap := func() error {
		completions, err := c.poll()
		for i := 0; i < len(completions) && err == nil; i++ {
			done := &completions[i]
			if n := numbered(done, sent); n >= heard && c.Mode == Latency {
				heard, c.posted, err = n+1, c.posted+1, c.verify(n, answers[:done.Len])
			} else if n >= heard {
				heard, c.posted = n+1, int(binary.BigEndian.Uint64(answers))
			}
			c.answered = max(c.answered, heard)
			err = cmp.Or(err, c.receive(0, answers))
		}
		return err
	}
	await := func(inFlight int) (err error) {
		var lost clock.Time
		for polls := 1; sent-c.answered > inFlight && err == nil; polls++ {
			if err = reap(); polls%256 != 0 {
				continue
			}
			if lost = cmp.Or(lost, clock.Now().Add(lossTime)); clock.Now() > lost {
				c.answered = sent
			}
		}
		return err
	}
	run := func(until clock.Time) error {
		burst, inFlight := receiptEvery, maxInFlight-receiptEvery
		if c.Mode == Latency {
			burst, inFlight = 1, 0
		}
		for first, last := sent, clock.Now(); ; {
			for range burst {
				if err := c.sendDatagram(sent, c.payload(sent)); err != nil {
					return err
				}
				sent++
			}
			if err := await(inFlight); err != nil {
				return err
			}
			now := clock.Now()
			c.times.add(now.Sub(last))
			if last = now; now < until {
				continue
			}
			if err := await(0); err != nil || heard > first {
				return err
			}
			if now > until.Add(maxSilence) {
				return fmt.Errorf("no datagram was answered in %v", maxSilence)
			}
		}
	}
	if err := c.receive(0, answers); err != nil {
		return Result{}, err
	}
	return c.time(run, c.endDatagrams)
}

func (c *client) endDatagrams() error {
	if err := c.endpoint.Send(c.ctx, nil); err != nil {
		return err
	}
	_, err := c.hear()
	return err
}

// runDatagrams serves them until the connection has its empty message.
func (s *server) runDatagrams() error {
	err := s.endpoint.Post(fabric.Operation{Op: fabric.OpRecv})
	for n := range s.inFlight() {
		err = cmp.Or(err, s.receive(n, s.slot(n)))
	}
	var receipt [receiptSize]byte
	for next := 0; err == nil; {
		var completions []fabric.Completion
		completions, err = s.poll()
		for i := 0; i < len(completions) && err == nil; i++ {
			done := &completions[i]
			if done.Endpoint == s.endpoint {
				return nil
			}
			slot := s.slot(int(done.ID))
			if n := numbered(done, next); n >= next {
				next, s.received, s.peer = n+1, s.received+1, done.Peer
				switch err = s.verify(n, slot[:done.Len]); {
				case err != nil:
				case s.Mode == Latency:
					err = s.sendDatagram(n, s.payload(n))
				case next%receiptEvery == 0:
					err = s.sendDatagram(n, binary.BigEndian.AppendUint64(receipt[:0], uint64(s.received)))
				}
			}
			err = cmp.Or(err, s.receive(int(done.ID), slot))
		}
	}
	return err
}
