//go:build !unix

package relay

import "os/exec"

// confine has no process groups to use: a deadline kills only the command itself.
func confine(*exec.Cmd) {}
