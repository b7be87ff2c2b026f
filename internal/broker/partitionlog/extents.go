package partitionlog

import (
	"context"
	"sync"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/panics"
)

// maxConcurrentFiles bounds the WAL files that one Read loads at the same time.
const maxConcurrentFiles = 8

// loadExtents loads a Read whose extents are not in a segment yet.
func (l *Logs) loadExtents(ctx context.Context, r *Read) error {
	chunks, err := l.readExtents(ctx, r.extents)
	r.Size = 0
	for _, chunk := range chunks {
		l.History(r.Partition).Stamp(chunk)
		full := r.addBatches(chunk)
		if full {
			return nil
		}
	}
	return err
}

// addBatches adds the batches of a chunk to r.Data, except those before r.Offset. It stops at the first that does not fit.
func (r *Read) addBatches(chunk []byte) (full bool) {
	var from, to int64
	for to < int64(len(chunk)) && !full {
		b := batch.Batch(chunk[to:])
		switch {
		case b.EndOffset() <= r.Offset:
			from += b.Size()
			to += b.Size()
		case r.fits(b):
			to += b.Size()
			r.Size += b.Size()
			r.next = b.EndOffset()
		default:
			full = true
		}
	}
	if to > from {
		r.Data = append(r.Data, chunk[from:to])
	}
	return full
}

// An extentLoad is the result of reading one or more extents that follow each other.
type extentLoad struct {
	chunks [][]byte
	err    error
}

// readExtents returns the bytes of extents, in order, as chunks of whole batches.
// Beside an error, it returns the chunks that come before the failure.
func (l *Logs) readExtents(ctx context.Context, extents []catalog.Extent) (chunks [][]byte, err error) {
	var loads []*extentLoad
	var running sync.WaitGroup
	slots := make(chan struct{}, maxConcurrentFiles)
	for len(extents) > 0 {
		load := &extentLoad{}
		loads = append(loads, load)
		if inMemory, ok := l.extentInMemory(extents[0]); ok {
			load.chunks = inMemory
			extents = extents[1:]
			continue
		}

		inFile := extentsInFirstFile(extents)
		extents = extents[len(inFile):]
		read := func() {
			load.err = panics.Catch(func() error { return l.readFile(ctx, inFile, load) })
			<-slots
		}
		slots <- struct{}{}
		if len(extents) == 0 {
			// The last file, which is often the only one, needs no goroutine.
			read()
		} else {
			running.Go(read)
		}
	}
	running.Wait()

	for _, load := range loads {
		chunks = append(chunks, load.chunks...)
		if load.err != nil {
			return chunks, load.err
		}
	}
	return chunks, nil
}

// extentInMemory returns an extent's batches if no file has to be read for them:
// a control batch comes from the catalog with its extent, and others may be in the tail cache.
func (l *Logs) extentInMemory(e catalog.Extent) (batches [][]byte, ok bool) {
	if e.ControlBatch != nil {
		return [][]byte{e.ControlBatch}, true
	}
	batches, _, next := l.readTail(e.Partition, e.Base, e.End, e.Size)
	return batches, next == e.End
}

// extentsInFirstFile returns the first extent, and those right after it that are in the same WAL file.
func extentsInFirstFile(extents []catalog.Extent) []catalog.Extent {
	for i := range extents {
		if extents[i].Object != extents[0].Object {
			return extents[:i]
		}
	}
	return extents
}

// readFile reads extents of one WAL file into load, as one chunk.
func (l *Logs) readFile(ctx context.Context, extents []catalog.Extent, load *extentLoad) error {
	var size int64
	for i := range extents {
		size += extents[i].Size
	}
	data := make([]byte, size)
	good, err := l.Files.Read(ctx, extents, data)
	load.chunks = [][]byte{data[:good]}
	return err
}
