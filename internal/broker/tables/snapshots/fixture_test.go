package snapshots

import (
	"bytes"
	"context"
	"encoding/json"
	"log/slog"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/iceberg-go"
	icebergio "github.com/apache/iceberg-go/io"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker/tables/rows"
	"github.com/yarder-project/yarder/internal/broker/tables/warehouse"
	"github.com/yarder-project/yarder/internal/broker/tables/warehouse/warehousetest"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/storage/store/storetest"
)

var (
	types     = iceberg.PrimitiveTypes
	testTopic = topic.ID{1}
)

// A row has a value for each column, as JSON would.
type row = map[string]any

func column(id int, name string, t iceberg.Type) iceberg.NestedField {
	return iceberg.NestedField{ID: id, Name: name, Type: t}
}

func plainSchema() *iceberg.Schema {
	return iceberg.NewSchema(0, column(1, "id", types.Int64), column(2, "text", types.String))
}

func by(transform, column string, argument int) topic.PartitionField {
	return topic.PartitionField{Column: column, Transform: transform, Argument: argument}
}

// A site is a warehouse in memory.
type site struct {
	ctx     context.Context
	bucket  *storetest.Memory
	options Options
	tables  atomic.Int64
}

func newSite(t testing.TB) *site {
	bucket := storetest.NewMemory()
	files := warehousetest.FilesIn(t, bucket, warehouse.Place{Root: "s3://bucket"})
	w := &warehouse.Warehouse{Catalog: warehouse.NewBuiltIn(warehousetest.NewSQLite(t), files), Files: files}
	options := Options{Warehouse: w, Scratch: t.TempDir(), Log: slog.New(slog.DiscardHandler), Cache: NewCache()}
	return &site{ctx: t.Context(), bucket: bucket, options: options}
}

// A fixture is a table, and its latest state.
type fixture struct {
	*site
	t           require.TestingT
	table       *warehouse.Table
	partitionBy []topic.PartitionField
	// offset rises by one with each commit.
	offset int64
}

func (s *site) create(t require.TestingT, schema *iceberg.Schema) *fixture {
	name := warehouse.Name{Namespace: "test", Table: "t" + strconv.FormatInt(s.tables.Add(1), 10)}
	created, err := s.options.Warehouse.Catalog.Create(s.ctx, name, schema, nil)
	require.NoError(t, err)
	require.True(t, schema.Equals(created.Metadata.CurrentSchema()), "the catalog renumbered the fields")
	return &fixture{site: s, t: t, table: created}
}

func newFixture(t testing.TB) *fixture { return newSite(t).create(t, plainSchema()) }

func (f *fixture) schema() *iceberg.Schema { return f.table.Metadata.CurrentSchema() }

func (f *fixture) batchOf(schema *iceberg.Schema, values ...row) rows.Batch {
	layout, err := layoutOf(schema)
	require.NoError(f.t, err)
	text, err := json.Marshal(append([]row{}, values...))
	require.NoError(f.t, err)
	batch, _, err := array.RecordFromJSON(memory.DefaultAllocator, layout, bytes.NewReader(text))
	require.NoError(f.t, err)
	return rows.Batch{Schema: schema, Rows: batch}
}

func (f *fixture) inserts(values ...row) rows.Batch { return f.batchOf(f.schema(), values...) }

// keyed returns a batch of one operation, whose id column is the first.
func (f *fixture) keyed(operation rows.Operation, values ...row) rows.Batch {
	batch := f.inserts(values...)
	batch.IDFields = []int{1}
	for range values {
		batch.Operations = append(batch.Operations, operation)
	}
	return batch
}

// numbered returns rows with the ids from first up to end.
func numbered(first, end int, text string) (values []row) {
	for id := first; id < end; id++ {
		values = append(values, row{"id": id, "text": text})
	}
	return values
}

func (f *fixture) begin() *Change { return Begin(f.options, f.table, f.partitionBy) }

func (f *fixture) tryCommit(schema *iceberg.Schema, batches ...rows.Batch) error {
	change := f.begin()
	defer change.Close()
	for _, batch := range batches {
		if err := change.Write(f.ctx, 0, batch); err != nil {
			return err
		}
	}
	return f.finish(change, schema)
}

func (f *fixture) finish(change *Change, schema *iceberg.Schema) error {
	next, err := change.Commit(f.ctx, schema, Offsets{testTopic: {f.offset + 1}}, nil)
	if err == nil {
		f.table = next
		f.offset++
	}
	return err
}

func (f *fixture) commit(batches ...rows.Batch) { require.NoError(f.t, f.tryCommit(nil, batches...)) }

// merge takes steps until nothing is due, and returns their number.
func (f *fixture) merge() (steps int) {
	for ; ; steps++ {
		require.Less(f.t, steps, 20, "merging does not come to an end")
		next, err := Merge(f.ctx, f.options, f.table)
		require.NoError(f.t, err)
		if next == f.table {
			return steps
		}
		require.Equal(f.t, table.OpReplace, next.Metadata.CurrentSnapshot().Summary.Operation)
		f.table = next
	}
}

func (f *fixture) expire(keep int) {
	next, err := Expire(f.ctx, f.options, f.table, time.Now().Add(time.Hour), keep)
	require.NoError(f.t, err)
	f.table = next
}

