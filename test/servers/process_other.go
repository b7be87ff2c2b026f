//go:build !linux

package servers

import "syscall"

// childAttributes leaves a child in its parent's group, where Ctrl-C reaches it.
func childAttributes() *syscall.SysProcAttr { return nil }
