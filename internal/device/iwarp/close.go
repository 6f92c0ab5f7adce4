package iwarp

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/weft-rdma/weft/internal/base/clock"
	"github.com/weft-rdma/weft/internal/driver"
	"github.com/weft-rdma/weft/internal/link/stream"
	"github.com/weft-rdma/weft/internal/wire/ddp"
	"github.com/weft-rdma/weft/internal/wire/mpa"
)

const (
	// A delivery fails when the peer's system has had no room for stallTime, or has been
	// silent for the queue pair's patience, taken as stallTime to maxSilence.
	stallTime, maxSilence = 2 * time.Second, 30 * time.Second
	// No system signals an acknowledgement, so a channel asks, after pauses that double.
	firstLook, slowestLook = 250 * time.Microsecond, 32 * time.Millisecond
	// verdictTime is how long a weft peer whose system has everything gets to close, or to refuse
	// something. That takes a round trip, or graceTime more, unless its process is stopped.
	verdictTime = 250 * time.Millisecond
	// partingTime is how long a channel that makes no progress waits for the peer to close.
	partingTime = 5 * time.Second
	// lingerTime is how long a closing device waits for farewells and Terminates to arrive.
	lingerTime = 500 * time.Millisecond
)

// parting is the state of a channel whose queue pair has left.
type parting struct {
	delivering bool // the peer may lack requests that have completed
	heeding    bool // so what it sends is searched for a Terminate
	refused    bool // its Terminate says that it has dropped some
	flushed    bool // its system has every byte
	patience   time.Duration
	pause      time.Duration
	movedAt    clock.Time

	// As of the last look.
	backlog stream.Backlog
	written int64
}

func (c *channel) HangUp(cause error) {
	c.over = true
	c.Timers.Cancel(&c.quietTimer)
	c.Timers.Cancel(&c.nudgeTimer)
	c.Timers.Cancel(&c.in.graceTimer)
	orderly := errors.Is(cause, driver.ErrClosed)
	// A failure that a send's completion reports needs no second report.
	if c.parting.delivering = c.out.owed > 0 && (orderly || !c.hasRequests()); c.parting.delivering {
		c.BeginDelivery()
	}
	c.parting.heeding, c.in.skip = orderly, c.in.skip+c.in.left
	c.skim(c.in.held)
	switch {
	case c.gone:
		if !errors.Is(cause, driver.ErrUnreachable) {
			c.socket.Finish()
		}
		c.close(cause)
	case c.out.broken != nil:
		c.closeBroken()
	case c.quiet && !orderly: // no Terminate can be sent, so reset
		c.close(cause)
	default:
		if !orderly {
			c.stageTerminate()
		} else if c.weft {
			c.stageControl(ddp.Header{Opcode: ddp.Write, Key: ddp.FarewellKey}, nil)
		}
		c.out.detach(c.device)
		c.in, c.device.closing[c] = receiver{held: c.in.held, skip: c.in.skip}, struct{}{}
		p := &c.parting
		p.patience, p.pause, p.movedAt = min(max(c.Patience(), stallTime), maxSilence), firstLook, clock.Now()
		c.overTimer.Fire = c.look
		if c.part(); c.socket != nil {
			c.look()
		}
	}
}

// hasRequests reports whether the program awaits the completion of a request.
func (c *channel) hasRequests() bool {
	for i := range c.Sends.Len() {
		if c.Sends.At(i).Flags&driver.Control == 0 {
			return true
		}
	}
	return false
}

// part sends what is left, and then reads until the peer closes. To close with
// bytes unread would reset the connection, and could cost the peer our last ones.
func (c *channel) part() {
	if c.write(); c.out.broken != nil {
		c.closeBroken()
		return
	}
	if !c.out.blocked && !c.out.finished {
		c.out.finished = true
		c.socket.Finish()
	}
	c.watch()
	if _, err := c.discard(); err != nil {
		c.closeAfter(err)
	}
}

// discard reads once, and heeds nothing but a Terminate.
func (c *channel) discard() (int, error) {
	buffer := c.device.input()
	held := copy(buffer, c.in.held)
	n, err := c.read(nil, buffer[held:])
	c.skim(buffer[:held+n])
	return n, err
}

// skim passes over the FPDUs in b up to a Terminate, and holds a start that is too short to judge.
func (c *channel) skim(b []byte) {
	r, p := &c.in, &c.parting
	for r.held = r.held[:0]; p.heeding && p.delivering; {
		n := min(r.skip, len(b))
		if b, r.skip = b[n:], r.skip-n; len(b) <= mpa.LengthSize {
			r.held = append(r.held, b...)
			return
		}
		size := int(binary.BigEndian.Uint16(b))
		header, end := mpa.LengthSize+ddp.HeaderSize(b[mpa.LengthSize]), mpa.LengthSize+size
		switch {
		case len(b) >= header && (end < header || r.header.Parse(b[mpa.LengthSize:header]) != ddp.None):
			p.heeding = false
		case len(b) >= header && r.header.Opcode != ddp.Terminate:
			r.skip = end + mpa.TrailerSize(size)
		case len(b) < max(header, end):
			r.held = append(r.held, b...)
			return
		default:
			p.heeding = false
			if err := lateRefusal(b[header:end]); err != nil {
				c.endDelivery(err)
			}
		}
	}
}

