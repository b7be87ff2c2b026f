package snapshots

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker/tables/rows"
	"github.com/yarder-project/yarder/internal/broker/tables/warehouse"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/store/storetest"
)

// wide returns a batch of the plain schema without going through JSON.
func (f *fixture) wide(count int, id func(row int) int64, text func(row int) string) rows.Batch {
	layout, err := layoutOf(f.schema())
	require.NoError(f.t, err)
	builder := array.NewRecordBuilder(memory.DefaultAllocator, layout)
	for i := range count {
		builder.Field(0).(*array.Int64Builder).Append(id(i))
		builder.Field(1).(*array.StringBuilder).Append(text(i))
	}
	return rows.Batch{Schema: f.schema(), Rows: builder.NewRecordBatch()}
}

func sameText(size int) func(int) string {
	text := strings.Repeat("x", size)
	return func(int) string { return text }
}

func TestOffsetsWithNoRowsAndRowsWithNoOffsetsAreCommitted(t *testing.T) {
	f := newFixture(t)
	f.partitionBy = []topic.PartitionField{by("identity", "not_there_yet", 0)}
	f.commit()
	f.requireRows()

	f.partitionBy = nil
	change := f.begin()
	defer change.Close()
	require.NoError(t, change.Write(f.ctx, 0, f.inserts(numbered(0, 3, "a")...)))
	var err error
	f.table, err = change.Commit(f.ctx, nil, nil, nil)
	require.NoError(t, err)
	f.requireRows(numbered(0, 3, "a")...)

	_, err = change.Commit(f.ctx, nil, nil, nil)
	require.ErrorIs(t, err, errEnded)
}

func TestAnAppendSendsTheSameRequestsHoweverLongTheHistory(t *testing.T) {
	f := newFixture(t)
	for i := range 20 {
		var puts []string
		gets := f.requests("Get", "", func() {
			puts = f.requests("Put", "", func() { f.commit(f.inserts(numbered(i, i+1, "a")...)) })
		})
		require.Empty(t, gets)
		require.Len(t, puts, 4, "a data file, a manifest, a manifest list and the metadata")
	}
}

func TestAnEngineSkipsFilesByTheirBounds(t *testing.T) {
	f := newFixture(t)
	f.commit(f.inserts(numbered(0, 10, strings.Repeat("a", 100))...))
	f.commit(f.inserts(numbered(10, 30, strings.Repeat("b", 100))...))
	f.commit(f.inserts(row{"id": 30}))
	for want, filter := range map[int64]iceberg.BooleanExpression{
		10: iceberg.EqualTo(iceberg.Reference("text"), strings.Repeat("a", 100)),
		20: iceberg.EqualTo(iceberg.Reference("id"), int64(29)),
		1:  iceberg.IsNull(iceberg.Reference("text")),
	} {
		_, rows := f.plan(filter)
		require.Equal(t, want, rows, "%s", filter)
	}
}

func TestACommitFailsIfTheSchemaWasChangedMeanwhile(t *testing.T) {
	f := newFixture(t)
	with := func(name string) *iceberg.Schema {
		return iceberg.NewSchema(0, append(plainSchema().Fields(), column(3, name, types.Bool))...)
	}
	base := f.table
	f.update(table.NewAddSchemaUpdate(with("theirs")), table.NewSetCurrentSchemaUpdate(lastAdded))
	f.table = base
	require.ErrorIs(t, f.tryCommit(with("ours"), f.batchOf(with("ours"), row{"ours": true})), warehouse.ErrConflict)
	require.ErrorContains(t, f.tryCommit(nil, f.batchOf(with("ours"), row{"ours": true})), "field id 3")
}

func TestASchemaThatCannotReadTheTablesFilesIsRefused(t *testing.T) {
	f := newFixture(t)
	require.ErrorContains(t, f.tryCommit(iceberg.NewSchema(0, column(1, "id", types.Int64))), "the column text")
	narrower := iceberg.NewSchema(0, column(1, "id", types.Int32), column(2, "text", types.String))
	require.ErrorContains(t, f.tryCommit(narrower), "the column id")
}

func TestATableOfAnotherFormatVersionIsRefused(t *testing.T) {
	f := newFixture(t)
	f.update(table.NewUpgradeFormatVersionUpdate(3))
	require.ErrorContains(t, f.tryCommit(nil), "format version 3")
}

func TestNothingIsCommittedIfBeforeFails(t *testing.T) {
	f := newFixture(t)
	change := f.begin()
	defer change.Close()
	require.NoError(t, change.Write(f.ctx, 0, f.inserts(numbered(0, 3, "a")...)))
	refusal := errors.New("no longer the owner")
	_, err := change.Commit(f.ctx, nil, nil, func(context.Context) error { return refusal })
	require.ErrorIs(t, err, refusal)

	f.table, err = f.options.Warehouse.Catalog.Load(f.ctx, f.table.Name)
	require.NoError(t, err)
	f.requireRows()
}

