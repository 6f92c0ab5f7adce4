package trace

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/weft-rdma/weft/internal/tool/trace/dissect"
	"github.com/weft-rdma/weft/internal/wire/ib"
)

// A pair is a connection between two queue pairs. A packet names only the one that it
// goes to, so the other is known from the connection manager, or else from a response.
type pair struct {
	*Conn
	qps        [2]uint32 // 0 if unknown
	ports      [2]uint16
	requesters [2]*requester
	setup
}

// An end is one side of a pair.
type end struct {
	*pair
	side Side
}

func (e end) peer() end             { return end{e.pair, e.side.Other()} }
func (e end) party() party          { return party{e.Conn, e.side} }
func (e end) requester() *requester { return e.requesters[e.side] }
func (e end) inbound() route        { return route{e.hosts[e.side.Other()], e.hosts[e.side]} }

func (p *pair) ends() [2]end { return [2]end{{p, A}, {p, B}} }

// describe gives the end its name in the story.
func (e end) describe() {
	text := e.hosts[e.side].String()
	if ip := e.hosts[e.side].IP; ip.IsValid() && e.ports[e.side] != 0 {
		text = netip.AddrPortFrom(ip, e.ports[e.side]).String()
	}
	if qp := e.qps[e.side]; qp != 0 {
		text += fmt.Sprintf(" QP %#x", qp)
	}
	e.Ends[e.side] = text
}

var transports = map[dissect.Protocol]string{dissect.UDP: "RoCEv2", dissect.RoCEv1: "RoCEv1", dissect.InfiniBand: "InfiniBand"}

// newPair returns the end that sent p, which is the given side.
func (r *roce) newPair(p *dissect.Packet, side Side) end {
	c := &pair{Conn: &Conn{Transport: transports[p.Protocol]}}
	c.hosts[side], c.hosts[side.Other()] = p.Src, p.Dst
	for _, e := range c.ends() {
		c.requesters[e.side] = &requester{story: r.story, from: e.party()}
		e.describe()
	}
	r.pairs.put(c, c)
	return end{c, side}
}

// identify gives an end its queue pair, which thereby leaves any connection that it had.
func (r *roce) identify(e end, qp uint32) {
	if e.qps[e.side] != 0 || qp == 0 {
		return
	}
	at := name{e.inbound(), qp}
	if old, taken := r.byQP[at]; taken && old.pair != e.pair {
		r.pairs.forget(old.pair)
	}
	r.byQP[at], e.qps[e.side] = e, qp
	e.describe()
	if e.qps[e.side.Other()] != 0 {
		r.unlist(e.peer())
		return
	}
	halves := r.halves[at.route]
	r.halves[at.route] = append(halves[max(len(halves)+1-maxCandidates, 0):], e.pair)
}

// unlist takes e's pair from those that know only e.
func (r *roce) unlist(e end) {
	if rest := slices.DeleteFunc(r.halves[e.inbound()], func(p *pair) bool { return p == e.pair }); len(rest) > 0 {
		r.halves[e.inbound()] = rest
	} else {
		delete(r.halves, e.inbound())
	}
}

// forget ends the story of a pair.
func (r *roce) forget(p *pair) {
	if r.settle(p.request, Unanswered); p.mergedInto == nil {
		r.judge(p)
	}
	for _, e := range p.ends() {
		e.requester().finish()
		r.unlist(e)
		if at := (name{e.inbound(), p.qps[e.side]}); r.byQP[at] == e {
			delete(r.byQP, at)
		}
		if at := (name{e.inbound().back(), p.ids[e.side]}); r.byID[at] == e {
			delete(r.byID, at)
		}
	}
}

// receiver returns the end that a packet of RC or UC goes to.
func (r *roce) receiver(p *dissect.Packet, h *ib.Header) end {
	way, isResponse := route{p.Src, p.Dst}, h.Opcode.Traits().Has(ib.IsResponse)
	to, known := r.byQP[name{way, h.DestQP}]
	if known && !isResponse && (!to.managed || to.Fate != "") && to.peer().requester().isForeign(h.PSN) {
		r.pairs.forget(to.pair) // the queue pair's number has been used again
		known = false
	}
	if isResponse && (!known || to.qps[to.side.Other()] == 0) {
		if asker, found := r.findAsker(way, h.PSN, to.pair); found {
			if known {
				r.merge(asker, to)
			}
			r.identify(asker, h.DestQP)
			to, known = asker, true
		}
	}
	if !known {
		to = r.adopt(p)
		r.identify(to, h.DestQP)
	}
	r.pairs.get(to.pair)
	to.heard[to.side.Other()] = true
	return to
}

// nameless returns the end of p whose queue pair is unknown.
func (p *pair) nameless() end {
	if p.qps[A] == 0 {
		return end{p, A}
	}
	return end{p, B}
}

// findAsker returns the end, of unknown queue pair, whose requests a response fits best.
func (r *roce) findAsker(way route, psn ib.PSN, except *pair) (asker end, found bool) {
	best := 1 << 12 // a response may be to requests from before the capture
	for _, p := range r.halves[way.back()] {
		if distance, ok := p.nameless().requester().distance(psn); ok && distance < best && p != except {
			asker, found, best = p.nameless(), true, distance
		}
	}
	return asker, found
}

// merge makes one connection of two halves, given the same queue pair as an end of each.
func (r *roce) merge(kept, lost end) {
	other := kept.side.Other()
	kept.requesters[other], lost.requesters[lost.side.Other()] = lost.peer().requester(), kept.peer().requester()
	lost.mergedInto, lost.flipped = kept.Conn, kept.side^lost.side
	switch {
	case lost.Number == 0:
	case kept.Number == 0:
		r.Connections++
		kept.Number = r.Connections
		fallthrough
	default:
		lost.Fate = fmt.Sprintf("it turned out to be one direction of #%d", kept.Number)
	}
	r.pairs.forget(lost.pair)
}

// adopt returns an end for the receiver of p, whose queue pair is new. In a capture of one
// direction it belongs to the connection whose set-up could not name it, if there is just one.
func (r *roce) adopt(p *dissect.Packet) end {
	var orphans []end
	for _, half := range r.halves[route{p.Dst, p.Src}] {
		if half.accepted && half.Fate == "" {
			orphans = append(orphans, half.nameless())
		}
	}
	if len(orphans) == 1 {
		return orphans[0]
	}
	return r.newPair(p, A).peer()
}
