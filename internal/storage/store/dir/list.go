package dir

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/yarder-project/yarder/internal/storage/store"
)

// minPageSize is how many objects a page holds, unless it passes through a large directory.
const minPageSize = 1000

// ListPage implements store.Bucket. A token is the last key of the page before.
func (b *Bucket) ListPage(ctx context.Context, prefix, token string) (store.Page, error) {
	page := &pageBuilder{root: b.root, prefix: prefix, after: token, limit: minPageSize}
	if err := page.walk(ctx, ""); err != nil {
		return store.Page{}, b.classify(err, store.Transient)
	}
	if !page.full {
		return store.Page{Objects: page.objects}, nil
	}
	return store.Page{Objects: page.objects, Next: page.objects[len(page.objects)-1].Key}, nil
}

// A pageBuilder collects one page of a listing, in the order of keys.
type pageBuilder struct {
	root   string
	prefix string // of the keys that are wanted
	after  string // the last key of the page before

	objects []store.Info
	// limit grows with the directories that are read, so that none is read more than a few times in a whole listing.
	limit int
	// full says that an object was found for which the page had no room.
	full bool
}

// A child is an entry of a directory. For a subdirectory, path ends in a slash and key is the prefix of all keys in it.
type child struct {
	fs.DirEntry
	path string // below the root
	key  string
}

// walk adds the wanted objects below dir to the page, until it is full. dir is empty or ends in a slash.
func (p *pageBuilder) walk(ctx context.Context, dir string) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	entries, err := os.ReadDir(filepath.Join(p.root, dir))
	if errors.Is(err, fs.ErrNotExist) && dir != "" {
		// A delete has pruned the directory meanwhile.
		return nil
	}
	if err != nil {
		return err
	}
	store.Moved(ctx)
	p.limit = max(p.limit, len(entries)/2)

	for _, entry := range sortedByKey(dir, entries) {
		switch {
		case p.full:
			return nil
		case entry.IsDir() && p.mayWantKeysUnder(entry.key):
			err = p.walk(ctx, entry.path)
		case !entry.IsDir() && p.wants(entry.key):
			err = p.add(entry)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *pageBuilder) wants(key string) bool {
	return strings.HasPrefix(key, p.prefix) && key > p.after
}

// mayWantKeysUnder reports whether a wanted key could begin with dirPrefix.
func (p *pageBuilder) mayWantKeysUnder(dirPrefix string) bool {
	overlapsPrefix := strings.HasPrefix(dirPrefix, p.prefix) || strings.HasPrefix(p.prefix, dirPrefix)
	reachesPastLastPage := dirPrefix > p.after || strings.HasPrefix(p.after, dirPrefix)
	return overlapsPrefix && reachesPastLastPage
}

// add puts a file on the page, or marks the page as full.
func (p *pageBuilder) add(file child) error {
	if len(p.objects) == p.limit {
		p.full = true
		return nil
	}
	info, err := file.Info()
	if errors.Is(err, fs.ErrNotExist) {
		// The object has been deleted meanwhile.
		return nil
	}
	if err != nil {
		return err
	}
	p.objects = append(p.objects, store.Info{Key: file.key, Size: info.Size(), Modified: info.ModTime()})
	return nil
}

// sortedByKey returns the entries of dir in the order of their keys, without the staging directory.
func sortedByKey(dir string, entries []fs.DirEntry) []child {
	children := make([]child, 0, len(entries))
	for _, entry := range entries {
		path := dir + entry.Name()
		if path == stagingName {
			continue
		}
		if entry.IsDir() {
			path += "/"
		}
		children = append(children, child{DirEntry: entry, path: path, key: keyOf(path)})
	}
	slices.SortFunc(children, func(a, b child) int { return strings.Compare(a.key, b.key) })
	return children
}
