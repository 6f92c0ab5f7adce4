//go:build !soak

package conformance

const soak = false
