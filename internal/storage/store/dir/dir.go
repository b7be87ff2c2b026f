// Package dir keeps a bucket in a directory: a key is a file's path, and the
// file holds the object's bytes only.
//
// An object is written under a staging name, synced, and renamed into place;
// every directory above it is synced before the write is acknowledged.
package dir

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/yarder-project/yarder/internal/storage/store"
)

// Bucket is a store.Bucket in a directory.
type Bucket struct {
	root string
}

// Open returns the bucket in root, which must be a directory already.
func Open(root string) (*Bucket, error) {
	root, err := filepath.Abs(root)
	if err != nil {
		return nil, err
	}
	info, err := os.Stat(root)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		return nil, fmt.Errorf("%s is not a directory", root)
	}
	return &Bucket{root: root}, nil
}

// Name implements store.Bucket.
func (b *Bucket) Name() string { return "file://" + b.root }

// Close implements store.Bucket.
func (b *Bucket) Close() {}

func (b *Bucket) path(key string) (string, error) {
	if err := CheckKey(key); err != nil {
		return "", &store.Error{Class: store.Permanent, Err: err}
	}
	return filepath.Join(b.root, pathOf(key)), nil
}

// classify describes a file system's error. missing is the class for a path
// that does not exist below a root that does.
func (b *Bucket) classify(err error, missing store.Class) error {
	if err == nil {
		return nil
	}
	if _, classified := errors.AsType[*store.Error](err); classified {
		return err
	}

	failure := &store.Error{Class: store.Transient, Err: err}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		if _, rootErr := os.Stat(b.root); rootErr != nil {
			return &store.Error{Class: store.Transient, Err: rootErr, Hint: "is the store's file system mounted?"}
		}
		failure.Class = missing
	case errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.EROFS):
		failure.Class = store.Denied
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		failure.Class = store.Permanent
		failure.Hint = "free some space in the store's file system"
	case errors.Is(err, syscall.ENOTDIR), errors.Is(err, syscall.EISDIR), errors.Is(err, syscall.EXDEV),
		errors.Is(err, syscall.ENAMETOOLONG), errors.Is(err, fs.ErrExist):
		failure.Class = store.Permanent
	}
	return failure
}

// classifyUnlessMissing is classify for a request to which a missing path is no failure.
func (b *Bucket) classifyUnlessMissing(err error) error {
	err = b.classify(err, store.NotFound)
	if store.ClassOf(err) == store.NotFound {
		return nil
	}
	return err
}

// Get implements store.Bucket.
func (b *Bucket) Get(ctx context.Context, key string, offset, length int64) (*store.Object, error) {
	file, info, err := b.open(key)
	if err != nil {
		return nil, err
	}
	length, err = store.ClampRange(offset, length, info.Size())
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	section := fileSection{Reader: io.NewSectionReader(file, offset, length), Closer: file}
	return store.NewObject(store.Incoming(ctx, section), length, info.Size()), nil
}

type fileSection struct {
	io.Reader
	io.Closer
}

// Head implements store.Bucket. A file has no room for a token.
func (b *Bucket) Head(_ context.Context, key string) (store.Info, error) {
	file, info, err := b.open(key)
	if err != nil {
		return store.Info{}, err
	}
	_ = file.Close()
	return store.Info{Key: key, Size: info.Size(), Modified: info.ModTime()}, nil
}

func (b *Bucket) open(key string) (*os.File, fs.FileInfo, error) {
	path, err := b.path(key)
	if err != nil {
		return nil, nil, err
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, nil, b.classify(err, store.NotFound)
	}
	info, err := file.Stat()
	if err == nil && info.IsDir() {
		err = store.Errorf(store.NotFound, "%s is a directory", path)
	}
	if err != nil {
		_ = file.Close()
		return nil, nil, b.classify(err, store.NotFound)
	}
	return file, info, nil
}

// SyncDir makes the entries of a directory durable.
func SyncDir(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
