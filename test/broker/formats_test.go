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
	holds := func(y *servers.Yarder, records int) {
		require.NoError(t, y.Start(t.Context()))
		ends, err := admin(t, y).ListEndOffsets(rig.Patient(t), "kept")
		require.NoError(t, err)
		require.EqualValues(t, records, ends["kept"][0].Offset)
		for consumer, next := connect(t, y, kgo.ConsumeTopics("kept")), 1; next <= records; {
			fetches := consumer.PollFetches(rig.Patient(t))
			require.NoError(t, fetches.Err())
			for r := range fetches.RecordsAll() {
				assert.Equal(t, strconv.Itoa(next), string(r.Value))
				next++
			}
		}
		offsets, err := admin(t, y).FetchOffsets(rig.Patient(t), "readers")
		require.NoError(t, err)
		assert.EqualValues(t, 3, offsets["kept"][0].At)
	}
	for _, release := range releases {
		copyOf := func(folder string) string {
			dir := t.TempDir()
			require.NoError(t, os.CopyFS(dir, os.DirFS(filepath.Join(release, folder))))
			return dir
		}
		data, bucket, other := copyOf("data"), copyOf("bucket"), copyOf("bucket")
		holds(rig.NewYarder(t, "--store="+bucket, "--data="+data, "--retention-ms=-1"), 9)
		restored := rig.NewYarder(t, "--store="+other, "--retention-ms=-1")
		restore(t, 0, restored)
		holds(restored, 6)
	}
}
