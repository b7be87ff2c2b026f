package snapshots

import (
	"fmt"
	"slices"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/yarder-project/yarder/internal/broker/tables/rows"
	"github.com/yarder-project/yarder/internal/broker/tables/snapshots/datafile"
	"github.com/yarder-project/yarder/internal/broker/tables/warehouse"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/test/seeded"
)

func TestSmallFilesAreMergedAndThenNothingIsRead(t *testing.T) {
	f := newFixture(t)
	for id := range fanIn {
		require.Empty(t, f.requests("Get", "", func() { require.Zero(t, f.merge()) }))
		f.commit(f.inserts(numbered(id, id+1, "a")...))
	}
	require.Equal(t, 1, f.merge())
	require.Len(t, f.dataFiles(), 1)
	require.Equal(t, f.asJSON(numbered(0, fanIn, "a")...), f.read(), "the rows keep their order")
	f.requireOffset(fanIn)
}

func TestAFileIsRewrittenOnceAQuarterOfItIsDeleted(t *testing.T) {
	f := newFixture(t)
	f.commit(f.inserts(numbered(0, 100, "a")...))
	f.commit(f.keyed(rows.Delete, numbered(0, 24, "")...))
	require.Zero(t, f.merge())

	f.commit(f.keyed(rows.Delete, row{"id": 24}))
	require.Equal(t, 1, f.merge())
	require.Empty(t, f.deleteFiles())
	f.requireRows(numbered(25, 100, "a")...)

	f.commit(f.keyed(rows.Delete, numbered(0, 100, "")...))
	require.Equal(t, 1, f.merge())
	require.Empty(t, f.dataFiles())
	require.Empty(t, f.deleteFiles())
}

func TestAMergeLosesToACommitThatCameFirst(t *testing.T) {
	f := newFixture(t)
	f.commit(f.inserts(numbered(0, 4, "a")...))
	f.commit(f.keyed(rows.Delete, row{"id": 0}))
	base := f.table
	f.commit(f.keyed(rows.Delete, row{"id": 1}))
	_, err := Merge(f.ctx, f.options, base)
	require.ErrorIs(t, err, warehouse.ErrConflict)
}

func TestManifestsStayFewWhenNoDataFileIsDue(t *testing.T) {
	f := newFixture(t)
	f.partitionBy = []topic.PartitionField{by("identity", "id", 0)}
	for id := range 2 * manifestFanIn {
		f.commit(f.inserts(numbered(id, id+1, "a")...))
		f.merge()
		require.Less(t, len(f.manifests()), manifestFanIn)
	}
	f.requireRows(numbered(0, 2*manifestFanIn, "a")...)
}

func TestAManifestEndsAtItsLimitOfEntries(t *testing.T) {
	f := newFixture(t)
	f.commitForeign(func(d *draft) {
		for range maxManifestEntries + 1 {
			file := newFile{location: newLocation(f.table, kindData), metrics: datafile.Metrics{Rows: 1, Size: targetFileSize}}
			require.NoError(t, d.add(f.ctx, f.table.Metadata.PartitionSpec(), file))
		}
	})
	require.Len(t, f.manifests(), 2)
	require.Len(t, f.dataFiles(), maxManifestEntries+1)
	require.Zero(t, f.merge())
}

func TestAStepThatIsOutOfTimeStillMergesSomething(t *testing.T) {
	f := newFixture(t)
	f.partitionBy = []topic.PartitionField{by("identity", "id", 0)}
	for range fanIn {
		f.commit(f.inserts(numbered(0, 2, "a")...))
	}
	files := f.dataFiles()
	f.commitForeign(func(d *draft) {
		late := merger{draft: d}
		require.NoError(t, late.rewriteAll(f.ctx, planner{}.plan(files)))
	})
	require.Len(t, f.dataFiles(), 2*fanIn-1)
	f.requireRows(slices.Repeat(numbered(0, 2, "a"), fanIn)...)
}

func TestOneDamagedFileDoesNotStopOtherPartitionsFromMerging(t *testing.T) {
	f := newFixture(t)
	f.partitionBy = []topic.PartitionField{by("identity", "id", 0)}
	for range fanIn {
		f.commit(f.inserts(numbered(0, 2, "a")...))
	}
	damaged := f.dataFiles()[0]
	f.bucket.Set(f.key(damaged.location), make([]byte, damaged.size))

	var err error
	f.table, err = Merge(f.ctx, f.options, f.table)
	require.NoError(t, err)
	require.Len(t, f.dataFiles(), fanIn+1)
	_, err = Merge(f.ctx, f.options, f.table)
	require.ErrorContains(t, err, damaged.location)
}

// addForeignDeletes commits one delete file for the first row of each of the data files, as Spark may.
func (f *fixture) addForeignDeletes(content iceberg.ManifestEntryContent, files ...*liveFile) {
	slices.SortFunc(files, olderFirst)
	var values []row
	for _, file := range files {
		values = append(values, row{"file_path": file.location, "pos": 0})
	}
	batch := f.batchOf(iceberg.PositionalDeleteSchema, values...)
	writer, err := datafile.NewWriter(f.options.Scratch, batch.Schema, batch.Rows.Schema())
	require.NoError(f.t, err)
	require.NoError(f.t, writer.Write(batch.Rows))
	uploaded, err := f.options.upload(f.ctx, writer, fmt.Sprintf("%sdata/theirs-%d.parquet", directoryOf(f.table), f.currentID()), nil)
	require.NoError(f.t, err)

	spec := f.table.Metadata.PartitionSpec()
	m := uploaded.metrics
	builder, err := iceberg.NewDataFileBuilder(spec, content, uploaded.location, iceberg.ParquetFile, nil, nil, nil, m.Rows, m.Size)
	require.NoError(f.t, err)
	f.commitForeign(func(d *draft) {
		entry := iceberg.NewManifestEntry(iceberg.EntryStatusADDED, &d.id, nil, nil, builder.Build())
		require.NoError(f.t, d.writeEntry(f.ctx, iceberg.ManifestContentDeletes, spec, entry, (*iceberg.ManifestWriter).Add))
	})
}