// look sees how far the peer's system has acknowledged, and ends the waits that are over.
func (c *channel) look() {
	p, now, backlog := &c.parting, clock.Now(), c.socket.Backlog()
	if backlog.Bytes != p.backlog.Bytes || backlog.Sent != p.backlog.Sent || c.out.written != p.written {
		p.movedAt = now
	}
	p.backlog, p.written = backlog, c.out.written
	idle := now.Sub(p.movedAt)
	switch {
	case !p.delivering:
	case c.delivered(backlog):
		if !c.weft || !p.heeding || idle >= verdictTime {
			c.endDelivery(nil)
		}
	case backlog.Stalled && idle >= stallTime:
		c.endDelivery(fmt.Errorf("%w: it has read nothing for %v: its process may be stopped", driver.ErrUnreachable, stallTime))
	case idle >= p.patience:
		c.endDelivery(fmt.Errorf("%w: it has acknowledged nothing for %v", driver.ErrUnreachable, p.patience.Round(time.Millisecond)))
	}
	if p.flushed = c.out.finished && backlog.Bytes == 0; p.flushed || backlog.Stalled {
		c.device.closed.Raise()
	}
	switch {
	case !p.delivering && idle >= partingTime:
		c.giveUp()
	case p.flushed && p.delivering:
		c.Timers.Set(&c.overTimer, p.movedAt.Add(verdictTime))
	case p.flushed:
		c.Timers.Set(&c.overTimer, p.movedAt.Add(partingTime))
	default:
		c.Timers.Set(&c.overTimer, now.Add(p.pause))
		p.pause = min(2*p.pause, slowestLook)
	}
}

// delivered reports whether the backlog has nothing of the requests that have completed.
func (c *channel) delivered(backlog stream.Backlog) bool {
	return backlog.Bytes <= c.out.written-c.out.owed
}

func (c *channel) endDelivery(err error) {
	if err != nil {
		err = fmt.Errorf("%w: %w", driver.ErrUndelivered, err)
	}
	c.parting.delivering = false
	c.EndDelivery(err)
	c.device.closed.Raise()
}

// drain ends a connection that cannot be written to, once all that came before has been read.
func (c *channel) drain() {
	switch busy := c.service() || c.in.stalledAt != 0; {
	case c.over:
	case busy:
		c.Timers.Set(&c.overTimer, clock.Now().Add(graceTime))
	default:
		c.lose(c.out.broken)
	}
}

// giveUp ends the wait for the peer's last word. The system still sends what it has been given.
func (c *channel) giveUp() {
	c.socket.Finish()
	c.close(nil)
}

// closeBroken is close for a socket that cannot be written to. The peer may have said why.
func (c *channel) closeBroken() {
	for c.parting.heeding && c.parting.delivering {
		if n, _ := c.discard(); n == 0 { // the error of the write says more
			break
		}
	}
	c.closeAfter(c.out.broken)
}

// closeAfter is close for an error of the socket.
func (c *channel) closeAfter(err error) {
	if errors.Is(err, io.EOF) {
		c.close(driver.ErrDisconnected)
	} else {
		c.close(fmt.Errorf("%w: its process has ended, or the network has failed (%w)", driver.ErrUnreachable, err))
	}
}

// close releases the socket. A delivery that is not complete fails with cause.
func (c *channel) close(cause error) {
	if c.parting.delivering {
		// Where the system does not tell, a peer that ended the connection itself counts as served.
		b := c.socket.Backlog()
		if !c.parting.refused && (c.delivered(b) || b.Bytes == stream.Unknown && !errors.Is(cause, driver.ErrUnreachable)) {
			cause = nil
		}
		c.endDelivery(cause)
	}
	d := c.device
	c.Timers.Cancel(&c.overTimer)
	c.socket.Close()
	c.tap.Close()
	c.out.release(d)
	c.socket = nil
	delete(d.blocked, c)
	if delete(d.closing, c); d.latest == c {
		d.latest, d.hot, d.streak = nil, nil, 0
	}
	d.closed.Raise()
}

func (d *device) Close() error { return d.close() }

func (d *device) shutDown() error {
	err := d.ShutDown(func() {
		// Each channel bounds its own delivery, and a slow peer gets the rest from the system.
		d.awaitClosing(context.Background(), func(p *parting) bool { return !p.delivering })
		ctx, cancel := context.WithTimeout(context.Background(), lingerTime)
		defer cancel()
		d.awaitClosing(ctx, func(p *parting) bool { return p.flushed || p.backlog.Stalled })
		for c := range d.closing {
			c.giveUp()
		}
	})
	if d.capture == nil {
		return err
	}
	return errors.Join(err, d.capture.Close())
}

// awaitClosing waits until each channel has closed or is ready, or ctx ends.
func (d *device) awaitClosing(ctx context.Context, ready func(*parting) bool) {
	for c := range d.closing {
		_ = d.Block(ctx, &d.closed, func() bool { return c.socket == nil || ready(&c.parting) })
	}
}
