package sdp

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"syscall"
	"testing"

	wire "github.com/weft-rdma/weft/internal/wire/sdp"
	"github.com/weft-rdma/weft/verbs"
)

// A stalledEnd has a reader that frees no buffer, and control messages to send.
type stalledEnd struct {
	credits
	posted, controls int
	inbox            []wire.Message
}

func (e *stalledEnd) transmit(to *stalledEnd) {
	for {
		m := wire.Message{MID: wire.Data}
		if e.controls > 0 && e.ours() >= controlCredits {
			m.MID, e.controls = wire.SendSm, e.controls-1
		} else if e.ours() < updateCredits || !e.updateDue(e.posted, e.controls > 0) {
			return
		}
		e.stamp(&m, e.posted)
		to.inbox = append(to.inbox, m)
	}
}

func TestStalledEndsGetControlMessagesThroughAndThenFallSilent(t *testing.T) {
	const first = 1<<32 - 3 // so that the numbers wrap
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 0))
		ends := [2]*stalledEnd{{posted: 2 + random.IntN(3)}, {posted: 2 + random.IntN(3)}}
		for i, e := range ends {
			e.credits = credits{sent: first, received: first, dialed: i == 0}
			e.granted, e.limit = e.received+uint32(e.posted), e.sent+uint32(ends[1-i].posted)
		}
		for range 3 {
			ends[0].controls, ends[1].controls = random.IntN(3), random.IntN(3)
			if err := exchange(ends, random, seed%2 == 0); err != nil {
				t.Fatalf("seed %d: %v", seed, err)
			}
		}
	}
}

// exchange runs until nothing is under way. In lockstep, all messages cross.
func exchange(ends [2]*stalledEnd, random *rand.Rand, lockstep bool) error {
	for range 1000 {
		ends[0].transmit(ends[1])
		ends[1].transmit(ends[0])
		if len(ends[0].inbox)+len(ends[1].inbox) == 0 {
			if ends[0].controls+ends[1].controls > 0 {
				return errors.New("a control message is stuck")
			}
			return nil
		}
		for _, e := range ends {
			for ; len(e.inbox) > 0 && (lockstep || random.IntN(2) == 0); e.inbox = e.inbox[1:] {
				if err := e.check(&e.inbox[0], 0); err != nil {
					return err
				}
				e.take(&e.inbox[0], 0)
			}
		}
	}
	return errors.New("the ends never fall silent")
}

func TestTheEndOfADevicesSocketIsNotTheEndOfTheStream(t *testing.T) {
	err := lost(fmt.Errorf("%w (%w)", verbs.ErrUnreachable, io.EOF))
	if errors.Is(err, io.EOF) || !errors.Is(err, verbs.ErrUnreachable) || !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("%v matches the wrong errors", err)
	}
}
