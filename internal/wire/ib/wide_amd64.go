package ib

import "golang.org/x/sys/cpu"

// Packages cpu and crc32 know of the multiplier for 256 bits only where there is AVX-512 too.
var canFoldWide = canFold && cpu.X86.HasAVX2 && hasWideMultiply()

// hasWideMultiply reads leaf 7 of CPUID, which a processor with AVX2 has.
func hasWideMultiply() bool

const wideBlock = 128

var wideFactors = factorsFor(8 * wideBlock)

// foldWide is copyAndFold with blocks of 128 bytes, at twice its speed. With a nil dst it copies nothing.
//
//go:noescape
func foldWide(dst, src []byte, register uint32, factors *[2]uint64, rest *[2 * wideBlock]byte)

// sumWide returns the CRC register after src, whose length is a multiple of 4 from
// wideBlock up. It copies the whole blocks to dst, unless that is nil.
func sumWide(dst, src []byte, register uint32) uint32 {
	if canFoldWidest && len(src) >= widestBlock && (dst == nil || len(src)%widestBlock == 0) {
		return sumWidest(dst, src, register)
	}
	var rest [2 * wideBlock]byte
	whole := len(src) &^ (wideBlock - 1)
	foldWide(dst, src[:whole], register, &wideFactors, &rest)
	return sumShort(0, rest[:wideBlock+copy(rest[wideBlock:], src[whole:])], &factorsOfShort)
}

var canFoldWidest = canFoldWide && cpu.X86.HasAVX512F && cpu.X86.HasAVX512VPCLMULQDQ

const widestBlock = 256

// widestFactors move a lane on by a block, and by a quarter of one.
var widestFactors = [2][2]uint64{factorsFor(8 * widestBlock), factorsFor(8 * widestBlock / 4)}

// foldWidest is foldWide with blocks of 256 bytes. It leaves 64 in rest.
//
//go:noescape
func foldWidest(dst, src []byte, register uint32, factors *[2][2]uint64, rest *[64 + widestBlock]byte)

func sumWidest(dst, src []byte, register uint32) uint32 {
	var rest [64 + widestBlock]byte
	whole := len(src) &^ (widestBlock - 1)
	foldWidest(dst, src[:whole], register, &widestFactors, &rest)
	return sumShort(0, rest[:64+copy(rest[64:], src[whole:])], &factorsOfShort)
}
