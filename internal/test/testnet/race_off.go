//go:build !race

package testnet

// RaceDetector says whether this build has it.
const RaceDetector = false
