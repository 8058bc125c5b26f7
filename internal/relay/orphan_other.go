//go:build unix && !linux

package relay

import "syscall"

// dieWithParent is something that only Linux can promise.
func dieWithParent(*syscall.SysProcAttr) {}