func TestAnotherEnginesPositionDeletesAreAppliedAndKeptWhileNeeded(t *testing.T) {
	f := newFixture(t)
	f.commit(f.inserts(numbered(0, 4, "a")...))
	f.commit(f.inserts(numbered(4, 8, "a")...))
	f.addForeignDeletes(iceberg.EntryContentPosDeletes, f.dataFiles()...)

	f.commit(f.keyed(rows.Delete, row{"id": 1}))
	require.Equal(t, 1, f.merge())
	require.Len(t, f.deleteFiles(), 1)
	f.requireRows(slices.Concat(numbered(2, 4, "a"), numbered(5, 8, "a"))...)

	f.commit(f.keyed(rows.Delete, row{"id": 5}))
	require.Equal(t, 1, f.merge())
	require.Empty(t, f.deleteFiles())
	f.requireRows(slices.Concat(numbered(2, 4, "a"), numbered(6, 8, "a"))...)
}

func TestAFileWithManyDeleteFilesIsRewritten(t *testing.T) {
	f := newFixture(t)
	f.commit(f.inserts(numbered(0, 100, "a")...))
	for range maxDeleteFiles {
		require.Zero(t, f.merge())
		f.addForeignDeletes(iceberg.EntryContentPosDeletes, f.dataFiles()...)
	}
	require.Equal(t, 1, f.merge())
	require.Empty(t, f.deleteFiles())
	f.requireRows(numbered(1, 100, "a")...)
}

func TestNoFileIsRewrittenWhileThereAreEqualityDeletes(t *testing.T) {
	f := newFixture(t)
	for id := range fanIn {
		f.commit(f.inserts(row{"id": id}))
	}
	f.addForeignDeletes(iceberg.EntryContentEqDeletes, f.dataFiles()...)
	require.Zero(t, f.merge())
}

// A simulation merges files that have only sizes.
type simulation struct {
	files               []*liveFile
	sequence            int64
	appended, rewritten int64
}

func (s *simulation) add(size int64) {
	s.sequence++
	s.files = append(s.files, &liveFile{location: fmt.Sprint(s.sequence), isParquet: true, size: size, rows: 1, sequence: s.sequence})
}

func (s *simulation) append(t require.TestingT, size int64) {
	s.add(size)
	s.appended += size
	s.merge(t)
}

func (s *simulation) merge(t require.TestingT) {
	for {
		groups := planner{lastSequence: s.sequence}.plan(s.files)
		if len(groups) == 0 {
			return
		}
		require.Less(t, slices.Concat(groups...).size(), int64(maxStepBytes+targetFileSize+smallFileSize))
		for _, group := range groups {
			s.files = slices.DeleteFunc(s.files, func(file *liveFile) bool { return slices.Contains(group, file) })
			s.add(group.size())
			s.rewritten += group.size()
		}
	}
}

func (s *simulation) smallFiles() int {
	return len(slices.DeleteFunc(slices.Clone(s.files), func(file *liveFile) bool { return file.size >= smallFileSize }))
}

func TestARowIsRewrittenOnlyAFewTimes(t *testing.T) {
	seeded.Cases(t, 20)
	rapid.Check(t, func(t *rapid.T) {
		var s simulation
		size := rapid.Int64Range(8<<10, 8<<10<<rapid.IntRange(0, 13).Draw(t, "scale"))
		for _, size := range rapid.SliceOfN(size, 600, 600).Draw(t, "sizes") {
			s.append(t, size)
			require.Less(t, s.smallFiles(), 4*fanIn)
		}
		require.LessOrEqual(t, s.rewritten, 5*s.appended)
	})
}

func TestAColdPartitionIsMergedButNotAgainForEachLateRow(t *testing.T) {
	var s simulation
	for _, size := range []int64{10 << 20, 9 << 20, 1 << 20, 100 << 10, 5 << 10} {
		s.append(t, size)
	}
	require.Len(t, s.files, 5)
	s.sequence += coldCommits
	s.merge(t)
	require.Len(t, s.files, 1)

	s.rewritten = 0
	for range 20 {
		s.append(t, 1<<10)
		s.sequence += coldCommits
		s.merge(t)
	}
	require.Len(t, s.files, 2)
	require.Less(t, s.rewritten, int64(1<<20))
}

func TestAStepOfABacklogIsBounded(t *testing.T) {
	for _, size := range []int64{1 << 10, 10 << 20} {
		var s simulation
		for range 10_000 {
			s.add(size)
		}
		step := slices.Concat(planner{lastSequence: s.sequence}.plan(s.files)...)
		require.NotEmpty(t, step)
		require.LessOrEqual(t, len(step), maxStepFiles)
		require.LessOrEqual(t, step.size(), maxStepBytes+size)
	}
}
