package servers

import (
	"cmp"
	"os/exec"
	"syscall"
)

// bind keeps Ctrl-C from a child, so that its parent can end things in order, and
// has the kernel kill it if the parent dies first.
func bind(cmd *exec.Cmd) {
	cmd.SysProcAttr = cmp.Or(cmd.SysProcAttr, &syscall.SysProcAttr{})
	cmd.SysProcAttr.Setpgid = true
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
}
