package servers

import "syscall"

// childAttributes keeps Ctrl-C from a child, so that its parent can end things in
// order, and has the kernel kill it if the parent dies first.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
