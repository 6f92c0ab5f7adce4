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
func (l *link) speakPlain() {
	e := l.endpoint
	if l.protocol == Plain {
		return
	}
	l.protocol, l.staging = Plain, new(staging)
	e.allowed &= plainOps
	e.inbox.eachPosted(func(o *operation) {
		if !plainOps.has(o.op) {
			o.withdraw(e.refusal(o.op))
		}
	})
}

// supply gives each posted receive a place in the receive queue.
func (l *link) supply() {
	x, s := l.endpoint.inbox, l.staging
	hasRoom := func() bool { return l.err == nil && l.places.Len() < l.endpoint.recvQueueDepth() }
	n := x.posted.exact.front(key{})
	for ; n != nil && !n.Value.revocable && s.posted.Len() == 0 && hasRoom(); n = x.posted.exact.front(key{}) {
		l.postDirect(n.Value)
	}
	if n == nil || n.List().Len() <= s.posted.Len() {
		return
	}
	first := n.List().Back()
	for range n.List().Len() - s.posted.Len() - 1 {
		first = first.Prev()
	}
	for n = first; n != nil && hasRoom(); n = n.Next() {
		l.postStaged(n.Value.length)
	}
}

func (l *link) postDirect(o *operation) {
	l.endpoint.inbox.unpost(o)
	if o.link = l; len(o.parts) > l.rail.limits.MaxBuffers {
		o.err = fmt.Errorf("%w: a receive has %d buffers, and the device takes %d", ErrLimit, len(o.parts), l.rail.limits.MaxBuffers)
	} else if o.err = o.register(verbs.LocalWrite); o.err == nil {
		buffer, more := o.list(&l.domain.buffers)
		o.started = l.postPlace(place{o, buffer}, more)
		o.err = l.err
		clear(l.domain.buffers[:])
	}
	if l.hideLeases(o); !o.started {
		l.landed(o)
		return
	}
	o.refs++
	l.peer.landing.Push(o)
}

func (l *link) postStaged(size int) {
	s := l.staging
	region := s.spare
	if region != nil && len(region.Bytes()) >= size {
		s.spare = nil
	} else {
		var err error
		if region, err = l.rail.pd.Alloc(max(size, slotSize), verbs.LocalWrite); err != nil {
			l.abort(err)
			return
		}
	}
	if l.postPlace(place{buffer: region.Bytes()}, nil) {
		s.posted.Push(region)
	} else {
		region.Close()
	}
}

func (l *link) receivedPlain(p place, c *verbs.Completion, err error) {
	a := arrival{link: l, kind: extended.Eager, length: c.Len}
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
		l.endpoint.inbox.arrive(&a)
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
