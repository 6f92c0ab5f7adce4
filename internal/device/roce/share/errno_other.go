//go:build !windows

package share

import "syscall"

const errAddrInUse = syscall.EADDRINUSE
