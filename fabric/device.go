package fabric

import (
	"errors"

	"github.com/weft-rdma/weft/internal/base/clock"
	"github.com/weft-rdma/weft/internal/driver"
	"github.com/weft-rdma/weft/internal/elastic"
	"github.com/weft-rdma/weft/verbs"
)

// A domainDevice is a domain's share of one device.
type domainDevice struct {
	verbs  *verbs.Device
	limits verbs.Attributes
	pd     *verbs.Domain
	cq     elastic.Queue
	now    clock.Time // of the poll at hand, for the device

	pool        pool
	maxInline   int
	sendDepth   int
	conns       int
	idlePolls   int // since the last that found work
	sips        int // how many more polls take only one completion
	outstanding int // requests that may yet add a completion
}

// inlineBelow is the size under which a copy costs less than finding the buffer's region.
const inlineBelow = 128

func newDomainDevice(device *verbs.Device) (*domainDevice, error) {
	pd, err := device.NewDomain()
	if err != nil {
		return nil, err
	}
	limits := device.Attributes()
	r := &domainDevice{
		verbs: device, limits: limits, pd: pd, sendDepth: min(sendQueueDepth, max(limits.MaxDepth, maxWindow)),
		pool: pool{pd: pd}, maxInline: min(inlineBelow, limits.MaxInline),
	}
	if err := r.cq.Open(device); err != nil {
		return nil, errors.Join(err, pd.Close())
	}
	if express, ok := driver.Unwrap(r.cq.CompletionQueue).(driver.ExpressQueue); ok {
		express.Drive(&r.now)
	}
	return r, nil
}

func (r *domainDevice) can(capability verbs.Capabilities) bool {
	return r.limits.Capabilities&capability != 0
}

// reserve makes sure that the completion queue can take one more request's, so that it never overruns.
func (r *domainDevice) reserve() error { return r.cq.Reserve(r.outstanding + 1) }

func (r *domainDevice) close() error { return errors.Join(r.cq.Close(), r.pd.Close()) }
