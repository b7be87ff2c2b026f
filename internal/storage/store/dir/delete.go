package dir

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"syscall"

	"github.com/yarder-project/yarder/internal/storage/store"
)

// maxDeleteMany bounds the time that one DeleteMany takes.
const maxDeleteMany = 1000

// MaxDeleteMany implements store.Bucket.
func (b *Bucket) MaxDeleteMany() int { return maxDeleteMany }

// Delete implements store.Bucket. It also removes what a crash left of a write
// to key, and the directories that it leaves empty.
func (b *Bucket) Delete(ctx context.Context, key string) error {
	_, err := b.DeleteMany(ctx, []string{key})
	return err
}

// DeleteMany implements store.Bucket. It is Delete for each key, but syncs each directory once.
func (b *Bucket) DeleteMany(ctx context.Context, keys []string) (deleted []string, firstErr error) {
	keysByDir := map[string][]string{}
	for _, key := range keys {
		dir, err := b.unlink(ctx, key)
		if err != nil {
			firstErr = cmp.Or(firstErr, err)
			continue
		}
		keysByDir[dir] = append(keysByDir[dir], key)
		store.Moved(ctx)
	}

	for dir, unlinked := range keysByDir {
		if err := b.classifyUnlessMissing(SyncDir(dir)); err != nil {
			firstErr = cmp.Or(firstErr, err)
			continue
		}
		deleted = append(deleted, unlinked...)
		b.pruneIfEmpty(dir)
		store.Moved(ctx)
	}
	return deleted, firstErr
}

// unlink removes a key's file and its unfinished uploads, and returns the directory that is yet to be synced.
func (b *Bucket) unlink(ctx context.Context, key string) (dir string, err error) {
	path, err := b.path(key)
	if err != nil {
		return "", err
	}
	unfinished, err := b.ListUploads(ctx, key)
	for _, u := range unfinished {
		err = errors.Join(err, b.AbortUpload(ctx, u))
	}
	if err != nil {
		return "", err
	}

	// Unlike os.Remove, this never removes a directory.
	if err := syscall.Unlink(path); err != nil {
		return filepath.Dir(path), b.classifyUnlessMissing(&fs.PathError{Op: "unlink", Path: path, Err: err})
	}
	return filepath.Dir(path), nil
}

// pruneIfEmpty removes a directory and those above it, up to the root or the first that is not empty.
func (b *Bucket) pruneIfEmpty(dir string) {
	for ; dir != b.root; dir = filepath.Dir(dir) {
		if err := syscall.Rmdir(dir); err != nil {
			return
		}
	}
}