func TestAnyOneFailedRequestLeavesTheTableAsItWas(t *testing.T) {
	f := newFixture(t)
	f.partitionBy = []topic.PartitionField{by("bucket", "id", 2)}
	f.commit(f.inserts(numbered(0, 10, "old")...))
	f.commit(f.keyed(rows.Delete, numbered(0, 2, "")...))

	// attempt fails the first request, then the second, and so on, until do gets through.
	attempt := func(want []row, do func() error) {
		for doomed := int64(1); ; doomed++ {
			var requests atomic.Int64
			f.options.Cache = NewCache()
			f.bucket.SetFault(func(_ context.Context, _ storetest.Call, send func() error) error {
				if requests.Add(1) == doomed {
					return store.Errorf(store.Permanent, "refused")
				}
				return send()
			})
			err := do()
			f.bucket.SetFault(nil)
			if err == nil {
				require.Greater(t, doomed, int64(3))
				return
			}
			require.ErrorContains(t, err, "refused")
			f.table, err = f.options.Warehouse.Catalog.Load(f.ctx, f.table.Name)
			require.NoError(t, err)
			f.requireRows(want...)
		}
	}
	attempt(numbered(2, 10, "old"), func() error { return f.tryCommit(nil, f.keyed(rows.Upsert, numbered(2, 8, "new")...)) })
	want := slices.Concat(numbered(2, 8, "new"), numbered(8, 10, "old"))
	attempt(want, func() error {
		next, err := Merge(f.ctx, f.options, f.table)
		if err == nil {
			f.table = next
		}
		return err
	})
	f.requireRows(want...)
}

func TestAFailedUploadInTheBackgroundFailsTheCommit(t *testing.T) {
	f := newFixture(t)
	var failed atomic.Bool
	f.bucket.SetFault(func(_ context.Context, _ storetest.Call, send func() error) error {
		if !failed.Swap(true) {
			return store.Errorf(store.Permanent, "refused")
		}
		return send()
	})
	// The second schema ends the first file.
	wider := iceberg.NewSchema(0, append(plainSchema().Fields(), column(3, "more", types.Bool))...)
	require.ErrorContains(t, f.tryCommit(wider, f.inserts(row{"id": 1}), f.batchOf(wider, row{"id": 2})), "refused")
}

func TestCloseEndsAnUploadThatHangs(t *testing.T) {
	f := newFixture(t)
	ctx, cancel := context.WithCancel(f.ctx)
	f.bucket.SetFault(func(ctx context.Context, _ storetest.Call, _ func() error) error {
		cancel()
		<-ctx.Done()
		return ctx.Err()
	})
	change := f.begin()
	require.NoError(t, change.Write(ctx, 0, f.inserts(row{"id": 1})))
	_, err := change.Commit(ctx, nil, nil, nil)
	require.ErrorIs(t, err, context.Canceled)
	change.Close()

	left, err := os.ReadDir(f.options.Scratch)
	require.NoError(t, err)
	require.Empty(t, left)
}

func TestInterleavedPartitionsGetOneFileEach(t *testing.T) {
	const partitions, streams, batches, batchRows = 100, 2, 10, 1000
	f := newFixture(t)
	f.partitionBy = []topic.PartitionField{by("identity", "id", 0)}
	batch := f.wide(batchRows, func(row int) int64 { return int64(row % partitions) }, sameText(2000))
	change := f.begin()
	defer change.Close()
	var writers sync.WaitGroup
	for stream := range streams {
		writers.Go(func() {
			for range batches {
				assert.NoError(t, change.Write(f.ctx, stream, batch))
			}
		})
	}
	writers.Wait()
	for _, s := range change.streams {
		require.Less(t, s.bytes, int64(bufferBytes))
		require.Empty(t, s.open)
	}
	require.False(t, change.Full())
	require.NoError(t, f.finish(change, nil))

	require.Len(t, f.dataFiles(), partitions)
	for _, file := range f.dataFiles() {
		require.EqualValues(t, streams*batches*batchRows/partitions, file.rows)
	}
}

func TestABusyPartitionIsNotSpilled(t *testing.T) {
	const batchRows = 1000
	f := newFixture(t)
	f.partitionBy = []topic.PartitionField{by("identity", "id", 0)}
	change := f.begin()
	defer change.Close()
	// Each batch fills the buffer, and has one late row of partition 0.
	for _, busy := range []int64{1, 1, 2, 3} {
		batch := f.wide(batchRows, func(row int) int64 { return busy * int64(min(row, 1)) }, sameText(bufferBytes/batchRows))
		require.NoError(t, change.Write(f.ctx, 0, batch))
	}
	require.Equal(t, 1, change.spill.usage().partitions)
	require.NoError(t, f.finish(change, nil))

	counts := map[any][]int64{}
	for _, file := range f.dataFiles() {
		counts[file.values[0]] = append(counts[file.values[0]], file.rows)
	}
	require.Equal(t, map[any][]int64{int64(0): {4}, int64(1): {1998}, int64(2): {999}, int64(3): {999}}, counts)
}

func TestAChangeIsFullOnceItHasEnoughKeys(t *testing.T) {
	const batchRows = 1000
	f := newFixture(t)
	change := f.begin()
	defer change.Close()
	batches := 0
	for ; !change.Full(); batches++ {
		require.Less(t, batches, 20)
		batch := f.wide(batchRows, func(row int) int64 { return int64(batches*batchRows + row) }, sameText(8<<10))
		batch.IDFields = []int{1, 2}
		batch.Operations = slices.Repeat([]rows.Operation{rows.Delete}, batchRows)
		require.NoError(t, change.Write(f.ctx, 0, batch))
	}
	require.Equal(t, 9, batches)
}
