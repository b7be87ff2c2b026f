package credential

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"sync"
)

const maxFileSize = 1 << 20

// A Reloader builds a value from the content of files, and builds it again when that changes.
// It reads them at each Get. That costs microseconds, and no change is missed however it is made.
type Reloader[T any] struct {
	// Read returns the files' content as it is now.
	Read func() ([]byte, error)
	// Build makes the value from that content.
	Build func(content []byte) (T, error)
	// Warn, if set, is told when the content turns bad and the last good value stays in use.
	Warn func(error)

	mu          sync.Mutex
	built       bool
	content     []byte
	value       T
	lastWarning string // kept so that the same one is not repeated
}

// Get returns the newest good value, and fails only if there has never been one.
// A file that is caught in the middle of a rewrite must not fail requests.
func (r *Reloader[T]) Get() (T, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	err := r.reload()
	switch {
	case err == nil:
		r.lastWarning = ""
	case !r.built:
		return r.value, err
	case r.Warn != nil && err.Error() != r.lastWarning:
		r.lastWarning = err.Error()
		r.Warn(err)
	}
	return r.value, nil
}

func (r *Reloader[T]) reload() error {
	content, err := r.Read()
	if err != nil {
		return err
	}
	if r.built && bytes.Equal(content, r.content) {
		return nil
	}
	value, err := r.Build(content)
	if err != nil {
		return err
	}
	r.built = true
	r.content = content
	r.value = value
	return nil
}

// File returns a Reloader's Read for one file of at most 1 MiB. A pipe is read only once.
func File(path string) func() ([]byte, error) {
	read := func() ([]byte, error) { return readFile(path) }
	if info, err := os.Stat(path); err == nil && info.Mode().Type() == os.ModeNamedPipe {
		return sync.OnceValues(read)
	}
	return read
}

func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if len(content) > maxFileSize {
		return nil, fmt.Errorf("%s is larger than 1 MiB", path)
	}
	return content, err
}
