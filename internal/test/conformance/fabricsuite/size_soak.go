//go:build soak

package fabricsuite

import "time"

const soak = true

// patience only turns a hang into a failure.
const patience = 10 * time.Minute
