package repack

import (
	"errors"
	"os"
	"sync"
	"time"
)

const (
	// maxSpareFiles is enough for a roll of the default size.
	maxSpareFiles = 20
	// spareFileLife is how long the spare files outlast the work that used them.
	spareFileLife = 20 * time.Second
)

// scratchFiles hands out scratch files, and keeps some for reuse while there is work.
// Overwriting pages that the kernel has already costs much less CPU than touching new ones.
type scratchFiles struct {
	dir string

	mu     sync.Mutex
	spare  []*os.File
	expiry *time.Timer
}

// take returns a file with any content. It has no name, so a crash does not leave it behind.
func (s *scratchFiles) take() (*os.File, error) {
	if file := s.takeSpare(); file != nil {
		return file, nil
	}
	file, err := os.CreateTemp(s.dir, "pack-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

func (s *scratchFiles) takeSpare() *os.File {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.spare) == 0 {
		return nil
	}
	file := s.spare[len(s.spare)-1]
	s.spare = s.spare[:len(s.spare)-1]
	return file
}

// release takes back the files of those drafts that still have one.
func (s *scratchFiles) release(drafts ...*draft) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, d := range drafts {
		switch {
		case d.file == nil:
		case len(s.spare) < maxSpareFiles && d.size <= partSize:
			s.spare = append(s.spare, d.file)
		default:
			_ = d.file.Close() // Nothing in it is needed any more.
		}
		d.file = nil
	}

	if s.expiry != nil {
		s.expiry.Stop()
	}
	s.expiry = time.AfterFunc(spareFileLife, s.closeSpare)
}

func (s *scratchFiles) closeSpare() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, file := range s.spare {
		_ = file.Close() // Nothing in it is needed any more.
	}
	s.spare = nil
}
