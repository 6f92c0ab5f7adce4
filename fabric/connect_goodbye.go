package fabric

import (
	"errors"

	"github.com/weft-rdma/weft/internal/driver"
)

// An adapter's connection manager reports a close, a failure and a death alike.
// So if either end of a MSG connection is on one, Close first says goodbye, and
// an end without that is never taken for the end of the messages.

var errNoGoodbye = driver.Errorf(ErrAborted, "the connection ended, but the peer did not close it: it failed there, or its process is gone")

func (c *conn) hasGoodbyes() bool { return c.flow.IsSlotted() && c.endpoint.config.Type == MSG }

// sayGoodbye does so once the silent operations are done, since it would overtake those that wait.
func (c *conn) sayGoodbye() {
	if c.hasGoodbyes() && c.endpoint.unreported == 0 && c.flow.SayGoodbye() {
		c.schedule()
	}
}

// judgeEnd returns what the end of the connection, with this cause, is to the program.
func (c *conn) judgeEnd(cause error) error {
	switch said := c.flow.HeardGoodbye(); {
	case !c.hasGoodbyes() || !c.open:
	case !said && errors.Is(cause, ErrDisconnected):
		return errNoGoodbye
	case said && (errors.Is(cause, ErrAborted) || errors.Is(cause, ErrUnreachable)): // something of ours met its close
		return ErrDisconnected
	}
	return cause
}
