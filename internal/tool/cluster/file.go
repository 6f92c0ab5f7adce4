package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/weft-rdma/weft/internal/link/faults"
	"github.com/weft-rdma/weft/internal/tool/units"
	"github.com/weft-rdma/weft/internal/wire/ib"
)

const (
	fileVersion  = 1
	maxFileSize  = 1 << 20
	maxEntries   = 1024 // of links, and of the schedule
	defaultNodes = 2

	nodeTableHint = "nodes is their count: start the table of each with [[node]]"
)

// Parse reads a lab's file. Unless nodes is 0, it overrides the file's count.
func Parse(file io.Reader, nodes int) (*Plan, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(unicode.UTF8.NewDecoder())), maxFileSize+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxFileSize {
		return nil, fmt.Errorf("the file is longer than the limit of %s", units.FormatSize(maxFileSize))
	}
	t, err := parseTOML(text)
	if err != nil {
		return nil, err
	}
	var version, count, seed int
	if read(t, "version", &version, units.ParseCount) && version != fileVersion {
		t.fail("version", "the file has version %d, and this weft reads %d", version, fileVersion)
	}
	read(t, "seed", &seed, units.ParseCount)
	if slices.ContainsFunc(t.list("nodes"), isTable) {
		t.fail("nodes", nodeTableHint)
	}
	if read(t, "nodes", &count, units.ParseCount) && CheckCount(count) != nil {
		t.fail("nodes", "%w", CheckCount(count))
	}
	if t.err != nil {
		return nil, t.err
	}
	p := &Plan{Nodes: make([]Node, cmp.Or(nodes, count, min(max(len(t.list("node")), defaultNodes), MaxNodes))), seed: uint64(seed)}
	t.each("device", 1, func(t *table) {
		readDevice(t, &p.Nodes[0])
		for i := range p.Nodes {
			p.Nodes[i] = p.Nodes[0]
		}
	})
	p.readNodes(t)
	t.each("link", maxEntries, func(t *table) { p.readRule(t, span{}) })
	t.each("schedule", maxEntries, p.readEvent)
	t.done()
	return p, t.err
}

func positiveSize(text string) (int, error) {
	n, err := units.ParseSize(text)
	if err == nil && n == 0 {
		err = errors.New("it must be at least 1: leave it out for no limit")
	}
	return n, err
}

func readDevice(t *table, n *Node) {
	read(t, "mtu", &n.linkMTU, func(text string) (int, error) {
		mtu, err := units.ParseSize(text)
		switch {
		case err != nil:
		case ib.PathMTU(mtu+ib.HeaderRoom) == mtu:
			mtu += ib.HeaderRoom
		case ib.PathMTU(mtu) == 0 || mtu > 1<<16:
			err = fmt.Errorf("give a path MTU (256, 512, 1024, 2048 or 4096), or a link's from %d to 65536, such as 1500", ib.MinLinkMTU)
		}
		return mtu, err
	})
	read(t, "max_queue_pairs", &n.limits.MaxQueuePairs, positiveSize)
	read(t, "max_depth", &n.limits.MaxDepth, positiveSize)
	read(t, "max_completions", &n.limits.MaxCompletions, positiveSize)
	read(t, "max_regions", &n.limits.MaxRegions, positiveSize)
	read(t, "max_reads", &n.limits.MaxReads, positiveSize)
	read(t, "max_message", &n.limits.MaxMessage, positiveSize)
	read(t, "max_buffers", &n.limits.MaxBuffers, positiveSize)
}

