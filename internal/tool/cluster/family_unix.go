//go:build unix

package cluster

import (
	"os/exec"
	"syscall"
)

// A family is a process and its descendants: a process group.
type family int

func startFamily(command *exec.Cmd) (family, error) {
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	dieWithParent(command.SysProcAttr)
	if err := command.Start(); err != nil {
		return 0, err
	}
	return family(command.Process.Pid), nil
}

// The signals fail only once all have gone.
func (f family) terminate() { _ = syscall.Kill(-int(f), syscall.SIGTERM) }
func (f family) kill()      { _ = syscall.Kill(-int(f), syscall.SIGKILL) }
func (f family) close()     { f.kill() }
