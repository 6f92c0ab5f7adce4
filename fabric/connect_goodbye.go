package fabric

import (
	"errors"

	"github.com/weft-rdma/weft/internal/driver"
	"github.com/weft-rdma/weft/internal/wire/extended"
)

// An adapter's connection manager reports a close, a failure and a death alike.
// So if either end of a MSG connection is on one, Close first says goodbye, and
// an end without that is never taken for the end of the messages.

var errNoGoodbye = driver.Errorf(ErrAborted, "the connection ended, but the peer did not close it: it failed there, or its process is gone")

// connMarker returns the marker of a MSG connection that starts or ends on d.
func (d *Domain) connMarker(mode extended.Mode, peerWantsGoodbyes bool) extended.Marker {
	m := marker(mode)
	m.Goodbyes = peerWantsGoodbyes || d.main.limits.Adapter != ""
	return m
}

// sayGoodbye does so once the silent operations are done, since it would overtake those that wait.
func (e *Endpoint) sayGoodbye() {
	if e.sole != nil && e.sole.out.goodbyes && e.unreported == 0 {
		e.sole.out.flow.local.Goodbye = true
		e.sole.out.report()
	}
}

func (f *flow) owesGoodbye() bool { return f.local.Goodbye && !f.told.Goodbye }

// judgeEnd returns what the end of the connection, with this cause, is to the program.
func (c *conn) judgeEnd(cause error) error {
	switch said := c.flow.peer.Goodbye; {
	case !c.goodbyes || !c.open:
	case !said && errors.Is(cause, ErrDisconnected):
		return errNoGoodbye
	case said && (errors.Is(cause, ErrAborted) || errors.Is(cause, ErrUnreachable)): // something of ours met its close
		return ErrDisconnected
	}
	return cause
}
