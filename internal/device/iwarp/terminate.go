package iwarp

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/weft-rdma/weft/internal/device/soft"
	"github.com/weft-rdma/weft/internal/driver"
	"github.com/weft-rdma/weft/internal/wire/ddp"
)

// violation returns the error of a peer that broke the protocol, and notes the fault for the Terminate.
func (c *channel) violation(fault ddp.Fault, format string, args ...any) error {
	c.Count.DropMalformed++
	c.in.fault, c.quiet = fault, false
	return fmt.Errorf("%w: the peer broke the iWARP protocol: %s; it was told: %v", driver.StatusBadResponse, fmt.Sprintf(format, args...), fault)
}

// reject ends the connection for a malformed segment, whose length and header are raw.
func (c *channel) reject(raw []byte, fault ddp.Fault, format string, args ...any) {
	c.in.culprit = bytes.Clone(raw)
	c.FailAside(c.violation(fault, format, args...))
}

// refuse ends the connection because the segment at hand cannot be carried out.
func (c *channel) refuse(fault ddp.Fault, err error) {
	c.refuseSegment(c.in.header, c.in.size, nil, fault, err)
}

func (c *channel) refuseSegment(h ddp.Header, size int, body []byte, fault ddp.Fault, err error) {
	c.in.fault, c.in.culprit = fault, append(h.Append(binary.BigEndian.AppendUint16(nil, uint16(size))), body...)
	// The answers to earlier requests still leave, as far as one batch holds them.
	for s := &c.out; !s.blocked && !s.full() && s.answered < s.answers.Len() && (s.offset == 0 || s.answering); {
		a := s.answers.At(s.answered)
		if _, err := c.source(a); err != nil || !c.stageAnswer(a) {
			break
		}
	}
	c.FailAside(err)
}

func (c *channel) refuseAccess(err error) {
	c.refuse(accessFault(err, c.in.header.Opcode.Tagged()), err)
}

func (c *channel) refuseRead(a *answer, err error) {
	h := ddp.Header{Opcode: ddp.ReadRequest, Last: true, MSN: a.msn}
	c.refuseSegment(h, ddp.UntaggedSize+h.Opcode.BodySize(), a.Append(nil), accessFault(err, false), err)
}

func (c *channel) refuseSend(err error) {
	fault := ddp.LocalFailure
	if soft.StatusOf(err) == driver.StatusLocalLength {
		fault = ddp.TooLong
	}
	c.refuse(fault, err)
}

// accessFaults gives the fault of each cause: as RDMAP finds it in a request, and as DDP does in a tagged segment.
var accessFaults = map[soft.Cause][2]ddp.Fault{
	soft.BadKey:       {ddp.InvalidKey, ddp.TaggedInvalidKey},
	soft.OtherDomain:  {ddp.OtherStream, ddp.TaggedOtherStream},
	soft.NoRight:      {ddp.NoRight, ddp.NoRight},
	soft.OutOfBounds:  {ddp.OutOfBounds, ddp.TaggedOutOfBounds},
	soft.Denied:       {ddp.UnexpectedOpcode, ddp.UnexpectedOpcode},
	soft.Misaligned:   {ddp.StreamFailure, ddp.StreamFailure}, // RFC 7306, 8.2
	soft.TooManyReads: {ddp.StreamFailure, ddp.StreamFailure},
}

func accessFault(err error, tagged bool) ddp.Fault {
	if tagged {
		return accessFaults[soft.CauseOf(err)][1]
	}
	return accessFaults[soft.CauseOf(err)][0]
}

// stageTerminate says why the connection ends. Unless the peer is to blame, that is ddp.LocalFailure.
func (c *channel) stageTerminate() {
	c.stageControl(ddp.Header{Opcode: ddp.Terminate}, ddp.AppendTerminate(nil, c.in.fault, c.in.culprit))
}

