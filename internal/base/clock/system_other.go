//go:build !windows

package clock

import "time"

func elapsed() time.Duration { return time.Since(origin) }

func wall() time.Time { return time.Now() }
