package snapshots

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker/tables/rows"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// everyType has a column of each type. Those that can be promoted are, if promoted is set.
func everyType(promoted bool) *iceberg.Schema {
	small, single, price := types.Int32, types.Float32, iceberg.DecimalTypeOf(9, 2)
	if promoted {
		small, single, price = types.Int64, types.Float64, iceberg.DecimalTypeOf(20, 2)
	}
	point := &iceberg.StructType{FieldList: []iceberg.NestedField{column(18, "x", small)}}
	return iceberg.NewSchema(0,
		column(1, "id", types.Int64),
		column(2, "flag", types.Bool),
		column(3, "small", small),
		column(4, "single", single),
		column(5, "double", types.Float64),
		column(6, "price", price),
		column(7, "huge", iceberg.DecimalTypeOf(38, 0)),
		column(8, "date", types.Date),
		column(9, "time", types.Time),
		column(10, "local", types.Timestamp),
		column(11, "instant", types.TimestampTz),
		column(12, "2nd-text", types.String),
		column(13, "bytes", types.Binary),
		column(14, "fixed", iceberg.FixedTypeOf(3)),
		column(15, "uuid", types.UUID),
		column(16, "points", &iceberg.ListType{ElementID: 17, Element: point}),
		column(19, "counts", &iceberg.MapType{KeyID: 20, KeyType: types.String, ValueID: 21, ValueType: small}),
	)
}

// everyValue has the values of the examples of hashes in Iceberg's specification, where it has one.
func everyValue(id int) row {
	return row{
		"id": id, "flag": true, "small": 34, "single": 1.5, "double": -2.25, "price": "14.20", "huge": "-99999999999999999999999",
		"date": "2017-11-16", "time": "22:31:08", "local": "2017-11-16T22:31:08", "instant": "1969-12-31T23:59:59Z",
		"2nd-text": "iceberg", "bytes": "AAECAw==", "fixed": "AAEC", "uuid": "f79c3e09-677c-4bbd-a479-3f349cb785e7",
		"points": []any{row{"x": 1}, nil, row{}}, "counts": []row{{"key": "a", "value": 2}},
	}
}

// everyPartitionField has what each field must give for everyValue.
var everyPartitionField = map[topic.PartitionField]string{
	by("identity", "flag", 0):     "true",
	by("identity", "small", 0):    "34",
	by("identity", "single", 0):   "1.5",
	by("identity", "double", 0):   "-2.25",
	by("identity", "date", 0):     "17486",
	by("identity", "time", 0):     "81068000000",
	by("identity", "local", 0):    "1510871468000000",
	by("identity", "instant", 0):  "-1000000",
	by("identity", "2nd-text", 0): "iceberg",
	by("identity", "bytes", 0):    "[0 1 2 3]",
	by("identity", "uuid", 0):     "f79c3e09-677c-4bbd-a479-3f349cb785e7",
	by("year", "date", 0):         "47",
	by("month", "local", 0):       "574",
	by("day", "instant", 0):       "-1",
	by("bucket", "small", 100):    "79",
	by("bucket", "price", 100):    "59",
	by("bucket", "2nd-text", 100): "89",
	by("bucket", "bytes", 100):    "41",
	by("bucket", "uuid", 100):     "40",
	by("truncate", "small", 10):   "30",
	by("truncate", "price", 50):   "14.00",
	by("truncate", "2nd-text", 3): "ice",
	by("truncate", "bytes", 2):    "[0 1]",
}

// fillWithEveryType writes, replaces and merges rows of every type across a promotion, and returns those that remain.
func fillWithEveryType(f *fixture) (want []row) {
	for id := range fanIn {
		schema := everyType(id >= fanIn/2)
		require.NoError(f.t, f.tryCommit(schema, f.batchOf(schema, everyValue(id), everyValue(100+id), row{"id": 200 + id})))
		want = append(want, everyValue(id), row{"id": 200 + id})
	}
	f.commit(f.keyed(rows.Delete, numbered(100, 200, "")...))
	return want
}

func TestEveryTypeAndTransformPartitions(t *testing.T) {
	f := newSite(t).create(t, everyType(false))
	f.partitionBy = slices.Collect(maps.Keys(everyPartitionField))
	want := fillWithEveryType(f)
	f.requireRows(want...)
	f.merge()
	f.requireRows(want...)

	files := f.dataFiles()
	require.Len(t, files, 2, "one partition has the nulls")
	slices.SortFunc(files, func(a, b *liveFile) int { return len(a.partition.key) - len(b.partition.key) })
	for i, field := range f.partitionBy {
		require.Nil(t, files[0].values[i], "%v", field)
		require.Equal(t, everyPartitionField[field], fmt.Sprint(files[1].values[i]), "%v", field)
	}
}

