package ib

import "testing"

// EachWay runs test with each way to compute a CRC that this processor has.
func EachWay(t *testing.T, test func(*testing.T)) {
	widest, wide, fold, short := canFoldWidest, canFoldWide, canFold, canSumShort
	defer func() { canFoldWidest, canFoldWide, canFold, canSumShort = widest, wide, fold, short }()
	t.Run("best", test)
	canFoldWidest = false
	t.Run("wide", test)
	canFoldWide, canFold = false, short
	t.Run("narrow", test)
	canFold, canSumShort = false, false
	t.Run("portable", test)
}
