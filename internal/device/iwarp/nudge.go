package iwarp

import (
	"time"

	"github.com/weft-rdma/weft/internal/base/clock"
	"github.com/weft-rdma/weft/internal/wire/ddp"
)

// Soft-iWARP starts to watch its socket only after it has sent its reply, and
// overlooks what came in between until more comes. So an initiator repeats its
// empty write, after pauses that double, until the peer has sent something.
const firstNudge, lastNudge = 100 * time.Millisecond, 10 * time.Second

// stageEmptyWrite uses key 1, as some adapters give 0 a meaning of its own.
func (c *channel) stageEmptyWrite() { c.stageControl(ddp.Header{Opcode: ddp.Write, Key: 1}, nil) }

func (c *channel) nudgeAfter(pause time.Duration) {
	if c.weft || pause > lastNudge {
		return
	}
	c.nudgeTimer.Fire = func() {
		if c.heard {
			return
		}
		if s := &c.out; s.offset == 0 && !s.blocked && !s.full() {
			c.stageEmptyWrite()
			c.Schedule()
		}
		c.nudgeAfter(2 * pause)
	}
	c.Timers.Set(&c.nudgeTimer, clock.Now().Add(pause))
}
