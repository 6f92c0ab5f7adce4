package netdir

import (
	"errors"
	"fmt"

	"github.com/weft-rdma/weft/internal/device/netdir/spi"
	"github.com/weft-rdma/weft/internal/device/soft"
	"github.com/weft-rdma/weft/internal/driver"
)

const numberMask = 1<<24 - 1

type queuePair struct {
	soft.QueuePair
	device *device
	domain *domain
	sizes  spi.Sizes
	engine *engine // nil in the states reset and error
	conn   *conn   // or nil
	cause  error   // of a failure that has been seen, and that fail has yet to act on
}

// NewQueuePair gives it a number, which is for this process only: NetworkDirect does not tell the adapter's.
func (d *device) NewQueuePair(base soft.QueuePair) (driver.QueuePair, error) {
	if len(d.queuePairs) >= maxQueuePairs {
		return nil, fmt.Errorf("%w: the device has %d queue pairs open", driver.ErrLimit, maxQueuePairs)
	}
	q := &queuePair{QueuePair: base, device: d}
	for q.Num == 0 || d.queuePairs[q.Num] != nil {
		d.lastNumber++
		q.Num = d.lastNumber & numberMask
	}
	d.queuePairs[q.Num] = q
	return q, nil
}

func (d *domain) NewQueuePair(owner any, config driver.QueuePairConfig) (driver.QueuePair, error) {
	config.SendQueue = config.SendQueue.(*completionQueue).CompletionQueue
	config.RecvQueue = config.RecvQueue.(*completionQueue).CompletionQueue
	made, err := d.Domain.NewQueuePair(owner, config)
	if err != nil {
		return nil, err
	}
	q := made.(*queuePair)
	d.device.Lock()
	q.domain, q.sizes = d, spi.Sizes{SendDepth: config.SendDepth, RecvDepth: config.RecvDepth, Pieces: config.MaxBuffers, Inline: config.MaxInline}
	if q.State == driver.StateInit {
		err = q.startEngine()
	} else {
		err = d.device.usable()
	}
	d.device.Unlock()
	if err != nil {
		q.Close()
		return nil, err
	}
	return q, nil
}

func (q *queuePair) Query() (driver.State, driver.QueuePairAttributes) {
	q.device.catchUp()
	return q.QueuePair.Query()
}

func (q *queuePair) Modify(to driver.State, attributes driver.QueuePairAttributes) error {
	q.device.Lock()
	defer q.device.Unlock()
	if err := q.CheckStep(to); err != nil {
		return err
	}
	switch {
	case to == driver.StateError:
		q.stop(soft.ErrMovedToError)
		return nil
	case to == driver.StateReset:
		q.halt(soft.ErrReset, q.Reset)
		return nil
	case q.conn != nil && q.State < driver.StateReadyToSend:
		return fmt.Errorf("%w: the connection manager is connecting the queue pair", driver.ErrState)
	case to == driver.StateReadyToReceive:
		return driver.Errorf(errors.ErrUnsupported, "this device cannot connect by hand: use Dial and Listen")
	case attributes.Deny&remoteRights != 0:
		return driver.Errorf(errors.ErrUnsupported, "a queue pair of this device cannot Deny what a region grants")
	case q.State == driver.StateReset: // the adapter's queue pairs serve once, so this takes a new one
		if err := q.startEngine(); err != nil {
			return err
		}
	}
	q.Step(to, &attributes)
	q.engine.pump()
	return nil
}

func (q *queuePair) PostSend(request driver.SendRequest, _ bool) error {
	q.device.Lock()
	defer q.device.Unlock()
	if request.Flags&driver.WithInvalidate != 0 {
		return driver.Errorf(errors.ErrUnsupported, "NetworkDirect has no send that invalidates")
	}
	s, err := q.Enqueue(&request)
	if s != nil {
		q.engine.tie(s)
		q.engine.pump()
	}
	return err
}

// Push has nothing to do: nothing is held back.
func (q *queuePair) Push() {}

func (q *queuePair) PostRecv(request driver.RecvRequest) error {
	q.device.Lock()
	defer q.device.Unlock()
	err := q.Expect(request)
	if err == nil && q.engine != nil {
		q.engine.receive(&request)
	}
	return err
}

func (q *queuePair) Close() error {
	return q.CloseWith(func(cause error) {
		q.stop(cause)
		delete(q.device.queuePairs, q.Num)
	})
}

// suspect notes a failure, for fail to act on where it is safe to wait for the
// adapter. The first cause counts, unless it tells nothing.
func (q *queuePair) suspect(cause error) {
	switch {
	case q.State == driver.StateError || q.State == driver.StateReset:
	case q.cause == nil:
		q.cause = cause
		q.device.failing.Push(q)
	case q.cause == errAborted: //nolint:errorlint // that very value, not one that wraps it
		q.cause = cause
	}
}

func (q *queuePair) fail() {
	if q.cause == nil { // it has been stopped since
		return
	}
	if q.engine != nil {
		q.engine.quiesce() // which may bring a better cause
	}
	if q.culprit() < 0 {
		q.Raise(driver.EventQueuePairFailed, q.cause)
	}
	q.stop(q.cause)
}

// culprit returns the place of the request of the send queue that has failed, or -1.
func (q *queuePair) culprit() int {
	for i := range q.Sends.Len() {
		if q.Sends.At(i).Err != nil {
			return i
		}
	}
	return -1
}

// stop ends the connection and moves q to the error state, unless it is there.
func (q *queuePair) stop(cause error) {
	if q.State == driver.StateError {
		return
	}
	q.halt(cause, func() {
		if i := q.culprit(); i >= 0 {
			q.FailSend(i, q.Sends.At(i).Err)
		}
		q.Fail(cause)
	})
}

// halt takes the requests back from the adapter, empties the queues by flush, and ends the connection.
func (q *queuePair) halt(cause error, flush func()) {
	engine, conn := q.engine, q.conn
	if engine != nil {
		engine.quiesce()
		delete(q.device.engines, engine.context)
	}
	q.engine, q.conn, q.cause = nil, nil, nil
	flush()
	switch {
	case conn != nil:
		conn.hangUp(cause, engine.release)
	case engine != nil:
		engine.release()
	}
}