func (f *fixture) deleteOrphans() []string {
	orphans, err := Orphans(f.ctx, f.options, f.table)
	require.NoError(f.t, err)
	require.NoError(f.t, f.options.Warehouse.Files.Delete(f.ctx, orphans))
	return orphans
}

// update commits as another engine would.
func (f *fixture) update(updates ...table.Update) {
	next, err := f.options.Warehouse.Catalog.Commit(f.ctx, f.table, nil, updates)
	require.NoError(f.t, err)
	f.table = next
}

func (f *fixture) currentID() int64 { return f.table.Metadata.CurrentSnapshot().SnapshotID }

func (f *fixture) setRef(name string, kind table.RefType, id int64) {
	f.update(table.NewSetSnapshotRefUpdate(name, id, kind, 0, 0, 0))
}

// commitForeign adds a snapshot with no offsets, as another engine would. The edit may be nil.
func (f *fixture) commitForeign(edit func(*draft)) int64 {
	d, err := newDraft(f.ctx, f.options, f.table, f.schema())
	require.NoError(f.t, err)
	if edit != nil {
		edit(d)
	}
	snapshot, err := d.finish(f.ctx, table.OpOverwrite, nil)
	require.NoError(f.t, err)
	delete(snapshot.Summary.Properties, offsetsKey)
	f.update(table.NewAddSnapshotUpdate(snapshot), table.NewSetSnapshotRefUpdate(table.MainBranch, d.id, table.BranchRef, 0, 0, 0))
	return d.id
}

func (f *fixture) manifests() []iceberg.ManifestFile {
	manifests, err := f.options.readManifestList(f.ctx, f.table.Metadata.CurrentSnapshot())
	require.NoError(f.t, err)
	return manifests
}

func (f *fixture) files(content iceberg.ManifestContent) []*liveFile {
	files, err := f.options.listFiles(f.ctx, f.table, manifestsOf(content, f.manifests()))
	require.NoError(f.t, err)
	return files
}

func (f *fixture) dataFiles() []*liveFile   { return f.files(iceberg.ManifestContentData) }
func (f *fixture) deleteFiles() []*liveFile { return f.files(iceberg.ManifestContentDeletes) }

func (f *fixture) key(location string) string {
	key, err := f.options.Warehouse.Files.Key(location)
	require.NoError(f.t, err)
	return key
}

// requests returns the keys that do asks for with an operation, if they end with suffix.
func (f *fixture) requests(operation, suffix string, do func()) (keys []string) {
	before := len(f.bucket.Calls(operation))
	do()
	for _, call := range f.bucket.Calls(operation)[before:] {
		if strings.HasSuffix(call.Key, suffix) {
			keys = append(keys, call.Key)
		}
	}
	return keys
}

func (f *fixture) scan(options ...table.ScanOption) *table.Scan {
	open := func(ctx context.Context) (icebergio.IO, error) { return f.options.Warehouse.Files.IO(ctx), nil }
	return table.New(table.Identifier{"test"}, f.table.Metadata, f.table.MetadataLocation, open, nil).Scan(options...)
}

// read returns the rows that iceberg-go's scanner finds, as JSON.
func (f *fixture) read(options ...table.ScanOption) (found []string) {
	_, batches, err := f.scan(options...).ToArrowRecords(f.ctx)
	require.NoError(f.t, err)
	for batch, err := range batches {
		require.NoError(f.t, err)
		var text bytes.Buffer
		require.NoError(f.t, array.RecordToJSON(batch, &text))
		found = append(found, canonical(f.t, text.String())...)
	}
	return found
}

// plan returns the locations of the data files that an engine would read for a filter, and their number of rows.
func (f *fixture) plan(filter iceberg.BooleanExpression) (locations []string, rows int64) {
	tasks, err := f.scan(table.WithRowFilter(filter)).PlanFiles(f.ctx)
	require.NoError(f.t, err)
	for _, task := range tasks {
		locations = append(locations, task.File.FilePath())
		rows += task.File.Count()
	}
	return locations, rows
}

// asJSON returns rows as read would.
func (f *fixture) asJSON(values ...row) []string {
	var text bytes.Buffer
	require.NoError(f.t, array.RecordToJSON(f.inserts(values...).Rows, &text))
	return canonical(f.t, text.String())
}

func canonical(t require.TestingT, lines string) (values []string) {
	for line := range strings.Lines(lines) {
		var value any
		decoder := json.NewDecoder(strings.NewReader(line))
		decoder.UseNumber()
		require.NoError(t, decoder.Decode(&value))
		text, err := json.Marshal(value)
		require.NoError(t, err)
		values = append(values, string(text))
	}
	return values
}

// requireRows checks the table's rows and its offsets.
func (f *fixture) requireRows(want ...row) {
	require.ElementsMatch(f.t, f.asJSON(want...), f.read())
	f.requireOffset(f.offset)
}

func (f *fixture) requireOffset(want int64) {
	offsets, err := Covered(f.table)
	require.NoError(f.t, err)
	if want == 0 {
		require.Empty(f.t, offsets)
		return
	}
	require.Equal(f.t, Offsets{testTopic: {want}}, offsets)
}

// waitAt returns a function for Commit's before, which calls arrive and then waits for start to be closed.
func waitAt(arrive func(), start <-chan struct{}) func(context.Context) error {
	return func(context.Context) error {
		arrive()
		<-start
		return nil
	}
}
