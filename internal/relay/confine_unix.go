//go:build unix

package relay

import (
	"os/exec"
	"syscall"
)

// confine gives the command its own process group. A deadline then kills its
// children too, and Ctrl-C leaves it to finish while the consumer drains.
func confine(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	dieWithParent(cmd.SysProcAttr)
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
}
