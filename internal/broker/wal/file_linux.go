package wal

import (
	"os"

	"golang.org/x/sys/unix"
)

func (f diskFile) Sync() error {
	if err := unix.Fdatasync(int(f.file.Fd())); err != nil {
		return &os.PathError{Op: "fdatasync", Path: f.file.Name(), Err: err}
	}
	return nil
}
