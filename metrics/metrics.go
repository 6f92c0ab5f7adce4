// Package metrics publishes the counters of all of a process's devices through
// package expvar, as the variable "weft". Import it for that effect:
//
//	import _ "github.com/weft-rdma/weft/metrics"
//
// Its value is an object with a [verbs.Counters] for each URL at which a device
// has been opened, also by packages fabric and sdp. That is the sum over the
// URL's devices, closed ones included, so no counter falls.
package metrics

import (
	"expvar"

	"github.com/weft-rdma/weft/internal/host/counters"
	"github.com/weft-rdma/weft/verbs"
)

func init() {
	expvar.Publish("weft", expvar.Func(func() any {
		all := map[string]verbs.Counters{}
		for url, counters := range counters.Totals() {
			all[url] = verbs.Counters(counters)
		}
		return all
	}))
}
