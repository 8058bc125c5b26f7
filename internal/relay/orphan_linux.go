package relay

import "syscall"

// dieWithParent keeps the command of a killed consumer from finishing after
// its successor has moved on to the key's later messages.
func dieWithParent(attr *syscall.SysProcAttr) { attr.Pdeathsig = syscall.SIGKILL }
