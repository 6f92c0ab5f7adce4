//go:build linux

package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// probeVariable names the probe that this process is to run.
	probeVariable = "WEFT_BENCH_PROBE"
	patience      = 2 * time.Minute
)

// A probe measures one figure.
type probe struct {
	name  string // the same only for probes that do the same
	label string // what the table calls it as a peer
	unit  string
	mtu   uint32 // of loopback, or 0 for the default
	run   func() (float64, error)
}

// isolated runs the probe in a new process, on a network of its own.
func (p probe) isolated() (float64, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	cmd := endsWithParent(exec.CommandContext(ctx, "/proc/self/exe", os.Args[1:]...))
	cmd.Env = append(os.Environ(), probeVariable+"="+p.name, "WEFT_FAULTS=", "WEFT_CAPTURE=", "WEFT_KEY=")
	cmd.SysProcAttr.Cloneflags = syscall.CLONE_NEWNET
	if os.Geteuid() != 0 {
		cmd.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	out, err := cmd.Output()
	switch {
	case ctx.Err() != nil:
		return 0, fmt.Errorf("no figure after %v", patience)
	case cmd.ProcessState == nil:
		return 0, fmt.Errorf("make a network namespace, which needs root or user namespaces: %w", err)
	case err != nil:
		return 0, explain(err)
	}
	return strconv.ParseFloat(string(out), 64)
}

// runProbe is the other side of isolated.
func runProbe(rows []row, name string) error {
	var probes []probe
	for _, r := range rows {
		probes = append(append(probes, r.probe), r.peers...)
	}
	at := slices.IndexFunc(probes, func(p probe) bool { return p.name == name })
	if at < 0 {
		return fmt.Errorf("there is no probe %q", name)
	}
	if err := raiseLoopback(probes[at].mtu); err != nil {
		return fmt.Errorf("bring loopback up: %w", err)
	}
	figure, err := probes[at].run()
	if err == nil {
		fmt.Print(figure)
	}
	return err
}

func raiseLoopback(mtu uint32) error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	if mtu != 0 {
		request.SetUint32(mtu)
		if err := unix.IoctlIfreq(fd, unix.SIOCSIFMTU, request); err != nil {
			return err
		}
	}
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, request)
}

// endsWithParent makes a command end with this process.
func endsWithParent(cmd *exec.Cmd) *exec.Cmd {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// output returns what a command prints, or an error with its complaint.
func output(cmd *exec.Cmd) (string, error) {
	out, err := endsWithParent(cmd).Output()
	if err != nil {
		return "", fmt.Errorf("%v: %w", cmd, explain(err))
	}
	return string(out), nil
}

func explain(err error) error {
	if exit, ok := err.(*exec.ExitError); ok && len(exit.Stderr) > 0 { //nolint:errorlint // Output does not wrap it.
		return fmt.Errorf("%s", bytes.TrimSpace(exit.Stderr))
	}
	return err
}
