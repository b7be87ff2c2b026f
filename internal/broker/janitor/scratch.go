package janitor

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"os"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/panics"
)

// maxConcurrentFiles bounds the WAL files that a job reads at the same time.
const maxConcurrentFiles = 8

// A scratchFile holds the logs of one pass's segments, one after the other, so that they need not fit in memory.
type scratchFile struct {
	file     *os.File
	size     int64
	logs     []*io.SectionReader // one for each run
	walFiles int                 // how many it was filled from

	mu     sync.Mutex
	faults []fault
}

// newScratchFile unlinks the file at once, so that a crash does not leave it behind. The caller must close the file.
func newScratchFile(dir string) (*scratchFile, error) {
	file, err := os.CreateTemp(dir, "segments-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &scratchFile{file: file}, nil
}

// An extentCopy is an extent and the position in the scratch file that it is copied to.
type extentCopy struct {
	extent *catalog.Extent
	topic  string
	to     int64
}

// copyRuns copies runs into the scratch file, and reads each WAL file only once. Even beside
// an error, it returns the extents that could not be read, in order of partition and offset.
func (j *Janitor) copyRuns(ctx context.Context, scratch *scratchFile, runs []*catalog.Run) ([]fault, error) {
	byFile := map[int64][]extentCopy{}
	for _, run := range runs {
		scratch.logs = append(scratch.logs, io.NewSectionReader(scratch.file, scratch.size, run.Size))
		for i := range run.Extents {
			c := extentCopy{extent: &run.Extents[i], topic: run.Topic.Name, to: scratch.size}
			scratch.size += c.extent.Size
			if c.extent.ControlBatch == nil {
				byFile[c.extent.Object] = append(byFile[c.extent.Object], c)
				continue
			}
			// A control batch is in no WAL file: it comes from the catalog.
			if err := j.writeExtent(scratch, c, c.extent.ControlBatch); err != nil {
				return nil, err
			}
		}
	}
	scratch.walFiles = len(byFile)

	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(maxConcurrentFiles)
	for _, id := range slices.Sorted(maps.Keys(byFile)) {
		reads.Go(func() error {
			return panics.Catch(func() error { return j.copyFromFile(ctx, scratch, byFile[id]) })
		})
	}
	err := reads.Wait()

	slices.SortFunc(scratch.faults, func(a, b fault) int {
		return cmp.Or(cmp.Compare(a.Partition, b.Partition), cmp.Compare(a.Base, b.Base))
	})
	return scratch.faults, err
}

// copyFromFile copies extents of one WAL file.
func (j *Janitor) copyFromFile(ctx context.Context, scratch *scratchFile, copies []extentCopy) error {
	slices.SortFunc(copies, func(a, b extentCopy) int { return cmp.Compare(a.extent.Position, b.extent.Position) })
	extents := make([]catalog.Extent, len(copies))
	for i, c := range copies {
		extents[i] = *c.extent
	}

	return j.scanFile(ctx, extents, func(i int, data []byte, cause error) error {
		// The lock covers the write too. Writers of one file wait for each other anyway, and in the kernel they would spin.
		scratch.mu.Lock()
		defer scratch.mu.Unlock()
		if cause != nil {
			scratch.faults = append(scratch.faults, fault{Extent: extents[i], topic: copies[i].topic, cause: cause})
			return nil
		}
		return j.writeExtent(scratch, copies[i], data)
	})
}

// writeExtent writes an extent's batches as a segment holds them, with their leader epoch.
func (j *Janitor) writeExtent(scratch *scratchFile, c extentCopy, data []byte) error {
	j.Epochs.Of(c.extent.Partition).Stamp(data)
	_, err := scratch.file.WriteAt(data, c.to)
	return err
}
