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

	"github.com/yarder-project/yarder/internal/batch"
	"github.com/yarder-project/yarder/internal/catalog"
	"github.com/yarder-project/yarder/internal/verdict"
)

const filesAtOnce = 8

// A spool is a scratch file that holds the segments of one round, one after the other.
type spool struct {
	file *os.File
	size int64
	logs []*io.SectionReader // of each run

	mu      sync.Mutex
	damaged []damage
}

type damage struct {
	catalog.Extent
	err error
}

// A move is an extent and its place in the spool.
type move struct {
	*catalog.Extent
	to int64
}

// fillSpool reads each WAL file of runs once. The caller must close the spool's file.
func (j *Janitor) fillSpool(ctx context.Context, runs []*catalog.Run) (_ *spool, err error) {
	s := &spool{}
	if s.file, err = os.CreateTemp(j.Scratch, "segments-"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = s.file.Close() // its content is not wanted
		}
	}()
	if err := os.Remove(s.file.Name()); err != nil {
		return nil, err
	}
	byFile := map[int64][]move{}
	for _, run := range runs {
		s.logs = append(s.logs, io.NewSectionReader(s.file, s.size, run.Size))
		for i := range run.Extents {
			if e := &run.Extents[i]; e.Marker == nil {
				byFile[e.Object] = append(byFile[e.Object], move{e, s.size})
			} else if _, err := s.file.WriteAt(e.Marker, s.size); err != nil {
				return nil, err
			}
			s.size += run.Extents[i].Size
		}
	}
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(filesAtOnce)
	for _, id := range slices.Sorted(maps.Keys(byFile)) {
		reads.Go(func() error { return verdict.Catch(func() error { return j.spoolFile(ctx, s, byFile[id]) }) })
	}
	return s, reads.Wait()
}

func (j *Janitor) spoolFile(ctx context.Context, s *spool, moves []move) error {
	slices.SortFunc(moves, func(a, b move) int { return cmp.Compare(a.Position, b.Position) })
	extents := make([]catalog.Extent, len(moves))
	for i, m := range moves {
		extents[i] = *m.Extent
	}
	return j.Files.Scan(ctx, extents, func(i int, data []byte, fault error) error {
		s.mu.Lock() // writers of one file wait for each other anyway, and the kernel would have them spin
		defer s.mu.Unlock()
		if fault == nil {
			_, err := s.file.WriteAt(data, moves[i].to)
			return err
		}
		s.damaged = append(s.damaged, damage{extents[i], fmt.Errorf("offsets %d to %d cannot be put into a segment: %w", extents[i].Base, extents[i].End-1, fault)})
		return nil
	})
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
