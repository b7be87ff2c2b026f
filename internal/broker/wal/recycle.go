package wal

import (
	"os"
	"sync"
)

const (
	spareSuffix = ".spare"
	maxSpares   = 4
)

// spares keeps a few files that have been uploaded, to be written over. That
// spares a sync the allocation of blocks, and the disk the discarding of them,
// which can stall it for a tenth of a second. What lies past the size that the
// catalog has for a file is never read, so old bytes there do no harm.
type spares struct {
	mu    sync.Mutex
	paths []string
}

// retire takes a file from its name.
func (s *spares) retire(path string) error {
	s.mu.Lock()
	keep := len(s.paths) < maxSpares && os.Rename(path, path+spareSuffix) == nil
	if keep {
		s.paths = append(s.paths, path+spareSuffix)
	}
	s.mu.Unlock()
	if keep {
		return nil
	}
	return os.Remove(path)
}

// reuse puts a spare at path, if there is one.
func (s *spares) reuse(path string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.paths) > 0 {
		_ = os.Rename(s.paths[0], path) // or a new file is made
		s.paths = s.paths[1:]
	}
}

// drop gives their room back to the disk.
func (s *spares) drop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, path := range s.paths {
		_ = os.Remove(path) // or the next start finds it
	}
	s.paths = nil
}
