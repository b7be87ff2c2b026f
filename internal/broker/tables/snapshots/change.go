package snapshots

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/yarder-project/yarder/internal/broker/tables/rows"
	"github.com/yarder-project/yarder/internal/broker/tables/warehouse"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/panics"
)

// A Change is full when it reaches any of these.
const (
	// maxChangeBytes counts the finished data files and the spill.
	maxChangeBytes = 1 << 30
	// maxChangeMemory counts the changed keys and the index of the spill.
	maxChangeMemory = 64 << 20
	// maxStreamedFiles counts the files that streams have finished, whose metrics are in memory.
	maxStreamedFiles = 256
	// maxSpilledPartitions counts the files that Commit would write. It is high, since a change that ends before it has met
	// each of the interleaved partitions many times makes tiny files.
	maxSpilledPartitions = 16384
)

var errEnded = errors.New("the change has ended")

// A Change is the rows that will be one snapshot. Write and Full may be called concurrently, and Commit and Close only by themselves.
// After any error it can only be closed.
type Change struct {
	options     Options
	base        *warehouse.Table
	partitionBy []topic.PartitionField
	spill       spill
	keys        changedKeys

	// Uploads go on between calls of Write, so they have a context of their own.
	background context.Context
	cancel     context.CancelFunc
	uploads    sync.WaitGroup

	mu             sync.Mutex
	streams        map[int]*stream
	files          []newFile
	fileBytes      int64
	highestFieldID int
	err            error
}

// Begin starts a change to a table, and sends no request. The caller must Close it.
func Begin(o Options, base *warehouse.Table, partitionBy []topic.PartitionField) *Change {
	c := &Change{options: o.withCache(), base: base, partitionBy: partitionBy, streams: map[int]*stream{}}
	c.spill.directory = o.Scratch
	c.background, c.cancel = context.WithCancel(context.Background())
	return c
}

// Write adds a batch, whose Rows the caller may then release. Streams may write concurrently, each from one goroutine at a time.
// Of the operations on one key, the one that is written last wins.
func (c *Change) Write(ctx context.Context, stream int, b rows.Batch) error {
	err := panics.Catch(func() error { return c.write(ctx, stream, b) })
	if err != nil {
		c.fail(err)
		return fmt.Errorf("write rows for the table %s: %w", c.base.Name, err)
	}
	return nil
}

func (c *Change) write(ctx context.Context, id int, b rows.Batch) error {
	if err := errors.Join(ctx.Err(), c.failure()); err != nil {
		return err
	}
	switch {
	case b.Rows.NumRows() == 0:
		return nil
	case b.Operations != nil && int64(len(b.Operations)) != b.Rows.NumRows():
		return fmt.Errorf("a batch has %d operations for %d rows", len(b.Operations), b.Rows.NumRows())
	}

	highestFieldID := b.Schema.HighestFieldID()
	c.mu.Lock()
	c.highestFieldID = max(c.highestFieldID, highestFieldID)
	s := c.streams[id]
	if s == nil {
		s = newStream(c)
		c.streams[id] = s
	}
	c.mu.Unlock()
	return s.write(ctx, b)
}

// fail keeps the first error. Rows may have been lost by then, so the change must never be committed.
func (c *Change) fail(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil {
		c.err = err
	}
}

func (c *Change) failure() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err
}

func (c *Change) addFile(file newFile) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.files = append(c.files, file)
	c.fileBytes += file.metrics.Size
}

// Full reports whether the change holds as many keys, files or bytes as one commit should. Its memory and scratch space
// are bounded only if the caller then stops writing.
func (c *Change) Full() bool {
	spilled := c.spill.usage()
	memory := spilled.memory + c.keys.memory()
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.fileBytes+spilled.bytes >= maxChangeBytes ||
		memory >= maxChangeMemory ||
		len(c.files) >= maxStreamedFiles ||
		spilled.partitions >= maxSpilledPartitions
}

// Close stops the uploads, and frees the scratch files and the memory. What was uploaded and not committed becomes an orphan.
func (c *Change) Close() {
	c.fail(errEnded)
	c.cancel()
	c.uploads.Wait()
	for _, s := range c.streams {
		s.close()
	}
	c.streams = nil
	c.files = nil
	c.spill.close()
	c.keys.sets = nil
}
