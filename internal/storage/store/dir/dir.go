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
	"slices"
	"strings"
	"syscall"

	"github.com/yarder-project/yarder/internal/storage/store"
)

const listPage = 1000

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
	if _, done := errors.AsType[*store.Error](err); done || err == nil {
		return err
	}
	failure := &store.Error{Class: store.Transient, Err: err}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		if _, rootErr := os.Stat(b.root); rootErr != nil {
			failure.Err, failure.Hint = rootErr, "is the store's file system mounted?"
		} else {
			failure.Class = missing
		}
	case errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.EROFS):
		failure.Class = store.Denied
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		failure.Class, failure.Hint = store.Permanent, "free some space in the store's file system"
	case errors.Is(err, syscall.ENOTDIR), errors.Is(err, syscall.EISDIR), errors.Is(err, syscall.EXDEV),
		errors.Is(err, syscall.ENAMETOOLONG), errors.Is(err, fs.ErrExist):
		failure.Class = store.Permanent
	}
	return failure
}

// Get implements store.Bucket.
func (b *Bucket) Get(ctx context.Context, key string, offset, length int64) (*store.Object, error) {
	file, info, err := b.open(key)
	if err != nil {
		return nil, err
	}
	size := info.Size()
	if whole := offset == 0 && length == store.ToEnd; !whole && offset >= size {
		_ = file.Close()
		return nil, store.Errorf(store.OutOfRange, "the object has only %d bytes", size)
	}
	if length == store.ToEnd || length > size-offset {
		length = size - offset
	}
	section := struct {
		io.Reader
		io.Closer
	}{io.NewSectionReader(file, offset, length), file}
	return store.NewObject(store.Incoming(ctx, section), length, size), nil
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

// Delete implements store.Bucket. It also removes what a crash left of a write
// to key, and the directories that it leaves empty.
func (b *Bucket) Delete(ctx context.Context, key string) error {
	path, err := b.path(key)
	if err != nil {
		return err
	}
	unfinished, err := b.ListUploads(ctx, key)
	for _, u := range unfinished {
		err = errors.Join(err, b.AbortUpload(ctx, u))
	}
	if err != nil {
		return err
	}
	parent := filepath.Dir(path)
	if err = syscall.Unlink(path); err == nil {
		err = SyncDir(parent)
	} else {
		err = &fs.PathError{Op: "unlink", Path: path, Err: err}
	}
	if err = b.classify(err, store.NotFound); err != nil && store.ClassOf(err) != store.NotFound {
		return err
	}
	for parent != b.root && syscall.Rmdir(parent) == nil {
		parent = filepath.Dir(parent)
	}
	return nil
}

// ListPage implements store.Bucket. A token is the last key of the page before.
func (b *Bucket) ListPage(ctx context.Context, prefix, token string) (store.Page, error) {
	page := &page{limit: listPage}
	if err := b.walk(ctx, "", prefix, token, page); err != nil {
		return store.Page{}, b.classify(err, store.Transient)
	}
	if !page.full {
		return store.Page{Objects: page.objects}, nil
	}
	return store.Page{Objects: page.objects, Next: page.objects[len(page.objects)-1].Key}, nil
}

// A page grows with the directories that it reads, so that none is read more than a few times in a whole listing.
type page struct {
	objects []store.Info
	limit   int
	full    bool
}

// walk adds the matching objects below dir to page, in the order of their keys,
// until it is full. dir is empty or ends in a slash.
func (b *Bucket) walk(ctx context.Context, dir, prefix, after string, page *page) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	entries, err := os.ReadDir(filepath.Join(b.root, dir))
	if errors.Is(err, fs.ErrNotExist) && dir != "" {
		return nil // deleted meanwhile
	} else if err != nil {
		return err
	}
	store.Moved(ctx)
	page.limit = max(page.limit, len(entries)/2)
	type child struct {
		fs.DirEntry
		path, key string
	}
	children := make([]child, 0, len(entries))
	for _, entry := range entries {
		path := dir + entry.Name()
		if path == stagingName {
			continue
		}
		if entry.IsDir() {
			path += "/"
		}
		children = append(children, child{entry, path, keyOf(path)})
	}
	slices.SortFunc(children, func(a, b child) int { return strings.Compare(a.key, b.key) })
	for _, c := range children {
		wanted := strings.HasPrefix(c.key, prefix)
		switch {
		case page.full:
			return nil
		case c.IsDir():
			if (wanted || strings.HasPrefix(prefix, c.key)) && (c.key > after || strings.HasPrefix(after, c.key)) {
				if err := b.walk(ctx, c.path, prefix, after, page); err != nil {
					return err
				}
			}
		case wanted && c.key > after:
			if page.full = len(page.objects) == page.limit; page.full {
				return nil
			}
			info, err := c.Info()
			if err == nil {
				page.objects = append(page.objects, store.Info{Key: c.key, Size: info.Size(), Modified: info.ModTime()})
			} else if !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
	return nil
}

// SyncDir makes the entries of a directory durable.
func SyncDir(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
