// Package counters adds up the counters of a process's devices.
package counters

import (
	"iter"
	"maps"
	"reflect"
	"sync"

	"github.com/weft-rdma/weft/internal/driver"
)

// All yields the fields of a verbs.Counters, by their names in JSON.
func All[Counters any](c *Counters) iter.Seq2[string, uint64] {
	return func(yield func(string, uint64) bool) {
		for field, value := range reflect.ValueOf(c).Elem().Fields() {
			if !yield(field.Tag.Get("json"), value.Uint()) {
				return
			}
		}
	}
}

// Add adds more to sum.
func Add[Counters any](sum *Counters, more Counters) {
	for field, value := range reflect.ValueOf(sum).Elem().Fields() {
		value.SetUint(value.Uint() + reflect.ValueOf(more).Field(field.Index[0]).Uint())
	}
}

var devices = struct {
	sync.Mutex
	open   map[driver.Device]string   // to its URL
	closed map[string]driver.Counters // by URL
}{open: map[driver.Device]string{}, closed: map[string]driver.Counters{}}

// Opened makes a device count toward [Totals].
func Opened(device driver.Device, url string) {
	devices.Lock()
	defer devices.Unlock()
	devices.open[device] = url
}

// Closed keeps only the counters of a device, if it was Opened.
func Closed(device driver.Device) {
	devices.Lock()
	defer devices.Unlock()
	if url, ok := devices.open[device]; ok {
		addTo(devices.closed, url, device.Counters())
		delete(devices.open, device)
	}
}

// Totals returns, for each URL, the sum over all devices that were ever open at it. So no counter falls.
func Totals() map[string]driver.Counters {
	devices.Lock()
	defer devices.Unlock()
	totals := maps.Clone(devices.closed)
	for device, url := range devices.open {
		addTo(totals, url, device.Counters())
	}
	return totals
}

func addTo(totals map[string]driver.Counters, url string, more driver.Counters) {
	Add(&more, totals[url])
	totals[url] = more
}
