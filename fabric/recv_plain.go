package fabric

import (
	"fmt"

	"github.com/weft-rdma/weft/internal/base/ring"
	"github.com/weft-rdma/weft/internal/wire/extended"
	"github.com/weft-rdma/weft/verbs"
)

// On a plain connection a message goes straight into its receive. But no adapter
// gives a posted buffer back, so a receive that may be cancelled is staged: a
// buffer of ours takes its place, and stays for the next receive if it gives up.
type staging struct {
	posted ring.Queue[*verbs.Region]
	spare  *verbs.Region
}

// speakPlain settles on the plain protocol, and fails the receives that it lacks.
func (c *conn) speakPlain() {
	e := c.endpoint
	if c.protocol == Plain {
		return
	}
	c.protocol, c.staging = Plain, new(staging)
	e.allowed &= plainOps
	e.matcher.eachPosted(func(o *operation) {
		if !plainOps.has(o.op) {
			o.withdraw(e.refusal(o.op))
		}
	})
}

// supply gives each posted receive a place in the receive queue.
func (c *conn) supply() {
	x, s := c.endpoint.matcher, c.staging
	hasRoom := func() bool { return c.err == nil && c.postedRecvs.Len() < c.endpoint.recvQueueDepth() }
	n := x.posted.exact.front(key{})
	for ; n != nil && !n.Value.revocable && s.posted.Len() == 0 && hasRoom(); n = x.posted.exact.front(key{}) {
		c.postDirect(n.Value)
	}
	if n == nil || n.List().Len() <= s.posted.Len() {
		return
	}
	first := n.List().Back()
	for range n.List().Len() - s.posted.Len() - 1 {
		first = first.Prev()
	}
	for n = first; n != nil && hasRoom(); n = n.Next() {
		c.postStaged(n.Value.length)
	}
}

func (c *conn) postDirect(o *operation) {
	c.endpoint.matcher.unpost(o)
	if o.conn = c; len(o.parts) > c.device.limits.MaxBuffers {
		o.err = fmt.Errorf("%w: a receive has %d buffers, and the device takes %d", ErrLimit, len(o.parts), c.device.limits.MaxBuffers)
	} else if o.err = o.register(verbs.LocalWrite); o.err == nil {
		buffer, more := o.list(&c.domain.buffers)
		o.started = c.postRecv(postedRecv{o, buffer}, more)
		o.err = c.err
		clear(c.domain.buffers[:])
	}
	if c.hideLeases(o); !o.started {
		c.complete(o)
		return
	}
	o.refs++
	c.peer.inOrder.Push(o)
}

func (c *conn) postStaged(size int) {
	s := c.staging
	region := s.spare
	if region != nil && len(region.Bytes()) >= size {
		s.spare = nil
	} else {
		var err error
		if region, err = c.device.pd.Alloc(max(size, slotSize), verbs.LocalWrite); err != nil {
			c.abort(err)
			return
		}
	}
	if c.postRecv(postedRecv{buffer: region.Bytes()}, nil) {
		s.posted.Push(region)
	} else {
		region.Close()
	}
}

func (l *conn) receivedPlain(p postedRecv, c *verbs.Completion, err error) {
	a := arrival{conn: l, kind: extended.Eager, length: c.Len}
	if a.takeImmediate(c); c.Op == verbs.OpRecvWrite {
		a.kind = extended.Notice
	}
	if o := p.op; o != nil {
		o.release()
		if o.refs, o.started, o.err = 1, false, asEOF(err); err == nil {
			o.address(&a)
		}
		return
	}
	if err == nil {
		if a.kind == extended.Eager {
			a.body = p.buffer[:c.Len]
		}
		l.endpoint.matcher.arrive(&a)
	}
	l.staging.put(l.staging.posted.Pop())
}

// put keeps the larger of region and the spare.
func (s *staging) put(region *verbs.Region) {
	if s.spare == nil || len(region.Bytes()) > len(s.spare.Bytes()) {
		region, s.spare = s.spare, region
	}
	if region != nil {
		region.Close()
	}
}

func (s *staging) close() {
	if s != nil && s.spare != nil {
		s.spare.Close()
	}
}
