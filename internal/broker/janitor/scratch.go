package janitor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/panics"
)

const filesAtOnce = 8

// A spool is a scratch file that holds the segments of one round, one after the other.
type spool struct {
	file     *os.File
	size     int64
	logs     []*io.SectionReader // of each run
	walFiles int                 // that it was filled from

	mu     sync.Mutex
	faults []fault
}

// newSpool returns a spool whose file has no name. The caller must close the file.
func newSpool(dir string) (*spool, error) {
	file, err := os.CreateTemp(dir, "segments-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &spool{file: file}, nil
}

// A move is an extent and its place in the spool.
type move struct {
	*catalog.Extent
	topic string
	to    int64
}

// fillSpool reads each WAL file of runs once. It returns the extents that could not be read,
// in order of partition and offset, even beside an error.
func (j *Janitor) fillSpool(ctx context.Context, s *spool, runs []*catalog.Run) ([]fault, error) {
	byFile := map[int64][]move{}
	for _, run := range runs {
		s.logs = append(s.logs, io.NewSectionReader(s.file, s.size, run.Size))
		for i := range run.Extents {
			if e := &run.Extents[i]; e.ControlBatch == nil {
				byFile[e.Object] = append(byFile[e.Object], move{e, run.Topic.Name, s.size})
			} else if err := j.spoolExtent(s, e, e.ControlBatch, s.size); err != nil {
				return nil, err
			}
			s.size += run.Extents[i].Size
		}
	}
	s.walFiles = len(byFile)
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(filesAtOnce)
	for _, id := range slices.Sorted(maps.Keys(byFile)) {
		reads.Go(func() error { return panics.Catch(func() error { return j.spoolFile(ctx, s, byFile[id]) }) })
	}
	err := reads.Wait()
	slices.SortFunc(s.faults, func(a, b fault) int {
		return cmp.Or(cmp.Compare(a.Partition, b.Partition), cmp.Compare(a.Base, b.Base))
	})
	return s.faults, err
}

func (j *Janitor) spoolFile(ctx context.Context, s *spool, moves []move) error {
	slices.SortFunc(moves, func(a, b move) int { return cmp.Compare(a.Position, b.Position) })
	extents := make([]catalog.Extent, len(moves))
	for i, m := range moves {
		extents[i] = *m.Extent
	}
	return j.scan(ctx, extents, func(i int, data []byte, cause error) error {
		s.mu.Lock() // writers of one file wait for each other anyway, and the kernel would have them spin
		defer s.mu.Unlock()
		if cause != nil {
			s.faults = append(s.faults, fault{Extent: extents[i], topic: moves[i].topic, cause: cause})
			return nil
		}
		return j.spoolExtent(s, moves[i].Extent, data, moves[i].to)
	})
}

// spoolExtent writes an extent's batches as a segment holds them, with their leader epoch.
func (j *Janitor) spoolExtent(s *spool, e *catalog.Extent, data []byte, position int64) error {
	j.Epochs.Of(e.Partition).Stamp(data)
	_, err := s.file.WriteAt(data, position)
	return err
}

// index builds a log's offset and time indexes from its batches' headers.
func index(log *io.SectionReader, base int64) (offsets, times []byte, err error) {
	indexer, buffer := batch.NewIndexer(base), make([]byte, 8<<10)
	var window []byte // the log from position on
	for position := int64(0); position < log.Size(); {
		if len(window) < batch.HeaderSize {
			n, err := log.ReadAt(buffer, position)
			if window = buffer[:n]; n < batch.HeaderSize {
				return nil, nil, errors.Join(errors.New("the spool ends inside a batch"), err)
			}
		}
		header := batch.Batch(window)
		if header.BaseOffset() != base || header.Size() < batch.HeaderSize {
			return nil, nil, fmt.Errorf("the spool does not hold offset %d where it should", base)
		}
		indexer.Add(header)
		base, position, window = header.EndOffset(), position+header.Size(), window[min(header.Size(), int64(len(window))):]
	}
	offsets, times = indexer.Finish()
	return offsets, times, nil
}
