package recovery_test

import (
	"log/slog"
	"os"
	"path"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker"
	"github.com/yarder-project/yarder/internal/broker/brokertest"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/datadir"
	"github.com/yarder-project/yarder/internal/broker/recovery"
)

const orders = "orders"

var quiet = slog.New(slog.DiscardHandler)

// A site is a lone broker's bucket, and a new data directory to restore it into.
type site struct {
	*testing.T
	bucket   string
	original broker.Config
	restored broker.Config
}

func newSite(t *testing.T) *site {
	t.Parallel()
	bucket := t.TempDir()
	return &site{T: t, bucket: bucket, original: brokertest.Config(t, bucket), restored: brokertest.Config(t, bucket)}
}

// write runs the original broker for long enough to produce the values, and returns a time between that run and the next.
func (s *site) write(values ...string) (after time.Time) {
	b := brokertest.Start(s.T, s.original)
	b.Produce(orders, values...)
	b.Stop()
	defer time.Sleep(2 * time.Millisecond)
	return time.Now()
}

// onFakeClock runs f on synctest's clock, which it first sets to the present, since catalogs store the time.
func (s *site) onFakeClock(f func(t *testing.T)) {
	now := time.Now()
	synctest.Test(s.T, func(t *testing.T) {
		time.Sleep(time.Until(now))
		f(t)
	})
}

// restore does not take the ten seconds in which a running owner would answer, so there must be none.
func (s *site) restore(opts recovery.RestoreOptions) (report *recovery.Report, err error) {
	opts.Store = s.restored.Store
	opts.Data = s.restored.Data
	s.onFakeClock(func(t *testing.T) { report, err = recovery.Restore(t.Context(), opts, quiet) })
	return report, err
}

// serveRestored cuts the broker's drain short, which would otherwise wait for its challenge to go unanswered.
func (s *site) serveRestored() *brokertest.Broker {
	config := s.restored
	config.DrainTimeout = time.Millisecond
	return brokertest.Start(s.T, config)
}

func (s *site) walFiles() map[string]string {
	return brokertest.Files(s.T, filepath.Join(s.bucket, "wal"))
}

func TestARestoredBrokerServesItsRecordsAndTheOldDirectoryIsRefused(t *testing.T) {
	s := newSite(t)
	s.write("a", "b", "c")

	report, err := s.restore(recovery.RestoreOptions{})
	require.NoError(t, err)
	assert.EqualValues(t, 3, report.Offsets)
	assert.EqualValues(t, 1, report.LeaderEpoch)
	assert.Zero(t, report.LaterWALFiles)
	assert.Empty(t, report.Missing)

	b := s.serveRestored()
	b.Produce(orders, "d")
	assert.Equal(t, []string{"a", "b", "c", "d"}, b.Consume(orders, 4))
	assert.ErrorContains(t, brokertest.Launch(t, s.original).Wait(), "has been restored")
}

func TestWhatWasWrittenAfterTheChosenTimeIsReportedAndKeptForAWeek(t *testing.T) {
	s := newSite(t)
	older := s.write("kept")
	s.write("lost")
	before := s.walFiles()

	report, err := s.restore(recovery.RestoreOptions{At: older})
	require.NoError(t, err)
	assert.EqualValues(t, 1, report.Offsets)
	assert.Equal(t, 1, report.LaterWALFiles)
	assert.Equal(t, before, s.walFiles())

	// The janitor deletes garbage whose time has come, and nothing else.
	s.onFakeClock(func(t *testing.T) {
		c, err := catalog.OpenSQLite(t.Context(), datadir.CatalogFile(s.restored.Data))
		require.NoError(t, err)
		defer c.Close()
		deletableWALFiles := func() (count int) {
			objects, err := c.Objects(t.Context(), catalog.WAL, catalog.Garbage, 1000)
			require.NoError(t, err)
			for _, object := range objects {
				_, stored := before[path.Base(object.Key)]
				if stored && object.Since <= time.Now().UnixMilli() {
					count++
				}
			}
			return count
		}
		time.Sleep(recovery.StrayKeep - time.Hour)
		assert.Zero(t, deletableWALFiles())
		time.Sleep(2 * time.Hour)
		assert.Equal(t, 1, deletableWALFiles())
	})
}

func TestARestoreIsRefusedWhileTheOwnerRuns(t *testing.T) {
	s := newSite(t)
	owner := brokertest.Start(t, s.original)
	owner.Produce(orders, "a")

	_, err := recovery.Restore(t.Context(), recovery.RestoreOptions{Store: s.restored.Store, Data: s.restored.Data}, quiet)
	require.ErrorContains(t, err, "is running")
	assert.NoFileExists(t, datadir.CatalogFile(s.restored.Data))

	owner.Produce(orders, "b")
	assert.Equal(t, []string{"a", "b"}, owner.Consume(orders, 2))
}

func TestARestoreDoesNotOverwriteACatalog(t *testing.T) {
	s := newSite(t)
	s.write("a")
	s.restored.Data = s.original.Data

	_, err := s.restore(recovery.RestoreOptions{})
	assert.ErrorContains(t, err, "already holds a catalog")
}

func TestADryRunReportsAndChangesNothing(t *testing.T) {
	s := newSite(t)
	s.write("a", "b")
	before := brokertest.Files(t, s.bucket)

	report, err := s.restore(recovery.RestoreOptions{DryRun: true})
	require.NoError(t, err)
	assert.EqualValues(t, 2, report.Offsets)
	assert.Equal(t, before, brokertest.Files(t, s.bucket))
	assert.NoFileExists(t, datadir.CatalogFile(s.restored.Data))
	assert.Equal(t, []string{"a", "b"}, brokertest.Start(t, s.original).Consume(orders, 2))
}

func TestTheOffsetsOfAMissingWALFileAreReported(t *testing.T) {
	s := newSite(t)
	s.write("a", "b")
	require.NoError(t, os.RemoveAll(filepath.Join(s.bucket, "wal")))

	report, err := s.restore(recovery.RestoreOptions{})
	require.NoError(t, err)
	assert.Len(t, report.Missing, 1)
	assert.Equal(t, []recovery.OffsetRange{{Topic: orders, Partition: 0, First: 0, Last: 1}}, report.Unreadable)
}

func TestAForcedRestoreThatCannotSucceedLeavesTheOwnerAlone(t *testing.T) {
	s := newSite(t)
	owner := brokertest.Start(t, s.original)
	owner.Produce(orders, "a")

	opts := recovery.RestoreOptions{Store: s.restored.Store, Data: s.restored.Data, Snapshot: "snapshots/mistyped", Force: true}
	_, err := recovery.Restore(t.Context(), opts, quiet)
	require.ErrorContains(t, err, "there is no snapshot snapshots/mistyped")

	owner.Produce(orders, "b")
	assert.Equal(t, []string{"a", "b"}, owner.Consume(orders, 2))
}
