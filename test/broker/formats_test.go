package broker_test

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

// Each folder in testdata holds what one release stored, and is never changed. The topic "kept" has the
// values 1 to 9: three in a segment, three in a WAL file in the bucket, and three in one on the disk.
// The group "readers" has read the first three, and the last snapshot is of the first six.
func TestWhatEachReleaseStoredStillOpens(t *testing.T) {
	t.Parallel()
	releases, err := filepath.Glob("testdata/*")
	require.NoError(t, err)
	require.NotEmpty(t, releases)
	for _, release := range releases {
		copyOf := func(folder string) string {
			dir := t.TempDir()
			require.NoError(t, os.CopyFS(dir, os.DirFS(filepath.Join(release, folder))))
			return dir
		}
		upgraded := rig.NewYarder(t, "--store="+copyOf("bucket"), "--data="+copyOf("data"), "--retention-ms=-1")
		requireServesFixture(t, upgraded, 9)

		restored := rig.NewYarder(t, "--store="+copyOf("bucket"), "--retention-ms=-1")
		restore(t, 0, restored)
		requireServesFixture(t, restored, 6)
	}
}

// requireServesFixture starts a broker, and requires that it has exactly the first records of "kept", and the group's offset.
func requireServesFixture(t *testing.T, broker *servers.Yarder, records int) {
	require.NoError(t, broker.Start(t.Context()))
	ends, err := admin(t, broker).ListEndOffsets(rig.Patient(t), "kept")
	require.NoError(t, err)
	require.EqualValues(t, records, ends["kept"][0].Offset)

	consumer := connect(t, broker, kgo.ConsumeTopics("kept"))
	next := 1
	for next <= records {
		fetches := consumer.PollFetches(rig.Patient(t))
		require.NoError(t, fetches.Err())
		for record := range fetches.RecordsAll() {
			assert.Equal(t, strconv.Itoa(next), string(record.Value))
			next++
		}
	}

	offsets, err := admin(t, broker).FetchOffsets(rig.Patient(t), "readers")
	require.NoError(t, err)
	assert.EqualValues(t, 3, offsets["kept"][0].At)
}
