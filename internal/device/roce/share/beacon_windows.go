package share

import (
	"errors"

	"golang.org/x/sys/windows"
)

// Here a beacon is an event in the namespace that all sessions share.

func eventName(name string) *uint16 { return windows.StringToUTF16Ptr(`Global\` + name) }

func lightBeacon(name string) (putOut func(), err error) {
	event, err := windows.CreateEvent(nil, 0, 0, eventName(name))
	if err == nil {
		return func() { _ = windows.CloseHandle(event) }, nil
	}
	if event != 0 {
		_ = windows.CloseHandle(event)
	}
	if errors.Is(err, windows.ERROR_ALREADY_EXISTS) || errors.Is(err, windows.ERROR_ACCESS_DENIED) { // the latter is another user's
		err = errLit
	}
	return nil, err
}

// beaconIsLit asks for a mutex, which fails either way. A handle of the event would keep it alive.
func beaconIsLit(name string) bool {
	mutex, err := windows.OpenMutex(windows.SYNCHRONIZE, false, eventName(name))
	if err == nil {
		_ = windows.CloseHandle(mutex)
	}
	return !errors.Is(err, windows.ERROR_FILE_NOT_FOUND)
}
