package sdp

import (
	"fmt"

	"github.com/weft-rdma/weft/internal/base/clock"
	"github.com/weft-rdma/weft/internal/elastic"
	"github.com/weft-rdma/weft/internal/host/shared"
	"github.com/weft-rdma/weft/internal/worker"
	"github.com/weft-rdma/weft/verbs"
)

// A stack runs the connections of one device. It is the engine of its loop.
type stack struct {
	device     *verbs.Device
	ownsDevice bool
	virtual    bool
	cq         elastic.Queue
	alarm      *clock.Alarm

	// The loop's lock guards the rest, and all of the stack's connections.
	loop       worker.Loop
	now        clock.Time
	timers     clock.Timers
	conns      map[uint64]*Conn // by serial
	lastSerial uint64
	touched    []*Conn // those with completions in the batch at hand
	transfers  int     // zero-copy transfers under way
	moved      uint64  // bytes that the device had moved at the last look
	movedAt    clock.Time
	batch      [64]verbs.Completion
	control    [maxControl]byte // these two spare a post its allocations
	gather     [1][]byte
}

// stacks counts each listener, dial and connection as a user.
var stacks shared.Table[*stack]

const completionsPerConn = sendDepth + maxBuffers

// borrowStack returns the stack of the given device or, if that is nil, of the one that locate names.
func borrowStack(device *verbs.Device, locate func() (string, error)) (*stack, error) {
	if device != nil {
		return stacks.Borrow(fmt.Sprintf("%p", device), func(string) (*stack, error) { return newStack(device, false) })
	}
	url, err := locate()
	if err != nil {
		return nil, err
	}
	return stacks.Borrow(url, func(url string) (*stack, error) {
		device, err := verbs.Open(url, verbs.Config{})
		if err != nil {
			return nil, err
		}
		s, err := newStack(device, true)
		if err != nil {
			device.Close()
		}
		return s, err
	})
}

func newStack(device *verbs.Device, ownsDevice bool) (*stack, error) {
	s := &stack{
		device: device, ownsDevice: ownsDevice, virtual: device.Attributes().Simulated,
		alarm: clock.NewAlarm(), conns: map[uint64]*Conn{},
	}
	if err := s.cq.Open(device); err != nil {
		return nil, err
	}
	s.loop.Start(s, s.virtual)
	return s, nil
}

// giveBack undoes borrowStack. The caller does not hold the lock.
func (s *stack) giveBack() {
	if stacks.Return(s) {
		s.shutDown()
	}
}

func (s *stack) shutDown() {
	s.loop.Stop()
	s.cq.Close()
	if s.ownsDevice {
		s.device.Close()
	}
}

func (s *stack) lock() {
	s.loop.Lock()
	s.now = clock.Now()
}

func (s *stack) unlock() { s.loop.Unlock() }

// add gives c a serial, and room in the completion queue so that it never overruns.
func (s *stack) add(c *Conn) error {
	if err := s.cq.Reserve((len(s.conns) + 1) * completionsPerConn); err != nil {
		return fmt.Errorf("make room for connection %d of the device: %w", len(s.conns)+1, err)
	}
	s.lastSerial += isRecv + 1
	c.serial, s.conns[s.lastSerial] = s.lastSerial, c
	stacks.Retain(s)
	return nil
}

// remove undoes add, once c has no completions to come.
func (s *stack) remove(c *Conn) {
	if s.conns[c.serial] == nil {
		return
	}
	if delete(s.conns, c.serial); stacks.Return(s) {
		go s.shutDown() // which waits for the loop that may be running this
	}
}
