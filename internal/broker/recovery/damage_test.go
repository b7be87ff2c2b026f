package recovery_test

import (
	"bytes"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker"
	"github.com/yarder-project/yarder/internal/broker/brokertest"
	"github.com/yarder-project/yarder/internal/broker/journal"
	"github.com/yarder-project/yarder/internal/broker/ownership"
	"github.com/yarder-project/yarder/internal/broker/recovery"
	"github.com/yarder-project/yarder/internal/broker/wal"
	"github.com/yarder-project/yarder/internal/storage/store/location"
)

// keys returns those of the bucket's objects under a prefix, in order.
func (s *site) keys(prefix string) []string {
	keys := slices.Sorted(maps.Keys(brokertest.Files(s.T, s.bucket)))
	return slices.DeleteFunc(keys, func(key string) bool { return !strings.HasPrefix(key, prefix) })
}

func (s *site) remove(keys ...string) {
	for _, key := range keys {
		require.NoError(s, os.Remove(filepath.Join(s.bucket, key)))
	}
}

// walFileWith returns the key of the WAL file that holds a value.
func (s *site) walFileWith(value string) string {
	for name, content := range s.walFiles() {
		if strings.Contains(content, value) {
			return wal.Prefix + name
		}
	}
	require.FailNow(s, "no WAL file has "+value)
	return ""
}

// writePastTheJournal leaves the bucket as if the catalog had been lost before the journal had these values. Each has a WAL file.
func (s *site) writePastTheJournal(values ...string) {
	s.original.WAL = broker.BucketWAL
	before := s.keys(journal.FilePrefix)
	s.write(values...)
	s.remove(s.keys(journal.FilePrefix)[len(before):]...)
}

func problemKeys(report *recovery.Report) (keys []string) {
	for _, problem := range report.Problems {
		keys = append(keys, problem.Key)
	}
	return keys
}

func TestRecordsPastTheJournalAreCommittedAgainUnderANewEpoch(t *testing.T) {
	s := newSite(t)
	s.write("a")
	s.writePastTheJournal("b", "c")

	report, err := s.restore(recovery.RestoreOptions{})
	require.NoError(t, err)
	assert.Empty(t, report.Problems)
	assert.Equal(t, []recovery.OffsetRange{{Topic: orders, First: 1, Last: 2}}, report.Recommitted)

	b := s.serveRestored()
	b.Produce(orders, "d")
	assert.Equal(t, []string{"a", "b", "c", "d"}, b.Consume(orders, 4))
}

func TestABucketThatHasOnlyWALFilesGivesItsTopicsAndRecordsBack(t *testing.T) {
	s := newSite(t)
	s.writePastTheJournal("a", "b")
	s.remove(s.keys(journal.SnapshotPrefix)...)

	report, err := s.restore(recovery.RestoreOptions{})
	require.NoError(t, err)
	assert.Equal(t, []string{orders}, report.RecreatedTopics)
	assert.Equal(t, []string{"a", "b"}, s.serveRestored().Consume(orders, 2))
}

func TestADamagedJournalFileIsNamedAndTheWALFilesMakeUpForIt(t *testing.T) {
	s := newSite(t)
	s.write("a")
	sound := len(s.keys(journal.FilePrefix))
	s.write("b")
	s.write("c")
	damaged := s.keys(journal.FilePrefix)[sound]
	require.NoError(t, os.Truncate(filepath.Join(s.bucket, damaged), 40))

	report, err := s.restore(recovery.RestoreOptions{})
	require.NoError(t, err)
	assert.Equal(t, []string{damaged}, problemKeys(report))
	assert.EqualValues(t, 2, report.RecommittedRecords)
	assert.Equal(t, []string{"a", "b", "c"}, s.serveRestored().Consume(orders, 3))
}

func TestWithNoSnapshotThatCanBeReadTheBucketKeepsItsOwner(t *testing.T) {
	s := newSite(t)
	s.write("a")
	snapshot := s.keys(journal.SnapshotPrefix)[0]
	require.NoError(t, os.Truncate(filepath.Join(s.bucket, snapshot), 100))
	clusterFile := brokertest.Files(t, s.bucket)[ownership.ClusterFileKey]

	_, err := s.restore(recovery.RestoreOptions{})
	require.ErrorContains(t, err, snapshot+": ")
	assert.Equal(t, clusterFile, brokertest.Files(t, s.bucket)[ownership.ClusterFileKey])
}

func TestALostWALFilePastTheJournalIsNamedWithTheRecordsThatItCost(t *testing.T) {
	for name, spoil := range map[string]func(path string) error{
		"missing":   os.Remove,
		"cut short": func(path string) error { return os.Truncate(path, 20) },
		"changed": func(path string) error {
			data, err := os.ReadFile(path)
			return errors.Join(err, os.WriteFile(path, bytes.Replace(data, []byte("second"), []byte("SECOND"), 1), 0o600))
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			s.write("a")
			s.writePastTheJournal("first", "second", "third")
			lost := s.walFileWith("second")
			require.NoError(t, spoil(filepath.Join(s.bucket, lost)))

			report, err := s.restore(recovery.RestoreOptions{})
			require.NoError(t, err)
			assert.Equal(t, []string{lost}, problemKeys(report))
			require.Len(t, report.SequenceGaps, 1)
			assert.EqualValues(t, 1, report.SequenceGaps[0].Records)
			assert.Equal(t, []string{"a", "first", "third"}, s.serveRestored().Consume(orders, 3))
		})
	}
}

func TestACopyOfTheBucketIsRestoredToBeforeWhatItLacks(t *testing.T) {
	s := newSite(t)
	s.original.WAL = broker.BucketWAL
	s.write("copied")
	// The restore goes back a little further than it must, since the catalog's clock is read with an error.
	time.Sleep(300 * time.Millisecond)
	s.write("late", "overtaking")

	replica := t.TempDir()
	require.NoError(t, os.CopyFS(replica, os.DirFS(s.bucket)))
	s.bucket = replica
	s.restored.Store = location.Location{Dir: replica}
	late := s.walFileWith("late")
	s.remove(late)

	report, err := s.restore(recovery.RestoreOptions{})
	require.NoError(t, err)
	assert.Equal(t, []string{late}, report.NotCopied)
	assert.Empty(t, report.Unreadable)
	assert.Equal(t, []string{"copied", "overtaking"}, s.serveRestored().Consume(orders, 2))
}
