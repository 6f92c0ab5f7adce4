package testnet

import (
	"os"
	"strings"

	"github.com/weft-rdma/weft/verbs"
)

// Adapter is the device at the URL in $WEFT_ADAPTER. If there is one, it is the only
// environment that tests run on. The device ibv needs the build tag adapter.
var Adapter = Env{Name: "adapter", URL: strings.TrimSpace(os.Getenv("WEFT_ADAPTER"))}

// OrAdapter returns envs or, if there is one, Adapter in their place.
func OrAdapter(envs ...Env) []Env {
	if Adapter.URL != "" {
		return []Env{Adapter}
	}
	return envs
}

// PathTo returns the path that leads to a device.
func PathTo(device *verbs.Device) verbs.Path {
	a := device.Attributes()
	if a.LID != 0 {
		return verbs.Path{Remote: a.GIDs[0], LID: a.LID}
	}
	return verbs.Path{Remote: a.Addrs[0]}
}
