package snapshots

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/yarder-project/yarder/internal/broker/tables/rows"
	"github.com/yarder-project/yarder/internal/broker/tables/snapshots/datafile"
	"github.com/yarder-project/yarder/internal/broker/tables/warehouse"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/test/seeded"
)

// modelSchema returns the schema after some steps of evolution. Each of the first four changes it.
func modelSchema(version int) *iceberg.Schema {
	id := column(1, "id", types.Int32)
	place := &iceberg.StructType{FieldList: []iceberg.NestedField{column(6, "region", types.String)}}
	fields := []iceberg.NestedField{column(2, "tenant", types.String), column(3, "at", types.TimestampTz), column(4, "serial", types.Int64)}
	if version >= 1 {
		tags := &iceberg.ListType{ElementID: 8, Element: types.String}
		fields = slices.Insert(fields, 1, column(7, "tags", tags))
	}
	if version >= 2 {
		id.Type = types.Int64
	}
	if version >= 3 {
		place.FieldList = append(place.FieldList, column(9, "floor", types.Int32))
	}
	if version >= 4 {
		scores := &iceberg.MapType{KeyID: 11, KeyType: types.String, ValueID: 12, ValueType: types.Float64}
		fields = append(fields, column(10, "scores", scores))
	}
	return iceberg.NewSchema(0, slices.Concat([]iceberg.NestedField{id}, fields, []iceberg.NestedField{column(5, "place", place)})...)
}

var modelPartitionings = [][]topic.PartitionField{
	nil,
	{by("identity", "place.region", 0)},
	{by("day", "at", 0)},
	{by("bucket", "id", 2)},
	{by("truncate", "id", 10), by("year", "at", 0)},
}

type modelKey struct {
	id     int
	tenant string
}

// A model is a table and a plain map that must hold the same rows.
type model struct {
	*fixture
	random  *rand.Rand
	version int
	serial  int
	want    map[modelKey][]row
	// appendOnly has batches come without id columns.
	appendOnly bool
}

// A pendingChange is a change that has been written, and what the model will be if it is committed.
type pendingChange struct {
	change  *Change
	version int
	want    map[modelKey][]row
}

// randomTime is within a day of the epoch, on either side.
func (m *model) randomTime() time.Time { return time.Unix(m.random.Int64N(2*86400)-86400, 0).UTC() }

func (m *model) newRow(key modelKey, version int) row {
	m.serial++
	r := row{"id": key.id, "tenant": key.tenant, "at": m.randomTime(), "serial": m.serial}
	if m.random.IntN(4) > 0 {
		place := row{"region": []any{nil, "", "north"}[m.random.IntN(3)]}
		if version >= 3 {
			place["floor"] = m.serial
		}
		r["place"] = place
	}
	if version >= 1 && m.random.IntN(3) > 0 {
		r["tags"] = []any{"a", nil, strconv.Itoa(m.serial)}[:m.random.IntN(4)]
	}
	if version >= 4 && m.random.IntN(3) > 0 {
		r["scores"] = []row{{"key": "x", "value": 0.5}, {"key": "y", "value": nil}}[:m.random.IntN(3)]
	}
	return r
}

func (m *model) write() pendingChange {
	p := pendingChange{change: m.begin(), version: m.version, want: maps.Clone(m.want)}
	for range m.random.IntN(4) {
		if m.random.IntN(10) == 0 {
			p.version++
		}
		// Another stream's builder may not have met the newest schema yet.
		version := max(m.version, p.version-m.random.IntN(2))
		var values []row
		var operations []rows.Operation
		for range m.random.IntN(20) {
			key := modelKey{id: m.random.IntN(20) - 10, tenant: []string{"", "a", strings.Repeat("é", 30)}[m.random.IntN(3)]}
			value := m.newRow(key, version)
			operation := []rows.Operation{rows.Insert, rows.Insert, rows.Upsert, rows.Delete}[m.random.IntN(4)]
			if m.appendOnly {
				operation = rows.Insert
			}
			if operation != rows.Insert {
				delete(p.want, key)
			}
			if operation != rows.Delete {
				p.want[key] = append(slices.Clip(p.want[key]), value)
			}
			values = append(values, value)
			operations = append(operations, operation)
		}

		batch := m.batchOf(modelSchema(version), values...)
		if !m.appendOnly {
			batch.IDFields = []int{1, 2}
			batch.Operations = operations
		}
		require.NoError(m.t, p.change.Write(m.ctx, m.random.IntN(3), batch))
		batch.Rows.Release()
	}
	return p
}

func (m *model) accept(p pendingChange) {
	m.version = p.version
	m.want = p.want
}

func (m *model) commitOne() {
	p := m.write()
	defer p.change.Close()
	require.NoError(m.t, m.finish(p.change, modelSchema(p.version)))
	m.accept(p)
}

