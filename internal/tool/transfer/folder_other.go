//go:build !linux

package transfer

import "time"

func (f *folder) newDraft() (draft, error) { return f.newNamedDraft() }

// setLinkTime does nothing, as package os can only set the time of a link's target.
func (f *folder) setLinkTime(string, time.Time) error { return nil }
