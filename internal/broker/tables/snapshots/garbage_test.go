package snapshots

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker/tables/rows"
	"github.com/yarder-project/yarder/internal/broker/tables/warehouse"
)

func (f *fixture) snapshotIDs() (ids []int64) {
	for _, snapshot := range f.table.Metadata.Snapshots() {
		ids = append(ids, snapshot.SnapshotID)
	}
	return ids
}

func TestExpiryKeepsTagsBranchesAndTheirFiles(t *testing.T) {
	f := newFixture(t)
	var ids []int64
	for i := range 8 {
		f.commit(f.keyed(rows.Upsert, row{"id": 1, "text": strings.Repeat("a", i)}))
		ids = append(ids, f.currentID())
	}
	f.setRef("audit", table.TagRef, ids[1])
	f.update(table.NewSetSnapshotRefUpdate("trial", ids[5], table.BranchRef, 0, 0, 3))
	f.merge()

	same, err := Expire(f.ctx, f.options, f.table, time.Now().Add(-time.Hour), 1)
	require.NoError(t, err)
	require.Same(t, f.table, same)

	f.expire(2)
	require.ElementsMatch(t, []int64{ids[1], ids[3], ids[4], ids[5], ids[7], f.currentID()}, f.snapshotIDs())
	require.NotEmpty(t, f.deleteOrphans())
	require.Equal(t, f.asJSON(row{"id": 1, "text": "a"}), f.read(table.WithSnapshotID(ids[1])))
	require.Equal(t, f.asJSON(row{"id": 1, "text": "aaaaa"}), f.read(table.WithSnapshotID(ids[5])))
}

func TestExpiryKeepsTheWayBackToTheOffsets(t *testing.T) {
	f := newFixture(t)
	f.commit()
	f.commit()
	want := []int64{f.currentID(), f.commitForeign(nil), f.commitForeign(nil)}
	f.expire(0)
	require.ElementsMatch(t, want, f.snapshotIDs())
}

func TestExpiryLeavesNothingThatGrowsWithHistory(t *testing.T) {
	f := newFixture(t)
	for id := 3; id < 8; id++ {
		wider := iceberg.NewSchema(0, append(f.schema().Fields(), column(id, strings.Repeat("c", id), types.Bool))...)
		require.NoError(t, f.tryCommit(wider, f.inserts(row{"id": id, "text": "a"})))
	}
	f.expire(2)
	require.Len(t, f.table.Metadata.Schemas(), 2)
	require.Len(t, slices.Collect(f.table.Metadata.SnapshotLogs()), 2)
	f.requireRows(numbered(3, 8, "a")...)
}

func TestExpiryLosesToARollback(t *testing.T) {
	f := newFixture(t)
	f.commit()
	first := f.currentID()
	f.commit()
	base := f.table
	f.setRef(table.MainBranch, table.BranchRef, first)
	_, err := Expire(f.ctx, f.options, base, time.Now().Add(time.Hour), 1)
	require.ErrorIs(t, err, warehouse.ErrConflict)
}

func TestACommitKeepsTheRetentionOfTheMainBranch(t *testing.T) {
	f := newFixture(t)
	f.commit()
	f.update(table.NewSetSnapshotRefUpdate(table.MainBranch, f.currentID(), table.BranchRef, 0, 0, 3))
	for range 3 {
		f.commit()
	}
	f.expire(1)
	require.Len(t, f.snapshotIDs(), 3)
}

func TestOnlyProvenGarbageIsAnOrphan(t *testing.T) {
	f := newFixture(t)
	abandoned := newLocation(f.table, kindData)
	f.commit(f.inserts(row{"id": 1}))
	directory := directoryOf(f.table)
	lostRace := directory + "metadata/00000-lost.metadata.json"
	for _, location := range []string{
		abandoned,
		lostRace,
		newLocation(f.table, kindData),
		directory + "metadata/00002-pending.metadata.json",
		directory + "metadata/snap-1-1-theirs.avro",
		directory + "data/00000-0-theirs.parquet",
		directory + "data/00000-theirs.metadata.json",
		abandoned + ".crc",
		strings.Replace(abandoned, "/data/", "/data/copy/", 1),
		strings.Replace(abandoned, "/data/", "2/data/", 1),
	} {
		f.bucket.Set(f.key(location), []byte("x"))
	}

	orphans, err := Orphans(f.ctx, f.options, f.table)
	require.NoError(t, err)
	require.ElementsMatch(t, []string{abandoned, lostRace}, orphans)

	// Another catalog's metadata files are its own.
	f.options.Warehouse.Catalog = struct{ warehouse.Catalog }{f.options.Warehouse.Catalog}
	orphans, err = Orphans(f.ctx, f.options, f.table)
	require.NoError(t, err)
	require.Equal(t, []string{abandoned}, orphans)

	f.commit()
	f.update(table.NewSetPropertiesUpdate(iceberg.Properties{"gc.enabled": "false"}))
	f.expire(1)
	require.Len(t, f.snapshotIDs(), 2)
	require.Empty(t, f.deleteOrphans())
}

func TestACommitThatWasOvertakenOnAnotherBranchFails(t *testing.T) {
	f := newFixture(t)
	f.commit()
	base := f.table
	main := f.currentID()
	f.setRef("trial", table.BranchRef, f.commitForeign(nil))
	f.setRef(table.MainBranch, table.BranchRef, main)

	// The main branch is as it was, but the files of this commit count as orphans by now.
	f.table = base
	require.ErrorContains(t, f.tryCommit(nil, f.inserts(row{"id": 1})), "sequence number")
}

func TestAnUnreadableManifestGivesNoOrphans(t *testing.T) {
	f := newFixture(t)
	f.commit(f.inserts(row{"id": 1}))
	manifest := f.manifests()[0].FilePath()
	f.options.Cache = nil
	for _, location := range []string{manifest, f.table.Metadata.CurrentSnapshot().ManifestList} {
		whole := f.bucket.Objects()[f.key(location)]
		// Avro's header ends with the same marker as each block, so a file that is cut there is well formed.
		marker := string(whole[len(whole)-16:])
		header := whole[:strings.Index(string(whole), marker)+len(marker)]
		for _, damaged := range [][]byte{{}, header, whole[:len(whole)-20], slices.Repeat([]byte{0xff}, len(whole))} {
			f.bucket.Set(f.key(location), damaged)
			orphans, err := Orphans(f.ctx, f.options, f.table)
			require.ErrorContains(t, err, location)
			require.Empty(t, orphans)
		}
		f.bucket.Set(f.key(location), whole)
	}
}
