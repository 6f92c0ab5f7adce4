package shm

import (
	"fmt"
	"time"
	"unsafe"

	"github.com/weft-rdma/weft/internal/base/clock"
	"github.com/weft-rdma/weft/internal/device/soft"
	"github.com/weft-rdma/weft/internal/driver"
	"github.com/weft-rdma/weft/internal/worker"
)

// takeRequests carries out the peer's requests, in order, and reports whether it got anywhere.
func (c *channel) takeRequests() (worked bool) {
	p := &c.pipe
	var r record
	c.pulled = 0
	for end, enough := p.turnEnd(requests), c.Completed+worker.Batch; c.pulled < pullTurn && c.Completed < enough; worked = true {
		payload, ok := p.peek(requests, end, &r)
		if !ok {
			break
		}
		answered := c.answered
		done, err := c.execute(&r, payload)
		if err != nil {
			c.refuse(soft.PeerStatus(err), err)
		}
		if !done || p.closed {
			return worked || c.answered != answered
		}
		if p.consume(requests, &r); r.size >= maxChunk/2 {
			p.publish()
		}
	}
	return worked
}

// execute carries out one record. It is not done while it waits for a receive, or for room to answer.
func (c *channel) execute(r *record, payload []byte) (done bool, err error) {
	whole := r.start <= r.length && r.size <= r.length-r.start && r.length <= 1<<31
	switch {
	case r.kind == kindSend && whole && int(r.start) == c.ReceivedSoFar():
		return c.executeSend(r, payload)
	case r.kind == kindWrite && whole && c.ReceivedSoFar() == 0:
		return c.executeWrite(r, payload)
	case r.kind == kindPull && len(payload) == pullSize && r.length <= 1<<31 && c.ReceivedSoFar() == 0:
		return c.executePull(r, *(*pull)(unsafe.Pointer(&payload[0])))
	case r.kind == kindSource && r.key < maxSources:
		c.adoptSource(r, payload)
		return true, nil
	case r.kind == kindRead && whole && c.answered <= int(r.length) || (r.kind == kindFetchAdd || r.kind == kindCompareSwap) && r.size == 16:
		if c.Attributes.MaxInboundReads == driver.None {
			return false, c.TooManyReads()
		}
		if c.pipe.reclaim(responses); c.pipe.closed {
			return false, nil
		}
		if r.kind == kindRead {
			return c.executeRead(r)
		}
		return c.executeAtomic(r, payload)
	}
	c.pipe.corrupt(errBadRecord)
	return false, nil
}

func (c *channel) executeSend(r *record, payload []byte) (bool, error) {
	admitted, err := c.AdmitSend(int(r.length-r.start), true)
	if admitted {
		end := r.completion()
		err = c.TakeSend(payload, r.ending(&end))
	} else if err == nil {
		c.starve()
	}
	return admitted && err == nil, err
}

// ending returns end for the last record of a message, and otherwise nil.
func (r *record) ending(end *driver.Completion) *driver.Completion {
	if r.last() {
		return end
	}
	return nil
}

func (r *record) completion() driver.Completion {
	c := driver.Completion{Len: int(r.length)}
	if r.flags&flagSolicited != 0 {
		c.Flags = driver.Solicited
	}
	switch {
	case r.flags&flagImmediate != 0:
		c.Flags, c.Immediate = c.Flags|driver.WithImmediate, r.immediate
	case r.flags&flagInvalidate != 0 && r.kind == kindSend:
		c.Flags, c.Immediate = c.Flags|driver.WithInvalidate, r.key
	}
	return c
}

func (c *channel) executeWrite(r *record, payload []byte) (bool, error) {
	memory, err := c.Reach(r.key, r.address, int(r.length), driver.RemoteWrite)
	if err != nil {
		return false, err
	}
	if end := r.completion(); !c.TakeWrite(memory, int(r.start), payload, r.ending(&end)) {
		c.starve()
		return false, nil
	}
	return true, nil
}

func (c *channel) executeRead(r *record) (bool, error) {
	memory, err := c.Reach(r.key, r.address, int(r.length), driver.RemoteRead)
	if err != nil {
		return false, err
	}
	if c.answered == 0 {
		c.offerForReads(r)
	}
	for budget := turnBytes; budget > 0; budget -= maxChunk {
		rest := memory[c.answered:]
		room, ok := c.pipe.put(responses, &record{kind: kindData, size: uint32(c.Faults.Shorten(min(len(rest), maxChunk)))})
		if !ok {
			break
		}
		if c.answered += copy(room, rest); c.answered == len(memory) {
			c.answered = 0
			return true, nil
		}
		c.pipe.publish()
	}
	return false, nil
}

func (c *channel) executeAtomic(r *record, payload []byte) (bool, error) {
	out := c.pipe.out[responses]
	room, ok := c.pipe.put(responses, &record{kind: kindOriginal, size: 8})
	if !ok {
		return false, nil
	}
	change := soft.Add(native.Uint64(payload))
	if r.kind == kindCompareSwap {
		change = soft.Swap(native.Uint64(payload[8:]), change.Value)
	}
	original, err := c.Atomic(r.key, r.address, change)
	if err != nil {
		c.pipe.out[responses] = out // there is no answer after all
		return false, err
	}
	native.PutUint64(room, original)
	return true, nil
}

// starve stops taking requests until a receive is posted, or the peer's retries would have run out.
func (c *channel) starve() {
	c.starvedAt = clock.Now()
	c.Count.RNRsSent++
	c.Starve()
	if c.rnrRetries != driver.UnlimitedRNRRetries {
		c.Timers.Set(&c.rnrTimer, c.starvedAt.Add(time.Duration(driver.Count(c.rnrRetries))*min(c.Attributes.RNRDelay, time.Second)))
	}
}

func (c *channel) Resume() {
	switch {
	case c.starvedAt == 0:
	case !c.CanReceive():
		c.Starve()
	default:
		c.starvedAt = 0
		c.Timers.Cancel(&c.rnrTimer)
		c.pipe.device.wake(c.pipe.slot)
	}
}

func (c *channel) giveUpOnReceive() {
	if c.Resume(); c.starvedAt != 0 {
		c.refuse(driver.StatusRNRRetryExceeded, fmt.Errorf("%w: a message waited in vain for a receive to be posted", driver.StatusRNRRetryExceeded))
	}
}
