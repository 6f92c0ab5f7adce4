package fabric

import (
	"errors"
	"fmt"
	"slices"

	"github.com/weft-rdma/weft/internal/driver"
	"github.com/weft-rdma/weft/internal/fabric/arith"
	"github.com/weft-rdma/weft/internal/wire/extended"
)

// An atomicPiece is as much of an atomic's array as one record holds.
type atomicPiece struct {
	op      *operation
	results int // bytes
}

// startEmulatedAtomic asks the peer's weft for the pieces of o from its offset on.
func (c *conn) startEmulatedAtomic(o *operation) (bool, error) {
	if c.protocol != Extended {
		return false, errNeedsExtended("an atomic other than a sum or swap of one 64-bit integer")
	}
	answers, inputs := c.needAnswers(), arith.Inputs(o.atomic.op)
	for o.offset < o.length {
		size := min(o.length-o.offset, extended.MaxAtomic)
		body := extended.AtomicHeaderSize + inputs*size
		if answers.atomics.Len() == extended.MaxAtomics || !c.reserve(body) {
			return false, nil
		}
		h := extended.AtomicHeader{
			Addr: o.remote.Addr + uint64(o.offset), Key: o.remote.Key, Size: uint16(size),
			Op: uint8(o.atomic.op), Type: uint8(o.atomic.number), Fetches: o.op != OpAtomic || len(o.parts) > 0,
		}
		f := c.frame
		f.buffer, f.data = h.Append((&extended.Record{Kind: extended.Atomic, Length: body}).Append(f.buffer)), true
		for i := range inputs {
			f.buffer = append(f.buffer, o.copied[i*o.length+o.offset:][:size]...)
		}
		arith.SwapWire(o.atomic.number, f.buffer[len(f.buffer)-inputs*size:])
		piece := atomicPiece{op: o}
		if h.Fetches {
			piece.results = size
		}
		answers.atomics.Push(piece)
		o.conn, o.started, o.offset, o.refs = c, true, o.offset+size, o.refs+1
	}
	return true, nil
}

func (c *conn) takeResult(r *extended.Record, old []byte) error {
	asked := &c.needAnswers().atomics
	switch {
	case asked.Len() == 0:
		return errors.New("it answered an atomic that was not asked for")
	case r.HasData:
		asked.Pop().op.drop(refusalError(r.Data))
		return nil
	case len(old) != asked.At(0).results:
		return fmt.Errorf("it answered an atomic with %d bytes, where %d were due", len(old), asked.At(0).results)
	}
	o := asked.Pop().op
	arith.SwapWire(o.atomic.number, old)
	o.storeResults(old)
	o.drop(nil)
	return nil
}

func refusalError(refusal extended.Refusal) error {
	reason := fmt.Sprintf("for reason %d", refusal)
	switch refusal {
	case extended.BadKey:
		reason = "since no open region of its domain has that key"
	case extended.OutOfBounds:
		reason = "since it goes beyond the region"
	case extended.NoRight:
		reason = "since the region lacks the right RemoteAtomic"
	case extended.Misaligned:
		reason = "since it is not aligned"
	}
	return driver.Errorf(ErrAccess, "the peer refused the atomic, %s", reason)
}

// serveAtomic carries out a peer's atomic. A refusal fails only that.
func (c *conn) serveAtomic(body []byte) error {
	var h extended.AtomicHeader
	inputs, err := h.Parse(body)
	op, number, size := arith.Op(h.Op), arith.Type(h.Type), int(h.Size)
	if err == nil {
		err = arith.Check(op, number)
	}
	switch {
	case err != nil:
		return err
	case len(inputs) != arith.Inputs(op)*size || size%number.Size() != 0:
		return fmt.Errorf("its atomic %q on %d bytes has %d of inputs", op, size, len(inputs))
	case c.answers.areOverdue():
		return errDeaf
	}
	result := extended.Record{Kind: extended.Result}
	target, refusal := c.endpoint.domain.reach(&h, number.Size())
	if result.Data, result.HasData = refusal, refusal != 0; result.HasData {
		c.reply(&result, nil)
		return nil
	}
	scratch := c.device.newFrame()
	defer c.device.free(scratch)
	scratch.buffer = slices.Grow(scratch.buffer, size)
	old := scratch.buffer[:size]
	arith.SwapWire(number, inputs)
	arith.Apply(op, number, target, inputs, old)
	if arith.SwapWire(number, old); !h.Fetches {
		old = nil
	}
	c.reply(&result, old)
	return nil
}

// reach returns the memory of an atomic, or why the peer may not have it.
func (d *Domain) reach(h *extended.AtomicHeader, alignment int) ([]byte, extended.Refusal) {
	r := d.regions[h.Key]
	if r == nil {
		return nil, extended.BadKey
	}
	switch offset := h.Addr - r.remote.Addr; {
	case r.access&RemoteAtomic == 0:
		return nil, extended.NoRight
	case offset > r.remote.Len || uint64(h.Size) > r.remote.Len-offset:
		return nil, extended.OutOfBounds
	case h.Addr%uint64(alignment) != 0:
		return nil, extended.Misaligned
	default:
		return r.Bytes()[offset:][:h.Size], 0
	}
}
