//go:build dropin && linux

package main

// #include "shared.h"
import "C"

import (
	"errors"
	"io"

	"github.com/weft-rdma/weft/internal/driver"
)

// beginClose closes a connection or a queue pair of package verbs, without the wait for delivery.
func beginClose(handle any) error { return driver.Unwrap(handle).(io.Closer).Close() }

// deliveries lists the queue pairs whose connections a call ends.
type deliveries []driver.QueuePair

func (d *deliveries) add(q *queuePair) {
	if q != nil {
		*d = append(*d, driver.Unwrap(q.impl).(driver.QueuePair))
	}
}

// closing is control for a call that ends connections. It then waits, without mu,
// until their peers have the requests that have completed.
func closing(name string, body func(*deliveries) error) C.int {
	var d deliveries
	if errno := control(name, func() error { return body(&d) }); errno != 0 {
		return errno
	}
	return call(name, func() (err error) {
		for _, qp := range d {
			err = errors.Join(err, driver.AwaitDelivery(qp))
		}
		return err
	})
}

// closingID is closing for a call on an identifier.
func closingID(name string, c *C.struct_rdma_cm_id, body func(*identifier) error) C.int {
	return closing(name, func(d *deliveries) error {
		id := must[identifier](c)
		d.add(id.carrier)
		return body(id)
	})
}

// sayIfUndelivered tells of a loss for a function that has no result.
func sayIfUndelivered(name string, errno C.int) C.int {
	if errno == C.int(errnoOf(driver.ErrUndelivered)) && !settings.Explain {
		say("%s: %v", name, driver.ErrUndelivered)
	}
	return errno
}
