// Package device lists the kinds of device that this build has.
package device

import (
	"github.com/weft-rdma/weft/internal/device/iwarp"
	"github.com/weft-rdma/weft/internal/device/roce"
	"github.com/weft-rdma/weft/internal/device/shm"
	"github.com/weft-rdma/weft/internal/driver"
)

// Kinds maps each URL scheme to its kind of device.
var Kinds = map[string]driver.Kind{
	roce.Name:  roce.Kind{},
	shm.Name:   shm.Kind{},
	iwarp.Name: iwarp.Kind{},
}
