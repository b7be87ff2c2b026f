//go:build !linux

package servers

import "os/exec"

// bind leaves a child in its parent's group, where Ctrl-C reaches it.
func bind(*exec.Cmd) {}