// terminated handles the peer's Terminate. The request at fault fails with it, if that has not completed yet.
func (c *channel) terminated(body []byte) {
	c.gone = true
	if len(body) < ddp.Terminate.BodySize() {
		c.FailAside(driver.ErrAborted)
		return
	}
	fault, culprit, named := ddp.ParseTerminate(body)
	c.parting.refused = dropsCompleted(fault, &culprit, named)
	status, cause := interpret(fault, named)
	if status == driver.StatusSuccess {
		c.Stop(refusal(fault, &culprit, named))
		return
	}
	for i := 0; named && i < c.Sends.Len(); i++ {
		if s := c.Sends.At(i); s.Started && !s.Done && names(&culprit, s) {
			c.FailRequest(i, fmt.Errorf("%w; its Terminate says: %v", s.Refused(status, cause), fault))
			return
		}
	}
	c.FailAside(refusal(fault, &culprit, named))
}

// lateRefusal returns the error of a Terminate that comes after the queue pair has left, or nil if it costs nothing.
func lateRefusal(body []byte) error {
	if len(body) < ddp.Terminate.BodySize() {
		return nil
	}
	if fault, culprit, named := ddp.ParseTerminate(body); dropsCompleted(fault, &culprit, named) {
		return refusal(fault, &culprit, named)
	}
	return nil
}

// dropsCompleted reports whether a Terminate may cost requests that have completed. The peer takes
// nothing from the segment at fault on, but no request completes before an earlier read or atomic.
func dropsCompleted(fault ddp.Fault, culprit *ddp.Header, named bool) bool {
	if named {
		return culprit.Opcode.Tagged() || culprit.Opcode.Queue() != ddp.RequestQueue
	}
	return fault != ddp.LocalFailure
}

// refusal is the error of a Terminate that no request fails with.
func refusal(fault ddp.Fault, culprit *ddp.Header, named bool) error {
	status, _ := interpret(fault, named)
	if status == driver.StatusSuccess {
		return fmt.Errorf("%w: its Terminate says: %v", driver.ErrAborted, fault)
	}
	request := "an earlier request"
	if named && culprit.Opcode == ddp.Write {
		request = fmt.Sprintf("an earlier write at %#x with key %#x", culprit.Offset, culprit.Key)
	}
	return driver.Errorf(driver.ErrAborted, "%w: the peer refused %s and ended the connection: %v", status, request, fault)
}

func names(culprit *ddp.Header, s *soft.Send) bool {
	if driver.Fetches(s.Op) {
		return !culprit.Opcode.Tagged() && culprit.Opcode.Queue() == ddp.RequestQueue && culprit.MSN == uint32(s.First)
	}
	return s.Op == driver.OpWrite && culprit.Opcode == ddp.Write && culprit.Key == s.Key && culprit.Offset-s.Address < uint64(s.Len)
}

// interpret returns the status that a fault stands for, which is success for one that blames no request.
func interpret(fault ddp.Fault, named bool) (driver.Status, soft.Cause) {
	for cause := soft.BadKey; cause < soft.Denied; cause++ {
		if faults := accessFaults[cause]; fault == faults[0] || fault == faults[1] {
			return driver.StatusRemoteAccess, cause
		}
	}
	switch {
	case fault == ddp.LocalFailure && named: // the peer failed in carrying out that request
		return driver.StatusRemoteOperation, soft.Unknown
	case fault == ddp.NoBuffer:
		return driver.StatusRNRRetryExceeded, soft.Unknown
	case fault == ddp.InvalidateRefused, fault>>8 == ddp.InvalidKey>>8, fault == ddp.TaggedOffsetWraps:
		return driver.StatusRemoteAccess, soft.Unknown
	case fault>>8 == ddp.UnexpectedOpcode>>8, fault>>8 == ddp.TooLong>>8:
		return driver.StatusRemoteInvalidRequest, soft.Unknown
	}
	return driver.StatusSuccess, soft.Unknown
}
