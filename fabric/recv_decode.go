package fabric

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/weft-rdma/weft/internal/wire/extended"
	"github.com/weft-rdma/weft/verbs"
)

// streamRecords in one frame show a peer that is streaming.
const streamRecords = 4

// receivedFrame handles a send of n bytes in a slot, which is free afterwards.
func (c *conn) receivedFrame(slot []byte, n int) {
	if c.broken {
		return
	}
	if err := c.interpret(slot[:n]); err != nil {
		c.broken = true
		c.abort(fmt.Errorf("%w: %w", ErrProtocol, err))
		return
	}
	c.free(slot)
}

func (c *conn) interpret(send []byte) error {
	var h extended.Header
	body, err := h.Parse(send)
	if err == nil {
		err = c.takeHeader(&h)
	}
	if err != nil || len(body) == 0 {
		return err
	}
	if f := &c.flow; h.More || f.pieces != nil {
		if f.pieces = append(f.pieces, body...); len(f.pieces) > extended.MaxBody {
			return fmt.Errorf("it sent a frame longer than %d bytes", extended.MaxBody)
		}
		if h.More {
			return nil
		}
		body, f.pieces = f.pieces, nil
		c.relieve(false)
	}
	var r extended.Record
	rest, count := c.passLane(body)
	for ; len(rest) > 0 && err == nil; count++ {
		if body, rest, err = r.Cut(rest); err == nil {
			err = c.takeRecord(&r, body)
		}
	}
	if count >= streamRecords {
		_ = c.qp.PostSend() // its sender waits for the acknowledgement, and not for a reply
		c.relieve(true)
	}
	if count >= frameSends/2 {
		c.device.sips = sipsAfterBurst
	}
	return err
}

func (c *conn) takeRecord(r *extended.Record, body []byte) error {
	switch {
	case r.Kind == extended.Greeting:
		return c.endpoint.takeGreeting(body, r.HasData)
	case !c.open:
		return errors.New("it sent a message before the connection was accepted")
	case r.Kind <= extended.Notice:
		return c.takeMessage(r, body)
	case c.err != nil:
		return nil //nolint:nilerr // What asked, or could be answered, has failed already.
	case r.Kind == extended.Done:
		return c.answers.redeem(r)
	case r.Kind == extended.Atomic:
		return c.serveAtomic(body)
	}
	return c.takeResult(r, body)
}

func (c *conn) takeMessage(r *extended.Record, body []byte) (err error) {
	a := arrival{
		key: key{r.Tag, uint64(r.Space), c.peer.addr}, conn: c, body: body, length: len(body),
		data: r.Data, ticket: r.Ticket, kind: r.Kind, hasData: r.HasData, hasTicket: r.HasTicket,
	}
	switch {
	case r.Kind == extended.Offer:
		a.length, err = c.checkOffer(r, body)
	case r.Kind == extended.Notice && len(body) == 4:
		a.length = int(min(binary.BigEndian.Uint32(body), uint32(c.device.limits.MaxMessage)))
	case r.Kind == extended.Notice:
		err = errors.New("its notice of a write has no length")
	}
	if err == nil {
		err = c.flow.admit(a.cost())
	}
	switch e := c.endpoint; {
	case err != nil:
		return err
	case e.config.Type == DGRAM:
		return e.takeEmulatedDatagram(&a)
	case r.HasTicket && len(c.answers.replies) > maxReplies:
		return errDeaf
	default:
		e.matcher.arrive(&a)
	}
	return nil
}

// checkOffer returns the length of the message.
func (c *conn) checkOffer(r *extended.Record, body []byte) (int, error) {
	if !r.HasTicket || len(body)%verbs.RemoteSize != 0 || len(body) > MaxBuffers*verbs.RemoteSize {
		return 0, errors.New("its offer of a message cannot be read")
	}
	length, limit := uint64(0), uint64(c.device.limits.MaxMessage)
	for ; len(body) > 0; body = body[verbs.RemoteSize:] {
		var remote Remote
		if err := remote.UnmarshalBinary(body[:verbs.RemoteSize]); err != nil {
			return 0, fmt.Errorf("its offer of a message cannot be read: %s", err.Error())
		}
		if remote.Len > limit-length {
			return 0, fmt.Errorf("it offered a message that is too long: the limit is %d bytes", limit)
		}
		length += remote.Len
	}
	return int(length), nil
}
