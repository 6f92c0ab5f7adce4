// Package poller puts the background goroutine of a link to sleep on Linux, without
// slowing the goroutines that poll that link.
package poller
