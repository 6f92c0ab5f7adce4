package roce

import (
	"net/netip"
	"slices"
	"time"

	"github.com/weft-rdma/weft/internal/base/clock"
	"github.com/weft-rdma/weft/internal/host/node"
	"github.com/weft-rdma/weft/internal/link"
	"github.com/weft-rdma/weft/internal/link/faults"
)

// withRules gives l the faults of a lab's links and schedule.
func withRules(l link.Link, rules []node.Rule) (link.Link, error) {
	for _, rule := range rules {
		spec, err := faults.ForPackets(rule.Faults)
		if err != nil {
			return l, err
		}
		from, until := instant(rule.From), clock.Never
		if !rule.Until.IsZero() {
			until = instant(rule.Until)
		}
		l = faults.WrapWhere(l, spec, func(to netip.Addr, now clock.Time) bool {
			return now >= from && now < until && (rule.To == nil || slices.Contains(rule.To, to))
		})
	}
	return l, nil
}

func instant(t time.Time) clock.Time { return clock.Now().Add(max(0, time.Until(t))) }
