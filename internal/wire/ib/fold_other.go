//go:build !amd64

package ib

const canFold = false

var foldFactors [2]uint64

func copyAndFold(_, _ []byte, _ uint32, _ *[2]uint64, _ *[64]byte) { panic("unreachable") }
