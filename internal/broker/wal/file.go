package wal

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// A File is a WAL file that is open for writing. It is written from its start, over whatever it held before.
type File interface {
	// Write appends all of pieces, or fails having appended any part of them.
	Write(pieces [][]byte) error
	// Sync makes what has been written durable.
	Sync() error
	Close() error
}

type diskFile struct{ file *os.File }

// CreateFile opens a File, which it creates if need be, and makes its name durable.
func CreateFile(path string) (File, error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return nil, err
	}
	if err := SyncDir(filepath.Dir(path)); err != nil {
		return nil, errors.Join(err, file.Close(), os.Remove(path))
	}
	return diskFile{file: file}, nil
}

// SyncDir makes the names in a directory durable.
func SyncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// maxVectors is IOV_MAX, the most buffers that one call of writev takes.
const maxVectors = 1024

func (f diskFile) Write(pieces [][]byte) error {
	for len(pieces) > 0 {
		n, err := unix.Writev(int(f.file.Fd()), pieces[:min(len(pieces), maxVectors)])
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if err != nil {
			return &os.PathError{Op: "write", Path: f.file.Name(), Err: err}
		}

		// The write may have been short, so go on from the first byte that it did not take.
		for len(pieces) > 0 && n >= len(pieces[0]) {
			n -= len(pieces[0])
			pieces = pieces[1:]
		}
		if n > 0 {
			pieces[0] = pieces[0][n:]
		}
	}
	return nil
}

func (f diskFile) Close() error { return f.file.Close() }
