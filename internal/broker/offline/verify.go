package offline

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/wal"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/storage/archive"
	"github.com/yarder-project/yarder/internal/storage/store"
)

const verifyBufferSize = 256 << 10

// SegmentOffsets returns the offsets of a partition that must be in the segments that were listed, if the snapshot proves any.
func (c *Contents) SegmentOffsets(p *archive.Partition) (from, to int64, ok bool) {
	tail := c.tails[p]
	if tail == nil || !c.WAL.stateOutlivedListing {
		return 0, 0, false
	}
	return tail.state.LogStartOffset, tail.state.PackedEnd, true
}

// VerifyWAL checks the WAL files that may hold the only copy of some records, so many at once, and counts WAL.Records.
// Files that are known to have been rolled are left alone. Its problems include the packs that are missing, or have a damaged index.
func (c *Contents) VerifyWAL(ctx context.Context, atOnce int) ([]archive.Problem, error) {
	if c.WAL == nil {
		return c.Problems, nil
	}
	v := &verifier{wal: c.WAL, names: map[topic.Partition]string{}, problems: slices.Concat(c.Problems, c.missingPacks())}
	v.problems = append(v.problems, c.WAL.journalProblems...)

	byFile := map[string][]catalog.Extent{}
	for _, tail := range c.WAL.Partitions {
		v.names[tail.state.ID] = fmt.Sprint(tail.Topic, "-", tail.Partition)
		for _, e := range tail.extents {
			if e.Kind == catalog.WAL {
				byFile[e.Key] = append(byFile[e.Key], e)
			}
		}
	}
	err := archive.Each(ctx, c.archive, "verifying WAL files", atOnce, slices.Collect(maps.Values(byFile)), v.checkExtents)
	if err != nil {
		return v.problems, err
	}
	err = archive.Each(ctx, c.archive, "verifying unaccounted WAL files", atOnce, c.WAL.unaccounted, v.checkFrames)
	return v.problems, err
}

// missingPacks returns a problem for each pack that the snapshot uses and the listing lacks.
func (c *Contents) missingPacks() (problems []archive.Problem) {
	if c.packs == nil || !c.WAL.stateOutlivedListing {
		return nil
	}
	for _, o := range c.WAL.objects {
		key := c.archive.Prefix + o.Key
		if o.Kind == catalog.Pack && o.State == catalog.Stored && !c.packs[key] {
			problems = append(
				problems,
				archive.Problem{Kind: archive.Missing, Object: key, Cause: "the catalog's snapshot needs this pack"},
			)
		}
	}
	return problems
}

type verifier struct {
	wal   *WAL
	names map[topic.Partition]string

	mu       sync.Mutex // guards problems and wal.Records
	problems []archive.Problem
}

func (v *verifier) report(problem archive.Problem) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.problems = append(v.problems, problem)
}

// lostOffsets holds, for each partition, one extent from the first offset that a file has lost to the last.
type lostOffsets map[topic.Partition]catalog.Extent

func (l lostOffsets) add(e catalog.Extent) {
	if earlier, ok := l[e.Partition]; ok {
		e.Base = earlier.Base
	}
	l[e.Partition] = e
}

// checkExtents checks some extents of one file, and reports one problem for each partition that has lost any.
func (v *verifier) checkExtents(ctx context.Context, extents []catalog.Extent) error {
	slices.SortFunc(extents, func(a, b catalog.Extent) int { return cmp.Compare(a.Position, b.Position) })
	key := extents[0].Key
	lost := lostOffsets{}
	_, listed := v.wal.files[key]
	if !listed && !v.wal.stateOutlivedListing {
		return nil // The broker may have rolled the file and deleted it since the journal was listed.
	}
	if !listed {
		for _, e := range extents {
			lost.add(e)
		}
		v.reportLost(key, lost, archive.Missing, "the catalog's snapshot needs this file")
		return nil
	}

	var records int64
	var cause string
	err := v.wal.reader.Scan(ctx, extents, func(i int, data []byte, fault error) error {
		if store.ClassOf(fault) == store.NotFound {
			return nil // The broker has rolled the file and deleted it since the listing.
		}
		if fault != nil {
			cause = fault.Error()
			lost.add(extents[i])
			return nil //nolint:nilerr // The damage is a finding, and the scan goes on.
		}
		batches, err := splitBatches(data)
		for _, b := range batches {
			records += b.Count()
		}
		return err
	})
	if err != nil {
		return err
	}
	v.reportLost(key, lost, archive.Damaged, cause)

	v.mu.Lock()
	defer v.mu.Unlock()
	v.wal.Records += records
	return nil
}

func (v *verifier) reportLost(key string, lost lostOffsets, kind, cause string) {
	for id, e := range lost {
		v.report(archive.Problem{
			Kind:      kind,
			Partition: v.names[id],
			Object:    v.wal.archive.Prefix + key,
			Cause:     fmt.Sprintf("offsets %d to %d of %s: %s", e.Base, e.End-1, v.names[id], cause),
		})
	}
}

// checkFrames checks the checksums of a whole file, which needs no catalog.
func (v *verifier) checkFrames(ctx context.Context, file store.Info) error {
	err := v.wal.archive.Download(ctx, file.Key, func(object *store.Object) error {
		source := &store.TrackedReader{Reader: object}
		return source.Classify(wal.Verify(bufio.NewReaderSize(source, verifyBufferSize), object.Length))
	})
	switch store.ClassOf(err) {
	case store.NotFound:
		return nil // The broker has rolled the file and deleted it since the listing.
	case store.Corrupt:
		v.report(archive.Problem{Kind: archive.Damaged, Object: file.Key, Cause: err.Error()})
		return nil
	}
	return err
}
