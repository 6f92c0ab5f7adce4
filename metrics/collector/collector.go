// Package collector gives the counters of all of a process's devices to Prometheus:
//
//	prometheus.MustRegister(collector.New())
//
// Each field of [verbs.Counters] is a counter such as weft_packets_sent_total,
// with the device's URL as the label "device". Those of dropped packets are one,
// weft_dropped_packets_total, with the label "reason". Each is the sum over the
// URL's devices, closed ones included.
package collector

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weft-rdma/weft/internal/host/counters"
	"github.com/weft-rdma/weft/verbs"
)

const dropPrefix = "drop_"

type collector struct {
	drops  *prometheus.Desc
	others map[string]*prometheus.Desc
}

// New returns a collector.
func New() prometheus.Collector {
	c := &collector{
		drops:  prometheus.NewDesc("weft_dropped_packets_total", "Packets that the device dropped.", []string{"device", "reason"}, nil),
		others: map[string]*prometheus.Desc{},
	}
	for name := range counters.All(&verbs.Counters{}) {
		if !strings.HasPrefix(name, dropPrefix) {
			c.others[name] = prometheus.NewDesc("weft_"+name+"_total", "The device's counter "+name+"; see verbs.Counters.", []string{"device"}, nil)
		}
	}
	return c
}

func (c *collector) Describe(out chan<- *prometheus.Desc) {
	out <- c.drops
	for _, desc := range c.others {
		out <- desc
	}
}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	for url, totals := range counters.Totals() {
		for name, count := range counters.All((*verbs.Counters)(&totals)) {
			if reason, isDrop := strings.CutPrefix(name, dropPrefix); isDrop {
				out <- prometheus.MustNewConstMetric(c.drops, prometheus.CounterValue, float64(count), url, reason)
			} else {
				out <- prometheus.MustNewConstMetric(c.others[name], prometheus.CounterValue, float64(count), url)
			}
		}
	}
}