func TestAChangeOfTheSettingEvolvesTheSpec(t *testing.T) {
	f := newSite(t).create(t, everyType(false))
	hourly := by("hour", "instant", 0)
	bucketed := by("bucket", "id", 4)
	var want []row
	for id, step := range []struct {
		partitionBy []topic.PartitionField
		specID      int
		fieldIDs    []int
	}{
		{[]topic.PartitionField{hourly}, 1, []int{1000}},
		{[]topic.PartitionField{bucketed, hourly}, 2, []int{1001, 1000}},
		{nil, 0, nil},
		{[]topic.PartitionField{hourly}, 1, []int{1000}},
	} {
		f.partitionBy = step.partitionBy
		f.commit(f.inserts(everyValue(id)))
		want = append(want, everyValue(id))

		spec := f.table.Metadata.PartitionSpec()
		var fieldIDs []int
		for _, field := range spec.Fields() {
			fieldIDs = append(fieldIDs, field.FieldID)
		}
		require.Equal(t, step.specID, spec.ID())
		require.Equal(t, step.fieldIDs, fieldIDs)
	}
	f.requireRows(want...)
}

func TestRowsFromBeforeAPartitionColumnAreInItsNullPartition(t *testing.T) {
	f := newFixture(t)
	f.partitionBy = []topic.PartitionField{by("identity", "region", 0)}
	wider := iceberg.NewSchema(0, append(plainSchema().Fields(), column(3, "region", types.String))...)
	require.NoError(t, f.tryCommit(wider, f.inserts(row{"id": 1}), f.batchOf(wider, row{"id": 2, "region": "north"}, row{"id": 3})))
	require.Len(t, f.dataFiles(), 2)
	_, rows := f.plan(iceberg.IsNull(iceberg.Reference("region")))
	require.EqualValues(t, 2, rows)
	f.requireRows(row{"id": 1}, row{"id": 2, "region": "north"}, row{"id": 3})
}

func TestAnImpossiblePartitioningNamesTheColumnAndTheSetting(t *testing.T) {
	f := newSite(t).create(t, everyType(false))
	for field, want := range map[topic.PartitionField]string{
		by("identity", "absent", 0):           "the table has no column absent",
		by("hour", "date", 0):                 "hour cannot take the column date, which has the type date",
		by("bucket", "double", 2):             "bucket cannot take the column double",
		by("identity", "fixed", 0):            "the column fixed has the type fixed[3], which must be given to bucket",
		by("identity", "points", 0):           "identity cannot take the column points, which has the type list",
		by("identity", "points.element.x", 0): "the column points.element.x is inside a list or a map",
	} {
		f.partitionBy = []topic.PartitionField{field}
		require.ErrorContains(t, f.tryCommit(nil, f.inserts(everyValue(1))), topic.TablePartitionBy+": "+want)
	}
	f.partitionBy = []topic.PartitionField{by("day", "local", 0), by("hour", "local", 0)}
	require.ErrorContains(t, f.tryCommit(nil, f.inserts(everyValue(1))), topic.TablePartitionBy)
	f.partitionBy = []topic.PartitionField{by("identity", "price", 0), by("identity", "huge", 0)}
	require.ErrorContains(t, f.tryCommit(nil, f.inserts(everyValue(1))), "the columns price and huge are both decimals")
}

func TestAPartitionFieldAndAnotherColumnNeverShareAName(t *testing.T) {
	fields := append(plainSchema().Fields(), column(3, "id_bucket_2", types.Bool))
	f := newSite(t).create(t, iceberg.NewSchema(0, fields...))
	f.partitionBy = []topic.PartitionField{by("bucket", "id", 2)}
	f.commit(f.inserts(row{"id": 1}))
	require.Equal(t, "id_bucket_2_", specFields(f.table.Metadata.PartitionSpec())[0].Name)

	clashing := iceberg.NewSchema(0, append(fields, column(4, "id_bucket_2_", types.Bool))...)
	require.ErrorContains(t, f.tryCommit(clashing), "the new column id_bucket_2_ has the name of a partition field")
}
