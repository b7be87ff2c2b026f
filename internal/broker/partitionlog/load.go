package partitionlog

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/storage/download"
	"github.com/yarder-project/yarder/internal/storage/pack"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// loadPatience is how long after its downloads began a read that has some records waits for more.
// What arrives later is in the cache for the consumer's next fetch.
const loadPatience = 400 * time.Millisecond

// errNotArrived ends a load that has run out of patience.
var errNotArrived = errors.New("the rest of the records have not arrived yet")

// A source is an extent that a Read is to load, and where its bytes come from.
type source struct {
	*catalog.Extent
	// inMemory is its batches, if no file has to be read for them.
	inMemory [][]byte
	// piece is its download: all of it, or only the table if it is a large run. A file on the disk and a segment have none.
	piece download.Piece
}

// StartLoads begins the downloads of reads that have been planned, so that those which lie together share a GET.
// The caller must Load each read, and then call FinishLoads.
func (l *Logs) StartLoads(reads []*Read) {
	for _, r := range reads {
		r.isInGroup = true
	}
	l.startDownloads(reads)
}

func (l *Logs) startDownloads(reads []*Read) {
	var downloaded []*source
	var ahead []download.Range
	patientUntil := time.Now().Add(loadPatience)
	for _, r := range reads {
		r.patientUntil = patientUntil
		r.sources = make([]source, len(r.extents))
		for i := range r.extents {
			s := &r.sources[i]
			s.Extent = &r.extents[i]
			s.inMemory = l.extentInMemory(s.Extent)
			if s.inMemory == nil && isDownloaded(s.Extent) {
				downloaded = append(downloaded, s)
			}
		}
		ahead = l.appendAhead(ahead, r)
	}

	// Every read's first records are asked for before any read's later ones, as far as the objects' ids tell.
	slices.SortStableFunc(downloaded, func(a, b *source) int { return cmp.Compare(a.Object, b.Object) })
	ranges := make([]download.Range, len(downloaded))
	for i, s := range downloaded {
		ranges[i] = firstRange(s.Extent)
	}
	if len(ranges) > 0 {
		for i, piece := range l.Downloads.Start(ranges...) {
			downloaded[i].piece = piece
		}
	}
	if len(ahead) > 0 {
		l.Downloads.ReadAhead(ahead...)
	}
}

// appendAhead appends the ranges to read ahead for a read.
func (l *Logs) appendAhead(ranges []download.Range, r *Read) []download.Range {
	for i := range r.ahead {
		e := &r.ahead[i]
		switch {
		case !isDownloaded(e), l.extentInMemory(e) != nil:
		case e.Kind == catalog.Pack && e.Size <= r.aheadBytes:
			ranges = append(ranges, pack.RunRange(e.Key, e.Position, e.Size))
		default:
			ranges = append(ranges, firstRange(e))
		}
	}
	return ranges
}

func isDownloaded(e *catalog.Extent) bool {
	return e.Kind == catalog.Pack || (e.Kind == catalog.WAL && !e.State.AwaitsUpload())
}

// firstRange returns what must be downloaded first to read an extent.
func firstRange(e *catalog.Extent) download.Range {
	if e.Kind == catalog.Pack {
		return pack.FirstRange(e.Key, e.Position, e.Size)
	}
	return download.Range{Key: e.Key, Position: e.Position, Size: e.Size}
}

// extentInMemory returns an extent's batches if no file has to be read for them:
// a control batch comes from the catalog with its extent, and those of a WAL file may be in the tail cache.
func (l *Logs) extentInMemory(e *catalog.Extent) [][]byte {
	if e.ControlBatch != nil {
		l.History(e.Partition).Stamp(e.ControlBatch)
		return [][]byte{e.ControlBatch}
	}
	if e.Kind != catalog.WAL {
		return nil
	}
	batches, _, next := l.readTail(e.Partition, e.Base, e.End, e.Size)
	if next != e.End {
		return nil
	}
	return batches
}

// Load reads what Plan found. If only the first batches can be read, it
// returns those with no error, and the Read that follows them meets the error.
func (l *Logs) Load(ctx context.Context, r *Read) (err error) {
	if r.Cold {
		err = l.loadCold(ctx, r)
	}
	if err == nil && !r.isInGroup {
		err = l.FinishLoads(ctx, []*Read{r})[0]
	}
	if err != nil {
		r.Data = nil
		r.Size = 0
	}
	return err
}

// loadCold loads a read that the tail cache could not serve.
func (l *Logs) loadCold(ctx context.Context, r *Read) error {
	err := l.loadExtents(ctx, r)
	if r.Size == 0 && store.ClassOf(err) == store.NotFound {
		// The janitor may have moved the records since they were planned, and deleted their object.
		missing := r.extents[0].Object
		planErr := l.Plan(ctx, r)
		if planErr != nil || !r.Cold {
			return planErr
		}
		if r.extents[0].Object == missing {
			r.Size = 0
			return err
		}
		err = l.loadExtents(ctx, r)
	}
	if r.Size == 0 {
		return err
	}
	if err != nil {
		r.More = true
	}
	l.noteReadEnd(r)
	return nil
}

