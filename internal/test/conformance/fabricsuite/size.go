//go:build !soak

package fabricsuite

import "time"

const soak = false

// patience only turns a hang into a failure.
const patience = time.Minute
