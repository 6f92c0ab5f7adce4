package fabric

import (
	"github.com/weft-rdma/weft/internal/base/ring"
	"github.com/weft-rdma/weft/verbs"
)

const (
	// sendQueueDepth is the device's. Operations beyond it wait with their peer.
	sendQueueDepth = 256
	// maxQuiet is how many requests in a row may ask for no completion.
	maxQuiet = 15
	// Injections hold no slot meanwhile, and each completion of one costs an acknowledgement.
	maxQuietInjections = 63
)

// A sendQueue is a conn's account of the device's.
type sendQueue struct {
	requests ring.Queue[request]
	retired  uint32 // the number of the oldest request
	quiet    int    // how many of the newest ask for no completion
	busy     int    // how many others carry operations of the program
	pulling  int    // how many are the program's reads and atomics
	replying int    // how many carry replies
}

// A request is an entry of the send queue.
type request struct {
	op      *operation // that it works for, or nil
	slot    []byte     // of the pool, or nil
	sends   int32      // how many sends of a frame it completes
	quiet   bool
	replies bool
}

func (r *request) isPrograms() bool {
	return !r.quiet && (r.sends > 0 || r.op != nil && !r.op.receives())
}

func (r *request) pulls() bool {
	return r.op != nil && (r.op.op == OpRead || opTraits[r.op.op].atomic)
}

func (c *conn) hasRoom(requests int) bool {
	return c.connected && c.err == nil && c.requests.Len()+requests <= c.device.sendDepth
}

// post hands a request to the device. After an error the connection is as it was.
func (c *conn) post(r request, send *verbs.SendRequest) error {
	send.ID = c.nextID()
	if r.quiet = r.quiet && c.quiet < maxQuiet; r.quiet {
		send.Flags |= verbs.Unsignaled
	}
	err := c.device.reserve()
	if err == nil {
		err = c.qp.PostSend(*send)
	}
	if err != nil {
		c.device.pool.putSlot(r.slot)
		return err
	}
	c.posted(&r)
	return nil
}

func (c *conn) nextID() uint64 {
	return uint64(c.serial)<<serialShift | uint64((c.retired+uint32(c.requests.Len()))&^isRecv)
}

// posted notes a request that the device has taken.
func (c *conn) posted(r *request) {
	if c.quiet++; !r.quiet {
		c.quiet = 0
	}
	if r.op != nil {
		r.op.refs++
	}
	c.count(r, 1)
	*c.requests.Next() = *r
}

func (c *conn) count(r *request, change int) {
	c.device.outstanding += change
	if r.isPrograms() {
		c.busy += change
	}
	if r.pulls() {
		c.pulling += change
	}
	if r.replies {
		c.replying += change
	}
}

// transmitted handles the completion of a request, which tells that the quiet ones before it succeeded.
func (l *conn) transmitted(c *verbs.Completion) {
	for (uint32(c.ID)-l.retired)&^isRecv != 0 {
		l.retire(nil)
	}
	switch {
	case c.Err == nil:
		l.retire(nil)
	case l.datagrams != nil:
		l.retire(c.Err)
		_ = l.qp.Modify(verbs.StateReadyToSend, verbs.QueuePairAttributes{}) // or its receives fail too
	default:
		l.retire(l.failed(c))
	}
}

// retire ends the oldest request.
func (c *conn) retire(err error) {
	r := c.requests.Pop()
	c.retired++
	c.quiet = min(c.quiet, c.requests.Len())
	switch c.count(&r, -1); {
	case r.sends > 0:
		c.completeSends(0, int(r.sends), err)
		c.frame.sends.Skip(int(r.sends))
	case r.op == nil:
	case r.op.receives():
		c.fetched(r.op, err)
	default:
		if err == nil && opTraits[r.op.op].atomic {
			r.op.storeResults(r.slot[:8])
		}
		r.op.drop(err)
	}
	c.device.pool.putSlot(r.slot)
}

// forceCompletion makes the device report on the quiet requests, by an empty write behind them.
func (c *conn) forceCompletion() {
	if c.quiet > 0 && c.hasRoom(1) {
		if err := c.post(request{}, &verbs.SendRequest{Op: verbs.OpWrite}); err != nil {
			c.abort(err)
		}
	}
}

