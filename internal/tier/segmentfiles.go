package tier

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"syscall"

	"github.com/yarder-project/yarder/internal/storage/segment"
)

// segmentFiles holds a segment's files open for a whole copy, so that Kafka can rename or delete them meanwhile.
type segmentFiles struct {
	files []*os.File
	// sizes holds the size of each file when it was opened.
	sizes []int64
}

// open opens the files that a copy's request names, and returns readers of the log and the indexes.
func (f *segmentFiles) open(r request) (in segment.Input, err error) {
	in.Log, err = f.add(r.Paths["log"])
	if err != nil {
		return in, err
	}
	if in.Log.Size() != r.Size {
		return in, fmt.Errorf("%s has %d bytes, and Kafka's metadata says %d", r.Paths["log"], in.Log.Size(), r.Size)
	}

	// Kafka passes the leader-epoch index as a buffer, and the others as files.
	in.Indexes[segment.LeaderEpochIndex] = io.NewSectionReader(bytes.NewReader(r.LeaderEpochs), 0, int64(len(r.LeaderEpochs)))
	for index := range segment.IndexCount {
		path, ok := r.Paths[index.String()]
		if !ok {
			continue
		}
		in.Indexes[index], err = f.add(path)
		if err != nil {
			return in, err
		}
	}
	return in, nil
}

func (f *segmentFiles) add(path string) (*io.SectionReader, error) {
	// Without O_NONBLOCK, opening a FIFO would block.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}

	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = fmt.Errorf("%s is not a regular file", path)
	}
	if err != nil {
		_ = file.Close()
		return nil, err
	}

	f.files = append(f.files, file)
	f.sizes = append(f.sizes, info.Size())
	return io.NewSectionReader(file, 0, info.Size()), nil
}

// checkSizes fails if Kafka has truncated a file since it was opened.
func (f *segmentFiles) checkSizes() error {
	for i, file := range f.files {
		info, err := file.Stat()
		if err != nil {
			return err
		}
		if info.Size() != f.sizes[i] {
			return fmt.Errorf("%s changed from %d to %d bytes during the copy", file.Name(), f.sizes[i], info.Size())
		}
	}
	return nil
}

func (f *segmentFiles) close() {
	for _, file := range f.files {
		_ = file.Close()
	}
}
