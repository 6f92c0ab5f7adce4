package ib

import "golang.org/x/sys/cpu"

// With AVX-512, package crc32 is so much faster that a separate copy wins.
var canFold = cpu.X86.HasPCLMULQDQ && !cpu.X86.HasAVX512VPCLMULQDQ

// foldFactors move the two halves of a 16-byte lane 512 bits on. They are shifted
// by one because a carry-less product of reflected operands is one bit short.
var foldFactors = [2]uint64{uint64(power(x, 512+32)) << 1, uint64(power(x, 512-32)) << 1}

// copyAndFold copies src, whose length is a positive multiple of 64, to dst. It
// leaves in rest 64 bytes that have the same CRC from a register of 0 as src has from the given one.
//
//go:noescape
func copyAndFold(dst, src []byte, register uint32, factors *[2]uint64, rest *[64]byte)
