package fabric

import (
	"github.com/weft-rdma/weft/internal/wire/extended"
	"github.com/weft-rdma/weft/verbs"
)

// On a plain connection a message goes straight into its receive. But no adapter
// gives a posted buffer back, so a receive that may be cancelled is staged: a
// buffer of ours takes its place, and stays for the next receive if it gives up.
type staging struct {
	posted int // staging buffers in the receive queue
	spare  place
	all    map[*verbs.Region]struct{}
}

// postDirect posts o's own buffer, if it may.
func (e *Endpoint) postDirect(o *operation) bool {
	if o.revocable || e.staging.posted > 0 || e.places.Len() == e.recvRoom() {
		return false
	}
	if err := e.register(o, verbs.LocalWrite); err != nil {
		e.fill(o, 0, err)
	} else if o.started = e.postPlace(place{op: o, buffer: o.Buffer}); !o.started {
		e.fill(o, 0, e.err)
	}
	return true
}

// stage posts a staging buffer for each receive that has no place.
func (e *Endpoint) stage() {
	s := &e.staging
	for e.err == nil && e.matched+s.posted < e.receives.Len() && e.places.Len() < e.recvRoom() {
		p, err := s.take(e.domain.pd, len((*e.receives.At(e.matched + s.posted)).Buffer))
		if err != nil {
			e.abort(err)
		} else if e.postPlace(p) {
			s.posted++
			continue
		}
		e.match() // which fails the receives
	}
}

func (e *Endpoint) receivedStaged(p place, c *verbs.Completion) {
	e.staging.posted--
	if c.Err == nil {
		e.arrived.Push(message{place: p, kind: extended.Eager, data: p.buffer[:c.Len]})
	}
}

func (s *staging) take(pd *verbs.Domain, size int) (p place, err error) {
	if s.spare.region != nil && len(s.spare.buffer) >= size {
		p, s.spare = s.spare, place{}
		return p, nil
	}
	if p.region, err = pd.Alloc(max(size, slotSize), verbs.LocalWrite); err != nil {
		return p, err
	}
	if s.all == nil {
		s.all = map[*verbs.Region]struct{}{}
	}
	p.buffer, s.all[p.region] = p.region.Bytes(), struct{}{}
	return p, nil
}

// put keeps the larger of p and the spare.
func (s *staging) put(p place) {
	if len(p.buffer) > len(s.spare.buffer) {
		p, s.spare = s.spare, p
	}
	if p.region != nil {
		p.region.Close()
		delete(s.all, p.region)
	}
}

func (s *staging) close() {
	for region := range s.all {
		region.Close()
	}
	*s = staging{}
}
