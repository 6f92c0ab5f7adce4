// Package cluster runs a program on each node of a cluster on this machine: `weft lab`.
package cluster

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/weft-rdma/weft/internal/host/node"
	"github.com/weft-rdma/weft/internal/link/faults"
)

// MaxNodes is the most nodes in a lab.
const MaxNodes = 1024

// A Plan is a lab as its file describes it.
type Plan struct {
	Nodes []Node
	rules []rule
	kills []kill
	seed  uint64
}

// A Node is one machine of a lab.
type Node struct {
	Addr    netip.Addr // unless the file gives one, zero until the lab runs
	Command []string   // if not the lab's
	linkMTU int
	limits  node.Limits
}

// A span is a time in a lab's run. One without a length lasts.
type span struct{ at, length time.Duration }

// A rule gives faults to the packets from some ranks to some others. Nil is all.
type rule struct {
	span
	from, to []int
	faults   faults.Spec
}

// A kill ends a node's processes, and after its span starts its program again.
type kill struct {
	span
	rank int
}

// CheckCount returns an error unless a lab can have that many nodes.
func CheckCount(nodes int) error {
	if nodes < 1 || nodes > MaxNodes {
		return fmt.Errorf("a lab has from 1 to %d nodes, not %d", MaxNodes, nodes)
	}
	return nil
}

// AddFaults gives a list of faults to every link, for the whole run. Its seed replaces the file's.
func (p *Plan) AddFaults(list string) error {
	spec, err := faults.ForPackets(list)
	if err != nil {
		return err
	}
	if strings.Contains(strings.ToLower(list), "seed") { // a Spec cannot tell seed=0 from none
		p.seed, spec.Seed = spec.Seed, 0
	}
	p.rules = append(p.rules, rule{faults: spec})
	return nil
}

// assignAddrs gives the nodes without one a loopback address, in a block that another lab is unlikely to have.
func (p *Plan) assignAddrs(block byte) {
	taken := map[netip.Addr]bool{}
	for _, n := range p.Nodes {
		taken[n.Addr] = true
	}
	next := netip.AddrFrom4([4]byte{127, block, 0, 0})
	for i := range p.Nodes {
		for n := &p.Nodes[i]; !n.Addr.IsValid(); {
			if next = next.Next(); !taken[next] && next.As4()[3]%255 != 0 {
				n.Addr = next
			}
		}
	}
}

// settings returns those of a rank, in a run that began at start.
func (p *Plan) settings(rank int, start time.Time) node.Settings {
	n := &p.Nodes[rank]
	s := node.Settings{Addr: n.Addr, LinkMTU: n.linkMTU, Limits: n.limits}
	for i, r := range p.rules {
		if r.faults == (faults.Spec{}) || r.from != nil && !slices.Contains(r.from, rank) {
			continue
		}
		// Each sender has chances of its own under each rule.
		r.faults.Seed = (p.seed*maxEntries*2+uint64(i))*MaxNodes + uint64(rank)
		own := node.Rule{From: start.Add(r.at), Faults: r.faults.String()}
		if r.length > 0 {
			own.Until = own.From.Add(r.length)
		}
		for _, to := range r.to {
			own.To = append(own.To, p.Nodes[to].Addr)
		}
		s.Rules = append(s.Rules, own)
	}
	return s
}
