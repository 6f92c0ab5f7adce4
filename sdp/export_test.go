package sdp

import "math"

// State is what tests see of a connection's insides.
type State struct {
	SendSize, RecvSize int
	Posted             int // bytes of receive buffers, which take memory on an adapter
	Memory             int // bytes of pooled buffers
	Unread             int
	Sent               uint32
	Ended              bool
}

func (c *Conn) State() State {
	c.worker.Lock()
	defer c.worker.Unlock()
	s := State{SendSize: c.out.size, RecvSize: c.in.size, Unread: c.in.buffered, Sent: c.credits.sent, Ended: c.closing.concluded && c.sends.Len() == 0}
	held := []*buffer{c.out.open}
	for i := range c.in.unread.Len() {
		held = append(held, *c.in.unread.At(i))
	}
	for i := range c.sends.Len() {
		held = append(held, c.sends.At(i).buffer)
	}
	for _, b := range held {
		if b != nil {
			s.Memory += cap(b.bytes)
		}
	}
	for i := range c.in.posted.Len() {
		s.Posted += int(*c.in.posted.At(i))
	}
	return s
}

// NeverAsk makes c behave as Linux does, which sends at whatever size the peer has.
func (c *Conn) NeverAsk() {
	c.worker.Lock()
	defer c.worker.Unlock()
	c.sizing.askAfter = math.MaxInt
}

// Fail stops l as a device does that has lost the port.
func (l *Listener) Fail(cause error) {
	l.stop()
	<-l.backlog
	l.err = cause
}

// Freeze halts the device of c, as if its process were stopped.
func (c *Conn) Freeze() (resume func()) {
	c.worker.Lock()
	return c.worker.Unlock
}