func (p *Plan) readNodes(t *table) {
	rank, described, owners := -1, map[int]bool{}, map[netip.Addr]int{}
	t.each("node", MaxNodes, func(t *table) {
		if !read(t, "rank", &rank, p.rank) {
			var err error
			if rank, err = p.rank(strconv.Itoa(rank + 1)); err != nil {
				t.fail("", "this node would have the next rank, but %w", err)
			}
		}
		if described[rank] {
			t.fail("rank", "node %d is described twice", rank)
		}
		n := &p.Nodes[rank]
		if described[rank] = true; read(t, "address", &n.Addr, parseAddr) {
			if owner, taken := owners[n.Addr]; taken {
				t.fail("address", "node %d has the address %v too", owner, n.Addr)
			}
			owners[n.Addr] = rank
		}
		if line, isText := t.get("command").(string); isText && len(strings.Fields(line)) > 1 {
			t.fail("command", `give a command with arguments as an array, as in ["./server", "-v"]`)
		}
		for i, word := range t.list("command") {
			text, isText := word.(string)
			if !isText { // TOML has made 1.1 of 1.10, and 16 of 0x10
				t.fail("command", "word %d of command is not text: put it in quotes", i+1)
			}
			n.Command = append(n.Command, text)
		}
		readDevice(t, n)
	})
}

func parseAddr(text string) (netip.Addr, error) {
	addr, err := netip.ParseAddr(text)
	if err != nil || addr.IsUnspecified() || addr.IsMulticast() || printable(text) != text { // a zone may be any text
		return addr, fmt.Errorf("%.60q is not one machine's IP address, such as 127.0.5.1", text)
	}
	return addr.Unmap(), nil
}

func (p *Plan) rank(text string) (int, error) {
	rank, err := units.ParseCount(text)
	if err == nil && rank >= len(p.Nodes) {
		return 0, fmt.Errorf("there is no node %d: the lab has %d, from 0", rank, len(p.Nodes))
	}
	return rank, err
}

func (p *Plan) ranks(t *table, key string) (ranks []int) {
	for _, item := range t.list(key) {
		rank, err := p.rank(t.asWord(key, item))
		if err != nil {
			t.fail(key, "%s: %w", key, err)
		}
		ranks = append(ranks, rank)
	}
	slices.Sort(ranks)
	return slices.Compact(ranks)
}

// readRule reads which packets get which faults.
func (p *Plan) readRule(t *table, during span) {
	r := rule{span: during, from: p.ranks(t, "from"), to: p.ranks(t, "to")}
	if between := p.ranks(t, "between"); between != nil {
		if r.from != nil || r.to != nil || len(between) < 2 {
			t.fail("between", "between takes two or more nodes, in place of from and to")
		}
		r.from, r.to = between, between
	}
	var settings []string
	for _, key := range [...]string{"loss", "reorder", "duplicate", "corrupt", "delay"} {
		read(t, key, &r.faults, func(text string) (faults.Spec, error) {
			if strings.Contains(text, ",") {
				return faults.Spec{}, fmt.Errorf("%.40q has a comma: write a fraction with a point, as in 0.01", text)
			}
			settings = append(settings, key+"="+text)
			return faults.Parse(strings.Join(settings, ","))
		})
	}
	if t.done(); len(settings) == 0 {
		t.fail("", "this has no faults: give it loss, reorder, duplicate, corrupt or delay")
	}
	p.rules = append(p.rules, r)
}

func (p *Plan) readEvent(t *table) {
	var during span
	read(t, "at", &during.at, units.ParseTime)
	if read(t, "for", &during.length, units.ParseTime) && during.length == 0 {
		t.fail("for", "for must be longer than 0: leave it out for the rest of the run")
	}
	switch killed, apart := p.ranks(t, "kill"), p.ranks(t, "partition"); {
	case killed != nil && apart != nil:
		t.fail("partition", "give kill and partition a [[schedule]] each")
	case killed != nil:
		for _, rank := range killed {
			p.kills = append(p.kills, kill{during, rank})
		}
	case len(apart) == len(p.Nodes):
		t.fail("partition", "partition lists the nodes to cut off from the rest, and there is no rest")
	case apart != nil:
		var rest []int
		for rank := range p.Nodes {
			if _, found := slices.BinarySearch(apart, rank); !found {
				rest = append(rest, rank)
			}
		}
		cut := faults.Spec{Loss: 1}
		p.rules = append(p.rules, rule{during, apart, rest, cut}, rule{during, rest, apart, cut})
	default:
		p.readRule(t, during)
	}
}
