package wal

import (
	"os"
	"sync"
)

const (
	recycledSuffix = ".spare"
	maxRecycled    = 4
)

// A recycler keeps a few files that have been uploaded, to be overwritten as new WAL files, as PostgreSQL does.
// A sync then has no blocks to allocate, and the disk has none to discard, which can stall it for a tenth of a
// second. The old bytes do no harm, since nothing past the size that the catalog has for a file is ever read.
type recycler struct {
	mu    sync.Mutex
	paths []string
}

// recycle renames a file for later reuse, or removes it if enough are kept. Either way, path no longer exists.
func (r *recycler) recycle(path string) error {
	if r.keep(path) {
		return nil
	}
	return os.Remove(path)
}

func (r *recycler) keep(path string) (kept bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.paths) >= maxRecycled {
		return false
	}
	if err := os.Rename(path, path+recycledSuffix); err != nil {
		return false
	}
	r.paths = append(r.paths, path+recycledSuffix)
	return true
}

// reuse moves a recycled file to path. If there is none, or the move fails, the caller simply creates a new file there.
func (r *recycler) reuse(path string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.paths) > 0 {
		_ = os.Rename(r.paths[0], path)
		r.paths = r.paths[1:]
	}
}

// removeAll frees the space of the recycled files. One that cannot be removed is found again by the next process.
func (r *recycler) removeAll() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, path := range r.paths {
		_ = os.Remove(path)
	}
	r.paths = nil
}
