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

// A sendQueue is a link's account of the device's.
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

func (l *link) hasRoom(requests int) bool {
	return l.connected && l.err == nil && l.requests.Len()+requests <= l.rail.sendDepth
}

// post hands a request to the device. After an error the connection is as it was.
func (l *link) post(r request, send *verbs.SendRequest) error {
	send.ID = l.nextID()
	if r.quiet = r.quiet && l.quiet < maxQuiet; r.quiet {
		send.Flags |= verbs.Unsignaled
	}
	err := l.rail.reserve()
	if err == nil {
		err = l.qp.PostSend(*send)
	}
	if err != nil {
		l.rail.pool.putSlot(r.slot)
		return err
	}
	l.posted(&r)
	return nil
}

func (l *link) nextID() uint64 {
	return uint64(l.serial)<<serialShift | uint64((l.retired+uint32(l.requests.Len()))&^isRecv)
}

// posted notes a request that the device has taken.
func (l *link) posted(r *request) {
	if l.quiet++; !r.quiet {
		l.quiet = 0
	}
	if r.op != nil {
		r.op.refs++
	}
	l.count(r, 1)
	*l.requests.Next() = *r
}

func (l *link) count(r *request, change int) {
	l.rail.outstanding += change
	if r.isPrograms() {
		l.busy += change
	}
	if r.pulls() {
		l.pulling += change
	}
	if r.replies {
		l.replying += change
	}
}

// transmitted handles the completion of a request, which tells that the quiet ones before it succeeded.
func (l *link) transmitted(c *verbs.Completion) {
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
func (l *link) retire(err error) {
	r := l.requests.Pop()
	l.retired++
	l.quiet = min(l.quiet, l.requests.Len())
	switch l.count(&r, -1); {
	case r.sends > 0:
		l.completeSends(0, int(r.sends), err)
		l.frame.sends.Skip(int(r.sends))
	case r.op == nil:
	case r.op.receives():
		l.fetched(r.op, err)
	default:
		if err == nil && opTraits[r.op.op].atomic {
			r.op.storeResults(r.slot[:8])
		}
		r.op.drop(err)
	}
	l.rail.pool.putSlot(r.slot)
}

// prod makes the device report on the quiet requests, by an empty write behind them.
func (l *link) prod() {
	if l.quiet > 0 && l.hasRoom(1) {
		if err := l.post(request{}, &verbs.SendRequest{Op: verbs.OpWrite}); err != nil {
			l.abort(err)
		}
	}
}

// transmit starts all that waits, as far as there is room.
func (l *link) transmit() {
	if !l.connected || l.err != nil {
		return
	}
	if l.unfetched.Len() > 0 {
		l.startFetches()
	}
	if len(l.answers.replies) > 0 {
		l.packReplies()
	}
	for p := l.peer; l.open && p.out == l && p.waiting.Len() > 0; {
		o := *p.waiting.At(0)
		o.refs++ // a failure of the link empties the queue
		started, err := l.start(o)
		if l.err == nil && (started || err != nil) {
			p.waiting.Pop().drop(err)
		}
		if o.drop(nil); !started && err == nil {
			break
		}
	}
	if l.frame.slot != nil {
		l.sendFrame()
	}
}

// start does what it can of o, and reports whether that was all.
func (l *link) start(o *operation) (bool, error) {
	t := &opTraits[o.op]
	switch {
	case o.flags&Fence != 0 && !o.started && l.pulling+l.answers.atomics.Len() > 0:
		return false, nil
	case l.datagrams != nil:
		return l.startDatagram(o)
	case t.atomic && !l.isNative(o):
		return l.startEmulatedAtomic(o)
	case t.sends && l.protocol == Extended:
		return l.startMessage(o)
	}
	if !o.started {
		// The peer's device would act on it before its fabric has seen the atomics.
		if l.sendFrame(); l.frame.slot != nil || l.answers.atomics.Len() > 0 || !l.hasRoom(MaxBuffers+1) {
			return false, nil
		}
		o.link, o.started = l, true
		err := l.startDirect(o)
		if l.hideLeases(o); err != nil {
			return false, err
		}
	}
	if o.flags&WithData != 0 && l.protocol == Extended {
		return l.startNotice(o), nil
	}
	return true, nil
}

// startDirect posts the requests of an operation that the devices carry out by themselves.
func (l *link) startDirect(o *operation) (err error) {
	send := verbs.SendRequest{Remote: o.remote}
	if o.flags&WithData != 0 && l.protocol == Plain {
		send.Flags, send.Immediate = verbs.WithImmediate, o.data
	}
	switch o.op {
	case OpSendTagged:
		return errNeedsExtended("a " + o.op.String())
	case OpSend:
		err = l.postWhole(o, &send)
	case OpWrite:
		if send.Op = verbs.OpWrite; len(o.parts) <= l.rail.limits.MaxBuffers {
			err = l.postWhole(o, &send)
		} else {
			err = l.postEachPart(o, &send, 0)
		}
	case OpRead: // iWARP reads into one buffer only
		send.Op = verbs.OpRead
		return l.postEachPart(o, &send, verbs.LocalWrite)
	default:
		return l.postNativeAtomic(o)
	}
	if err == nil && o.flags&Delivered != 0 && !l.rail.can(verbs.CanConfirm) {
		// The peer answers a read only after all that came before it. Some refuse the key 0 even in an empty one.
		err = l.post(request{op: o}, &verbs.SendRequest{Op: verbs.OpRead, Remote: Remote{Key: 1}})
	}
	return err
}

// postWhole posts one request for all of o's buffers. To copy a short one costs less than to register it.
func (l *link) postWhole(o *operation, send *verbs.SendRequest) (err error) {
	r := request{op: o}
	switch {
	case len(o.parts) == 0:
	case len(o.parts) == 1 && o.length <= l.rail.maxInline:
		send.Buffer, send.Flags = o.parts[0].buffer, send.Flags|verbs.Inline
	case o.length <= slotSize && (len(o.parts) > 1 || o.parts[0].region == nil || l.datagrams != nil):
		if r.slot, err = l.rail.pool.takeSlot(o.length); err != nil {
			return err
		}
		send.Buffer = o.gather(r.slot)
	default:
		if err := o.register(0); err != nil {
			return err
		}
		send.Buffer, send.More = o.list(&l.domain.buffers)
		defer clear(l.domain.buffers[:])
	}
	return l.post(r, send)
}

// postEachPart posts a request for each of o's buffers. Only the last has send's flags.
func (l *link) postEachPart(o *operation, send *verbs.SendRequest, access Access) error {
	if len(o.parts) == 0 {
		return l.post(request{op: o}, send)
	}
	err := o.register(access)
	flags := send.Flags
	for i := 0; i < len(o.parts) && err == nil; i++ {
		if send.Buffer, send.Flags = o.parts[i].buffer, 0; i == len(o.parts)-1 {
			send.Flags = flags
		}
		err = l.post(request{op: o}, send)
		send.Remote = send.Remote.Slice(uint64(len(send.Buffer)), send.Remote.Len)
	}
	return err
}