// transmit starts all that waits, as far as there is room.
func (c *conn) transmit() {
	if !c.connected || c.err != nil {
		return
	}
	if c.unfetched.Len() > 0 {
		c.startFetches()
	}
	if len(c.answers.replies) > 0 {
		c.packReplies()
	}
	for p := c.peer; c.open && p.out == c && p.waiting.Len() > 0; {
		o := *p.waiting.At(0)
		o.refs++ // a failure of the conn empties the queue
		started, err := c.start(o)
		if c.err == nil && (started || err != nil) {
			p.waiting.Pop().drop(err)
		}
		if o.drop(nil); !started && err == nil {
			break
		}
	}
	if c.frame.slot != nil {
		c.sendFrame()
	}
}

// start does what it can of o, and reports whether that was all.
func (c *conn) start(o *operation) (bool, error) {
	t := &opTraits[o.op]
	switch {
	case o.flags&Fence != 0 && !o.started && c.pulling+c.answers.atomics.Len() > 0:
		return false, nil
	case c.datagrams != nil:
		return c.startDatagram(o)
	case t.atomic && !c.isNative(o):
		return c.startEmulatedAtomic(o)
	case t.sends && c.protocol == Extended:
		return c.startMessage(o)
	}
	if !o.started {
		// The peer's device would act on it before its fabric has seen the atomics.
		if c.sendFrame(); c.frame.slot != nil || c.answers.atomics.Len() > 0 || !c.hasRoom(MaxBuffers+1) {
			return false, nil
		}
		o.conn, o.started = c, true
		err := c.startDirect(o)
		if c.hideLeases(o); err != nil {
			return false, err
		}
	}
	if o.flags&WithData != 0 && c.protocol == Extended {
		return c.startNotice(o), nil
	}
	return true, nil
}

// startDirect posts the requests of an operation that the devices carry out by themselves.
func (c *conn) startDirect(o *operation) (err error) {
	send := verbs.SendRequest{Remote: o.remote}
	if o.flags&WithData != 0 && c.protocol == Plain {
		send.Flags, send.Immediate = verbs.WithImmediate, o.data
	}
	switch o.op {
	case OpSendTagged:
		return errNeedsExtended("a " + o.op.String())
	case OpSend:
		err = c.postWhole(o, &send)
	case OpWrite:
		if send.Op = verbs.OpWrite; len(o.parts) <= c.device.limits.MaxBuffers {
			err = c.postWhole(o, &send)
		} else {
			err = c.postEachPart(o, &send, 0)
		}
	case OpRead: // iWARP reads into one buffer only
		send.Op = verbs.OpRead
		return c.postEachPart(o, &send, verbs.LocalWrite)
	default:
		return c.postNativeAtomic(o)
	}
	if err == nil && o.flags&Delivered != 0 && !c.device.can(verbs.CanConfirm) {
		// The peer answers a read only after all that came before it. Some refuse the key 0 even in an empty one.
		err = c.post(request{op: o}, &verbs.SendRequest{Op: verbs.OpRead, Remote: Remote{Key: 1}})
	}
	return err
}

// postWhole posts one request for all of o's buffers. To copy a short one costs less than to register it.
func (c *conn) postWhole(o *operation, send *verbs.SendRequest) (err error) {
	r := request{op: o}
	switch {
	case len(o.parts) == 0:
	case len(o.parts) == 1 && o.length <= c.device.maxInline:
		send.Buffer, send.Flags = o.parts[0].buffer, send.Flags|verbs.Inline
	case o.length <= slotSize && (len(o.parts) > 1 || o.parts[0].region == nil || c.datagrams != nil):
		if r.slot, err = c.device.pool.takeSlot(o.length); err != nil {
			return err
		}
		send.Buffer = o.gather(r.slot)
	default:
		if err := o.register(0); err != nil {
			return err
		}
		send.Buffer, send.More = o.list(&c.domain.buffers)
		defer clear(c.domain.buffers[:])
	}
	return c.post(r, send)
}

// postEachPart posts a request for each of o's buffers. Only the last has send's flags.
func (c *conn) postEachPart(o *operation, send *verbs.SendRequest, access Access) error {
	if len(o.parts) == 0 {
		return c.post(request{op: o}, send)
	}
	err := o.register(access)
	flags := send.Flags
	for i := 0; i < len(o.parts) && err == nil; i++ {
		if send.Buffer, send.Flags = o.parts[i].buffer, 0; i == len(o.parts)-1 {
			send.Flags = flags
		}
		err = c.post(request{op: o}, send)
		send.Remote = send.Remote.Slice(uint64(len(send.Buffer)), send.Remote.Len)
	}
	return err
}
