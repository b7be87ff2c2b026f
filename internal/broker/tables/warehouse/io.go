package warehouse

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"time"

	icebergio "github.com/apache/iceberg-go/io"
)

// IO returns the Files as iceberg-go reads manifests. It reads each file whole, as Read does, and removes none.
func (f *Files) IO(ctx context.Context) icebergio.IO { return readOnlyIO{ctx: ctx, files: f} }

type readOnlyIO struct {
	ctx   context.Context
	files *Files
}

func (r readOnlyIO) Open(location string) (icebergio.File, error) {
	data, err := r.files.Read(r.ctx, location)
	if err != nil {
		return nil, err
	}
	return memoryFile{Reader: bytes.NewReader(data), name: path.Base(location)}, nil
}

func (r readOnlyIO) Remove(location string) error {
	return fmt.Errorf("remove %s: %w", location, errors.ErrUnsupported)
}

// A memoryFile is its own fs.FileInfo.
type memoryFile struct {
	*bytes.Reader
	name string
}

func (m memoryFile) Close() error               { return nil }
func (m memoryFile) Stat() (fs.FileInfo, error) { return m, nil }
func (m memoryFile) Name() string               { return m.name }
func (m memoryFile) Mode() fs.FileMode          { return 0o444 }
func (m memoryFile) ModTime() time.Time         { return time.Time{} }
func (m memoryFile) IsDir() bool                { return false }
func (m memoryFile) Sys() any                   { return nil }
