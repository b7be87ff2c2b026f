package snapshots

import (
	"slices"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker/tables/rows"
)

func TestAnUpsertReadsOnlyTheFilesThatMayHoldItsKeys(t *testing.T) {
	f := newFixture(t)
	for first := 0; first < 50; first += 10 {
		f.commit(f.inserts(numbered(first, first+10, "old")...))
	}
	read := f.requests("Get", ".parquet", func() { f.commit(f.keyed(rows.Upsert, row{"id": 0}, row{"id": 49}, row{"id": 50})) })
	require.Len(t, read, 2)
	f.requireRows(append(numbered(1, 49, "old"), row{"id": 0}, row{"id": 49}, row{"id": 50})...)
}

func TestADataFileKeepsOneDeleteFile(t *testing.T) {
	f := newFixture(t)
	f.commit(f.inserts(numbered(0, 100, "a")...))
	for id := range 3 {
		f.commit(f.keyed(rows.Delete, row{"id": id}))
	}
	require.Len(t, f.deleteFiles(), 1)
	require.EqualValues(t, 3, f.deleteFiles()[0].rows)

	written := f.requests("Put", ".parquet", func() { f.commit(f.keyed(rows.Delete, row{"id": 1})) })
	require.Empty(t, written, "the row had been deleted already")
	f.requireRows(numbered(3, 100, "a")...)
}

func TestRowsAreDeletedFromLaterRowGroups(t *testing.T) {
	const batchRows = 10_000
	f := newFixture(t)
	var batches []rows.Batch
	for i := range 3 {
		// Two batches fill a row group.
		batches = append(batches, f.wide(batchRows, func(row int) int64 { return int64(i*batchRows + row) }, sameText(1700)))
	}
	f.commit(batches...)
	f.commit(f.keyed(rows.Delete, row{"id": 20_000}, row{"id": 29_999}))

	deleted, err := f.options.readDeletes(f.ctx, f.dataFiles()[0], f.deleteFiles())
	require.NoError(t, err)
	require.Equal(t, []int64{20_000, 29_999}, slices.Collect(deleted.all()))
}

func TestAKeyOfEveryTypeIsFoundAfterAPromotion(t *testing.T) {
	s := newSite(t)
	for _, field := range everyType(false).Fields()[1:15] {
		f := s.create(t, everyType(false))
		f.commit(f.inserts(everyValue(1), row{"id": 2}))
		batch := f.batchOf(everyType(true), everyValue(3))
		batch.IDFields = []int{field.ID}
		batch.Operations = []rows.Operation{rows.Upsert}
		require.NoError(t, f.tryCommit(everyType(true), batch))
		require.ElementsMatch(t, f.asJSON(row{"id": 2}, everyValue(3)), f.read(), field.Name)
	}
}

func TestTheIDColumnsMayChangeDuringAChange(t *testing.T) {
	f := newFixture(t)
	f.commit(f.inserts(row{"id": 1, "text": "a"}, row{"id": 2, "text": "b"}, row{"id": 3, "text": "c"}))

	// The files so far lack the new id column, so they have none of its values.
	place := &iceberg.StructType{FieldList: []iceberg.NestedField{column(4, "floor", types.Int32), column(5, "room", types.Int32)}}
	wider := iceberg.NewSchema(0, append(plainSchema().Fields(), column(3, "place", place))...)
	inRoom := func(id int) rows.Batch {
		batch := f.batchOf(wider, row{"id": id, "place": row{"room": 7}})
		batch.IDFields = []int{5}
		batch.Operations = []rows.Operation{rows.Upsert}
		return batch
	}
	byText := f.keyed(rows.Delete, row{"text": "b"}, row{"text": "d"})
	byText.IDFields = []int{2}
	require.NoError(t, f.tryCommit(wider, f.keyed(rows.Upsert, row{"id": 1, "text": "d"}), byText, inRoom(4)))
	f.commit(inRoom(5))
	f.requireRows(row{"id": 3, "text": "c"}, row{"id": 5, "place": row{"room": 7}})
}
