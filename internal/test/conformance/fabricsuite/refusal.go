package fabricsuite

import (
	"errors"
	"fmt"

	"github.com/weft-rdma/weft/fabric"
	"github.com/weft-rdma/weft/internal/driver"
	"github.com/weft-rdma/weft/verbs"
)

func (f *fixture) onAdapter() bool { return f.near.Device().Attributes().Adapter != "" }

// hasSlots reports whether d's device is an adapter, or passes for one.
func hasSlots(d *fabric.Domain) bool {
	_, isSoftware := driver.Unwrap(d.Device()).(driver.Software)
	return !isSoftware
}

// slotted reports whether a pair's sends take credits, and its long messages are read.
func (f *fixture) slotted() bool { return hasSlots(f.near) || hasSlots(f.far) }

// asRefusal lets the end of a connection stand for the peer's refusal of an access,
// on an adapter that completes a write before the peer has seen it, and so can tell no more.
func (f *fixture) asRefusal(err error) error {
	if f.onAdapter() && !f.can(verbs.CanConfirm) && (errors.Is(err, verbs.ErrAborted) || errors.Is(err, verbs.ErrDisconnected)) {
		return fmt.Errorf("%w: %w", fabric.ErrAccess, err)
	}
	return err
}
