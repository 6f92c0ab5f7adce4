package fabric

import (
	"errors"

	"github.com/weft-rdma/weft/internal/base/ring"
	"github.com/weft-rdma/weft/internal/wire/extended"
)

// maxReplies is more bytes of replies than a peer that keeps to its limits can be owed, and as many that are packed.
const maxReplies = 2 * (8*extended.MaxTickets + extended.MaxAtomics*(extended.MaxRecordSize+extended.MaxAtomic))

var errDeaf = errors.New("it asks for answers and does not take them")

// answers are what the two ends of an extended connection owe each other.
type answers struct {
	tickets []*operation // the sends that await a Done, by ticket; nil where that is free
	free    []uint32
	atomics ring.Queue[atomicPiece] // what awaits a Result
	replies []byte                  // our records that are in no frame yet
	packed  int                     // how much of that is
}

func (a *answers) hasTicket() bool { return len(a.free) > 0 || len(a.tickets) < extended.MaxTickets }

func (a *answers) issueTicket(o *operation) uint32 {
	if len(a.free) == 0 {
		a.tickets = append(a.tickets, o)
		return uint32(len(a.tickets) - 1)
	}
	ticket := takeLast(&a.free)
	a.tickets[ticket] = o
	return ticket
}

func (a *answers) redeem(r *extended.Record) error {
	if !r.HasTicket || r.Ticket >= uint32(len(a.tickets)) || a.tickets[r.Ticket] == nil {
		return errors.New("it claims to have received a message that was not offered")
	}
	o := a.tickets[r.Ticket]
	a.tickets[r.Ticket], a.free = nil, append(a.free, r.Ticket)
	o.drop(nil)
	return nil
}

func (a *answers) fail(cause error) {
	for _, o := range a.tickets {
		if o != nil {
			o.drop(cause)
		}
	}
	for a.atomics.Len() > 0 {
		a.atomics.Pop().op.drop(cause)
	}
	*a = answers{}
}

// reply queues a record that goes ahead of the program's operations, and takes no room.
func (c *conn) reply(r *extended.Record, body []byte) {
	if c.err == nil {
		c.answers.replies = append(r.Append(c.answers.replies, len(body)), body...)
	}
}

// confirm tells the peer that its message has met a receive.
func (c *conn) confirm(ticket uint32) {
	c.reply(&extended.Record{Kind: extended.Done, HasTicket: true, Ticket: ticket}, nil)
}

func (c *conn) packReplies() {
	a := &c.answers
	for a.packed < len(a.replies) {
		var r extended.Record
		body, rest, _ := r.Cut(a.replies[a.packed:]) // we wrote it
		if !c.reserve(len(body)) {
			break
		}
		end := len(a.replies) - len(rest)
		c.frame.slot, c.frame.replies, a.packed = append(c.frame.slot, a.replies[a.packed:end]...), true, end
	}
	if 2*a.packed >= len(a.replies) {
		a.replies, a.packed = append(a.replies[:0], a.replies[a.packed:]...), 0
	}
}

// owesReplies reports whether the peer may be yet to get a reply.
func (c *conn) owesReplies() bool {
	return c.err == nil && (len(c.answers.replies) > 0 || c.frame.replies || c.replying > 0 || c.flow.owesGoodbye())
}
