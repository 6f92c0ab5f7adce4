package roce

import (
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/weft-rdma/weft/internal/device/soft"
	"github.com/weft-rdma/weft/internal/driver"
	"github.com/weft-rdma/weft/internal/wire/ib"
)

// explainNAK lists what a NAK can mean for s: the wire gives no more than its code.
func (q *queuePair) explainNAK(s *soft.Send, syndrome ib.Syndrome) error {
	refused := fmt.Sprintf("the peer refused a %v of %d bytes", s.Op, s.Len)
	if s.Op != driver.OpSend {
		refused += fmt.Sprintf(" at %#x with key %#x", s.Address, s.Key)
	}
	status, causes := driver.StatusRemoteInvalidRequest, ""
	switch {
	case syndrome == ib.NakAccess && s.Op == driver.OpSend:
		status, causes = driver.StatusRemoteAccess, fmt.Sprintf("it has no window with key %#x to invalidate", s.Key)
	case syndrome == ib.NakAccess:
		status, causes = driver.StatusRemoteAccess, fmt.Sprintf("the key is wrong, closed or of another domain, "+
			"the range is out of bounds, or the key lacks the right %q", rightFor(s.Op))
	case syndrome == ib.NakOperation && s.Op == driver.OpSend: // Soft-RoCE refuses a long message so too
		status, causes = driver.StatusRemoteOperation, "its receive is shorter than that, or its own receive or device is at fault"
	case syndrome == ib.NakOperation:
		status, causes = driver.StatusRemoteOperation, "its own receive or device is at fault"
	case syndrome != ib.NakInvalidRequest:
		status, causes = driver.StatusBadResponse, fmt.Sprintf("its NAK has the unknown code %#x", uint8(syndrome))
	case s.Op == driver.OpSend:
		causes = fmt.Sprintf("its receive is shorter than that, or its path MTU is not %d", q.mtu)
	case s.Op == driver.OpWrite:
		causes = fmt.Sprintf("its queue pair denies writes, or its path MTU is not %d", q.mtu)
	case s.Op != driver.OpRead && s.Address%8 != 0:
		causes = "the address is not aligned to 8 bytes"
	default:
		causes = "its queue pair denies that, or allows fewer reads and atomics at once"
	}
	return fmt.Errorf("%w: %s: %s", status, refused, causes)
}

func rightFor(op driver.Op) driver.Access {
	switch op {
	case driver.OpWrite:
		return driver.RemoteWrite
	case driver.OpRead:
		return driver.RemoteRead
	}
	return driver.RemoteAtomic
}

func (q *queuePair) explainRNR(delay time.Duration) error {
	return fmt.Errorf("%w: the peer had no receive posted, in %d tries %v apart: post receives sooner, or raise RNRRetries",
		driver.StatusRNRRetryExceeded, q.requester.rnrs+1, delay)
}

// explainSilence says what is known of a peer that has not answered since the counters were before.
func (q *queuePair) explainSilence(waited time.Duration, before *driver.Counters) error {
	a := &q.Attributes
	causes := "its process has ended or stopped, or the network has failed"
	// A responder tells of a PSN that is ahead only once, and is silent from then on.
	neverAgreed := q.conn == nil && q.requester.unacked == int64(a.SendPSN)
	switch {
	case q.established && neverAgreed && q.now.Sub(q.heardAt) >= waited/2:
		causes = fmt.Sprintf("it has taken no packet yet, so its RecvPSN may not be our SendPSN, %#x; or else %s", a.SendPSN, causes)
	case q.now.Sub(q.heardAt) < waited/2 && q.established:
		causes = fmt.Sprintf("it does send, so its RecvPSN may not be our SendPSN, or the path may not carry an MTU of %d", q.mtu)
	case !q.established && q.conn == nil:
		causes = fmt.Sprintf("nothing ever came from it, so check Remote and RemoteQP here, that it is ready to receive "+
			"from queue pair %#x at %v, and that the path carries an MTU of %d; its drop counters tell more", q.Num, a.Local, q.mtu)
	}
	return fmt.Errorf("%w: %w: queue pair %#x at %v acknowledged nothing in %v: %s%s", driver.StatusRetryExceeded,
		driver.ErrUnreachable, a.RemoteQP, a.Remote, waited.Round(time.Millisecond), causes, q.troubleSince(before))
}

// troubleSince names the drop counters that have risen, and a failure to send.
func (e *engine) troubleSince(before *driver.Counters) string {
	var text strings.Builder
	old, current := reflect.ValueOf(*before), reflect.ValueOf(e.Count)
	for field, value := range current.Fields() {
		if rise := value.Uint() - old.FieldByIndex(field.Index).Uint(); rise > 0 && strings.HasPrefix(field.Name, "Drop") {
			fmt.Fprintf(&text, "; meanwhile %s rose by %d here", field.Name, rise)
		}
	}
	if e.Count.DropBadCRC > before.DropBadCRC {
		text.WriteString(" (RoCE's CRC covers addresses and ports, so it cannot cross address translation)")
	}
	if e.Count.SendErrors > before.SendErrors {
		fmt.Fprintf(&text, "; sending failed: %v", e.sendError)
	}
	return text.String()
}
