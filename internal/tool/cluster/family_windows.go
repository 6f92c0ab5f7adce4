package cluster

import (
	"errors"
	"os/exec"
	"unsafe"

	"golang.org/x/sys/windows"
)

// A family is a process and its descendants: a job, which ends with its handle.
type family windows.Handle

func startFamily(command *exec.Cmd) (family, error) {
	job, err := windows.CreateJobObject(nil, nil)
	if err != nil {
		return 0, err
	}
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
	_, err = windows.SetInformationJobObject(job, windows.JobObjectExtendedLimitInformation, uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits)))
	if err == nil {
		err = command.Start()
	}
	if err != nil {
		return 0, errors.Join(err, windows.CloseHandle(job))
	}
	// This fails only for a process that has ended already.
	_ = command.Process.WithHandle(func(process uintptr) { _ = windows.AssignProcessToJobObject(job, windows.Handle(process)) })
	return family(job), nil
}

// Windows has no signal that asks a process to end.
func (f family) terminate() { f.kill() }
func (f family) kill()      { _ = windows.TerminateJobObject(windows.Handle(f), 1) }
func (f family) close()     { _ = windows.CloseHandle(windows.Handle(f)) }
