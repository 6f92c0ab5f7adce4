//go:build !linux

package shm

import (
	"github.com/weft-rdma/weft/internal/device/soft"
	"github.com/weft-rdma/weft/internal/driver"
)

var systemConnector connector = namedConnector{}

// Here no memory can be both shared and the collector's, so all goes through the rings.
const canShareRegions = false

func (*device) shareRegion(int, driver.Access) ([]byte, soft.Shared) { return nil, nil }
func (*sharedRegion) closeFile()                                     {}
func mapRegion(*regionHandle) (memory, data []byte)                  { return nil, nil }