func (l *Logs) loadExtents(ctx context.Context, r *Read) error {
	if r.extents[0].Kind.IsSegment() {
		return l.loadSegment(ctx, r)
	}
	if r.sources == nil {
		l.startDownloads([]*Read{r})
	}
	sources := r.sources
	// The pieces would keep their downloads in memory for as long as the read is.
	r.sources = nil
	r.Size = 0
	for len(sources) > 0 && !r.isFull {
		var err error
		loaded := 1
		switch s := sources[0]; {
		case s.inMemory != nil:
			for _, batches := range s.inMemory {
				r.addBatches(batches, s.End)
			}
		case s.Kind == catalog.Pack:
			err = l.loadRun(ctx, r, s)
		case s.State.AwaitsUpload():
			loaded, err = l.loadBeforeUpload(ctx, r, sources)
		default:
			err = l.loadFromWAL(ctx, r, s)
		}
		if err != nil {
			return err
		}
		sources = sources[loaded:]
	}
	return nil
}

// addBatches adds the batches in data to r.Data, except those before r.next and those from end on.
// Once one does not fit, r is full, and takes no more.
func (r *Read) addBatches(data []byte, end int64) {
	var from, to int64
	for to < int64(len(data)) && !r.isFull {
		b := batch.Batch(data[to:])
		if b.BaseOffset() >= end {
			// After a restore, a run may go on past its extent with records that were given up.
			break
		}
		switch {
		case b.EndOffset() <= r.next:
			from += b.Size()
			to += b.Size()
		case r.fits(b):
			to += b.Size()
			r.Size += b.Size()
			r.next = b.EndOffset()
		default:
			r.isFull = true
		}
	}
	if to > from {
		r.Data = append(r.Data, data[from:to])
	}
}

// await returns the bytes of a piece that r needs next. If r has records already, it waits only for a while.
func (r *Read) await(ctx context.Context, piece download.Piece) ([]byte, error) {
	if r.Size > 0 && !piece.IsDone() {
		patience := time.NewTimer(time.Until(r.patientUntil))
		defer patience.Stop()
		select {
		case <-piece.Done():
		case <-ctx.Done():
		case <-patience.C:
			return nil, errNotArrived
		}
	}
	return piece.Wait(ctx)
}

// awaitVerified returns what verify makes of a piece's bytes. If they are damaged, they may have been so only on their way,
// and so are downloaded once more. Damaged bytes never stay in the cache.
func awaitVerified[T any](
	ctx context.Context, l *Logs, r *Read, piece download.Piece, verify func(download.Piece, []byte) (T, error),
) (result T, err error) {
	const attempts = 2
	for attempt := 1; ; attempt++ {
		var data []byte
		data, err = r.await(ctx, piece)
		if err == nil {
			result, err = verify(piece, data)
		}
		if store.ClassOf(err) != store.Corrupt {
			return result, err
		}
		l.Downloads.Forget(piece)
		if attempt == attempts {
			return result, err
		}
		piece = l.Downloads.Start(piece.Range)[0]
	}
}

// FinishLoads gives the reads that have been loaded their aborted transactions, in one call of the catalog.
// It returns an error or nil for each read. One whose records compaction has changed meanwhile is left for the next fetch.
func (l *Logs) FinishLoads(ctx context.Context, reads []*Read) []error {
	errs := make([]error, len(reads))
	var needy []int
	var queries []catalog.AbortQuery
	for i, r := range reads {
		r.isInGroup = false
		if r.Size > 0 && r.needsAborts() {
			needy = append(needy, i)
			queries = append(queries, catalog.AbortQuery{Partition: r.Partition, Offset: r.Offset, End: r.next})
		}
	}
	if len(queries) == 0 {
		return errs
	}

	// The aborted transactions below a last stable offset are final, so it is safe to ask for
	// them after the batches. If retention has deleted them meanwhile, the catalog refuses.
	answers, err := l.Catalog.AbortsOfMany(ctx, queries)
	for place, i := range needy {
		r := reads[i]
		switch {
		case err != nil:
			errs[i] = err
		case answers[place].Err != nil:
			errs[i] = answers[place].Err
		case r.wasCompactedSince(answers[place].CompactedEnd):
			l.noteCompaction(r.Partition, answers[place].CompactedEnd)
			r.Skip()
		default:
			r.Aborts = answers[place].Aborts
		}
	}
	return errs
}

// wasCompactedSince reports whether r may hold aborted records that the catalog has forgotten, now
// that compaction has come to compactedEnd. See the catalog's compaction.go.
func (r *Read) wasCompactedSince(compactedEnd int64) bool {
	firstUncompacted := max(r.Offset, r.compactedEnd)
	return firstUncompacted < min(r.next, compactedEnd)
}