// race has two writers commit from one base. Both upload their files, and a search for orphans runs before either commits.
func (m *model) race() {
	writers := []pendingChange{m.write(), m.write()}
	results := make([]*warehouse.Table, len(writers))
	errs := make([]error, len(writers))
	var uploaded, done sync.WaitGroup
	uploaded.Add(len(writers))
	start := make(chan struct{})
	for i, p := range writers {
		done.Go(func() {
			defer p.change.Close()
			arrive := sync.OnceFunc(uploaded.Done)
			defer arrive()
			results[i], errs[i] = p.change.Commit(m.ctx, modelSchema(p.version), Offsets{testTopic: {m.offset + 1}}, waitAt(arrive, start))
		})
	}
	uploaded.Wait()
	m.deleteOrphans()
	close(start)
	done.Wait()

	winner := slices.Index(errs, nil)
	require.GreaterOrEqual(m.t, winner, 0, "%v", errs)
	require.ErrorIs(m.t, errs[1-winner], warehouse.ErrConflict)
	m.table = results[winner]
	m.offset++
	m.accept(writers[winner])
}

func (m *model) step() {
	switch choice := m.random.IntN(20); choice {
	case 0:
		m.partitionBy = modelPartitionings[m.random.IntN(len(modelPartitionings))]
	case 1:
		m.write().change.Close()
	case 2:
		m.race()
	case 3:
		m.expire(1 + m.random.IntN(3))
		m.deleteOrphans()
	case 4:
		m.commitForeign(nil)
	case 5:
		m.options.Cache = NewCache()
	case 6, 7, 8:
		m.merge()
	case 9:
		m.appendOnly = !m.appendOnly
	default:
		m.commitOne()
	}
}

func (m *model) rows() []row { return slices.Concat(slices.Collect(maps.Values(m.want))...) }

// checkPruning requires that the files which a filter skips, by their bounds or their partition values, have no row that it wants.
// It does not filter by the id, since iceberg-go's scanner fails on the bounds of a column that has been promoted.
func (m *model) checkPruning() {
	const atFieldID = 3
	limit := iceberg.Timestamp(m.randomTime().UnixMicro())
	planned, _ := m.plan(iceberg.LessThan(iceberg.Reference("at"), limit))
	for _, file := range m.dataFiles() {
		if slices.Contains(planned, file.location) {
			continue
		}
		err := m.options.scan(m.ctx, file, datafile.Scan{Columns: []int{atFieldID}}, func(batch arrow.RecordBatch, _ int64) error {
			earliest := slices.Min(batch.Column(0).(*array.Timestamp).Values())
			require.GreaterOrEqual(m.t, iceberg.Timestamp(earliest), limit)
			return nil
		})
		require.NoError(m.t, err)
	}
}

// checkNothingIsLeft expires all history, and requires that the bucket then has only the current snapshot's files.
func (m *model) checkNothingIsLeft() {
	m.commitOne()
	m.expire(1)
	m.deleteOrphans()

	snapshot := m.table.Metadata.CurrentSnapshot()
	want := []string{m.key(m.table.MetadataLocation), m.key(snapshot.ManifestList)}
	for entry := range m.table.Metadata.PreviousFiles() {
		want = append(want, m.key(entry.MetadataFile))
	}
	for _, manifest := range m.manifests() {
		want = append(want, m.key(manifest.FilePath()))
	}
	for _, file := range slices.Concat(m.dataFiles(), m.deleteFiles()) {
		want = append(want, m.key(file.location))
	}
	directory := path.Dir(path.Dir(want[0])) + "/"
	stored := slices.Collect(maps.Keys(m.bucket.Objects()))
	stored = slices.DeleteFunc(stored, func(key string) bool { return !strings.HasPrefix(key, directory) })
	require.ElementsMatch(m.t, want, stored)

	totals := snapshot.Summary.Properties
	require.Equal(m.t, fmt.Sprint(len(m.dataFiles()), len(m.deleteFiles())), totals["total-data-files"]+" "+totals["total-delete-files"])
	require.Equal(m.t, len(m.rows()), totals.GetInt("total-records", -1)-totals.GetInt("total-position-deletes", -1))
}

func newModel(t require.TestingT, s *site, seed uint64) *model {
	m := &model{fixture: s.create(t, modelSchema(0)), random: rand.New(rand.NewPCG(seed, 0)), want: map[modelKey][]row{}}
	m.partitionBy = modelPartitionings[m.random.IntN(len(modelPartitionings))]
	return m
}

func TestATableHoldsWhatAPlainMapDoes(t *testing.T) {
	seeded.Cases(t, 5)
	s := newSite(t)
	rapid.Check(t, func(t *rapid.T) {
		m := newModel(t, s, rapid.Uint64().Draw(t, "seed"))
		for step := range 45 {
			m.step()
			if step%3 == 0 {
				m.requireRows(m.rows()...)
				m.checkPruning()
			}
		}
		m.checkNothingIsLeft()
		m.requireRows(m.rows()...)
	})
}
