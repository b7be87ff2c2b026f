package verify

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/yarder-project/yarder/internal/storage/archive"
	"github.com/yarder-project/yarder/internal/storage/pack"
	"github.com/yarder-project/yarder/internal/storage/store"
)

const packBufferSize = 256 << 10

// groupByPack returns the runs of each pack, in order of position.
func groupByPack(runs []*archive.Segment) [][]*archive.Segment {
	slices.SortFunc(runs, func(a, b *archive.Segment) int { return cmp.Compare(a.Run.Position, b.Run.Position) })
	byPack := map[*archive.Pack][]*archive.Segment{}
	for _, s := range runs {
		byPack[s.Pack] = append(byPack[s.Pack], s)
	}
	return slices.Collect(maps.Values(byPack))
}

// checkPack reads some runs of one pack in one download, and reports a problem for each that is damaged.
func (v *verifier) checkPack(ctx context.Context, runs []*archive.Segment) error {
	key := runs[0].Pack.String()
	from := runs[0].Run.Position
	last := runs[len(runs)-1].Run
	size := last.Position + pack.StoredSize(last.Size) - from

	var found Result
	err := v.archive.DownloadRange(ctx, key, from, size, func(object *store.Object) (err error) {
		found, err = checkRuns(bufio.NewReaderSize(object, packBufferSize), runs)
		return err
	})
	if store.ClassOf(err) == store.NotFound {
		return nil // The broker has merged the pack, and deleted it since the listing.
	}
	if err != nil {
		return err
	}
	v.report(found.Problems...)

	v.mu.Lock()
	defer v.mu.Unlock()
	v.result.Packs++
	v.result.Segments += len(runs)
	v.result.Records += found.Records
	v.result.Bytes += found.Bytes
	return nil
}

// checkRuns checks runs whose first one body begins with. It fails only if body does.
func checkRuns(body io.Reader, runs []*archive.Segment) (found Result, err error) {
	position := runs[0].Run.Position
	for _, s := range runs {
		// This passes over the runs of other topics, and the rest of one that was damaged.
		if _, err := io.CopyN(io.Discard, body, s.Run.Position-position); err != nil {
			return Result{}, err
		}
		stored := &io.LimitedReader{R: body, N: s.StoredBytes()}
		records, err := s.Run.Check(stored)
		position = s.Run.Position + s.StoredBytes() - stored.N
		if store.ClassOf(err) == store.Corrupt {
			err = fmt.Errorf("offsets %d to %d of %s: %w", s.Run.Base, s.Run.End-1, s.PartitionName(), err)
			found.Problems = append(found.Problems, s.Problem(s.Pack.String(), err))
		} else if err != nil {
			return Result{}, err
		}
		found.Records += records
		found.Bytes += s.StoredBytes()
	}
	return found, nil
}
