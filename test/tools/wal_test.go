package tools_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

// walReport is the part of the JSON of ls and verify that is about WAL files.
type walReport struct {
	Segments int
	Records  int64
	WAL      struct {
		Files, UnaccountedFiles int
		Records                 int64
		Partitions              []walRange
	}
}

type walRange struct {
	Topic                   string
	FirstOffset, LastOffset int64
}

func brokerClient(t *testing.T, broker *servers.Yarder, opts ...kgo.Opt) *kgo.Client {
	opts = append(opts, kgo.SeedBrokers(broker.Address), kgo.AllowAutoTopicCreation(), kgo.MetadataMinAge(10*time.Millisecond))
	client, err := kgo.NewClient(opts...)
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return client
}

func produceAt(t *testing.T, client *kgo.Client, topic string, at time.Time, values ...string) {
	for _, value := range values {
		record := &kgo.Record{Topic: topic, Value: []byte(value), Timestamp: at}
		require.NoError(t, client.ProduceSync(rig.Patient(t), record).FirstErr())
	}
}

// catValues returns the values that cat prints, and its remarks.
func catValues(t *testing.T, root, flags string) (values, remarks string) {
	stdout, stderr := rig.Output(t, 0, command("cat --store", root, flags))
	var words []string
	for line := range strings.Lines(stdout) {
		words = append(words, strings.TrimSpace(strings.Split(line, "\t")[4]))
	}
	return strings.Join(words, " "), stderr
}

func glob(t require.TestingT, root, pattern string) []string {
	paths, err := filepath.Glob(filepath.Join(root, pattern))
	require.NoError(t, err)
	return paths
}

func copyOfBucket(t *testing.T, root string) string {
	copied := t.TempDir()
	require.NoError(t, os.CopyFS(copied, os.DirFS(root)))
	return copied
}

func TestTheToolsTellOfRecordsInWALFiles(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	earlier, later := time.Now().Add(-time.Minute), time.Now()

	// The first two records are rewritten as a segment.
	broker := rig.Serve(t, "--store", root, "--wal-file-age=100ms", "--roll-age=1s")
	produceAt(t, brokerClient(t, broker), "orders", earlier, "a", "b")
	rig.Eventually(t, func(c *assert.CollectT) {
		assert.Regexp(c, `(?m)^orders +0 +\d+ +0 +1 +\d{4}-`, yarder(c, 0, "ls --store", root))
		assert.Contains(c, broker.Log(), "rolled WAL files")
	})
	broker.Stop(rig.Patience)
	rolled := copyOfBucket(t, root)

	// The others stay in WAL files.
	broker.Flags = []string{"--store", root}
	require.NoError(t, broker.Start(t.Context()))
	client, transactional := brokerClient(t, broker), brokerClient(t, broker, kgo.TransactionalID("x"))
	produceAt(t, client, "orders", later, "c")
	produceAt(t, client, "fresh", later, "only-in-a-wal-file")
	require.NoError(t, transactional.BeginTransaction())
	produceAt(t, transactional, "orders", later, "aborted")
	require.NoError(t, transactional.EndTransaction(rig.Patient(t), kgo.TryAbort))
	produceAt(t, client, "orders", later, "d")
	require.NoError(t, transactional.BeginTransaction())
	produceAt(t, transactional, "orders", later, "open")
	broker.Stop(rig.Patience)

	require.NoError(t, os.MkdirAll(filepath.Join(root, "owner"), 0o750))
	require.NoError(t, os.WriteFile(filepath.Join(root, "owner", "anything"), []byte("{}"), 0o600))
	unrolled := slices.DeleteFunc(glob(t, root, "wal/*"), func(path string) bool {
		return len(glob(t, rolled, "wal/"+filepath.Base(path))) > 0
	})
	require.NotEmpty(t, unrolled)

	t.Run("files that have been rolled hold nothing more", func(t *testing.T) {
		require.NotEmpty(t, glob(t, rolled, "wal/*"))
		listed := reported[walReport](t, 0, "ls --store", rolled).WAL
		assert.Empty(t, listed.Partitions)
		assert.Zero(t, listed.UnaccountedFiles)
		values, remarks := catValues(t, rolled, "orders")
		assert.Equal(t, "a b", values)
		assert.Empty(t, remarks)
	})
	t.Run("ls", func(t *testing.T) {
		fresh := walRange{Topic: "fresh", FirstOffset: 0, LastOffset: 0}
		orders := walRange{Topic: "orders", FirstOffset: 2, LastOffset: 6}
		assert.Equal(t, []walRange{fresh, orders}, reported[walReport](t, 0, "ls --store", root).WAL.Partitions)
		assert.Equal(t, []walRange{fresh}, reported[walReport](t, 0, "ls fresh --store", root).WAL.Partitions)
		assert.Regexp(t, `(?s)WAL files.*orders +0 +2 +6 `, yarder(t, 0, "ls --store", root))
	})
	t.Run("cat", func(t *testing.T) {
		for flags, want := range map[string]string{
			"orders": "a b c aborted d open",
			"fresh":  "only-in-a-wal-file",
			"orders --isolation-level read_committed":        "a b c d",
			"orders --offset 3 --last-offset 5":              "aborted d",
			fmt.Sprint("orders --since ", later.UnixMilli()): "c aborted d open",
			fmt.Sprint("orders --until ", later.UnixMilli()): "a b",
		} {
			values, _ := catValues(t, root, flags)
			assert.Equal(t, want, values, flags)
		}
	})
	t.Run("verify", func(t *testing.T) {
		verified := reported[walReport](t, 0, "verify --store", root)
		assert.EqualValues(t, 2, verified.Records)
		assert.EqualValues(t, 5, verified.WAL.Records)
	})
	t.Run("a damaged file", func(t *testing.T) {
		damaged := copyOfBucket(t, root)
		for _, path := range glob(t, damaged, "wal/*") {
			data, err := os.ReadFile(path)
			require.NoError(t, err)
			require.NoError(t, os.WriteFile(path, []byte(strings.Replace(string(data), "only-in", "ONLY-IN", 1)), 0o600))
		}
		assert.Regexp(t, `damaged: wal/.*\n.*offsets 0 to 0 of fresh-0`, yarder(t, 1, "verify --store", damaged))
		assert.Contains(t, yarder(t, 1, "cat fresh --store", damaged), "damaged")
		yarder(t, 0, "verify orders --store", damaged)

		require.NoError(t, os.RemoveAll(filepath.Join(damaged, "snapshots")))
		assert.Contains(t, yarder(t, 1, "verify --store", damaged), "damaged: wal/")
	})
	t.Run("a missing file", func(t *testing.T) {
		lacking := copyOfBucket(t, root)
		require.NoError(t, os.RemoveAll(filepath.Join(lacking, "wal")))
		assert.Contains(t, yarder(t, 1, "verify --store", lacking), "missing: wal/"+filepath.Base(unrolled[0]))
	})
	t.Run("a missing pack before the WAL", func(t *testing.T) {
		lacking := copyOfBucket(t, root)
		missing := glob(t, lacking, "packs/*")[0]
		require.NoError(t, os.Remove(missing))
		report := yarder(t, 1, "verify --store", lacking)
		assert.Contains(t, report, "no segment holds offsets 0 to 1")
		assert.Contains(t, report, "missing: packs/"+filepath.Base(missing))
		assert.Contains(t, yarder(t, 1, "cat orders --store", lacking), "--skip-gaps")
		values, _ := catValues(t, lacking, "orders --skip-gaps")
		assert.Equal(t, "c aborted d open", values)
	})
	t.Run("a damaged pack", func(t *testing.T) {
		for name, place := range map[string]func(size int) int{
			"offsets 0 to 1 of orders-0":          func(int) int { return 65 },
			"which records it holds is not known": func(size int) int { return size - 30 },
		} {
			damaged := copyOfBucket(t, root)
			path := glob(t, damaged, "packs/*")[0]
			data, err := os.ReadFile(path)
			require.NoError(t, err)
			data[place(len(data))]++
			require.NoError(t, os.WriteFile(path, data, 0o600))
			assert.Regexp(t, "damaged: packs/"+filepath.Base(path)+`\n.*`+name, yarder(t, 1, "verify --store", damaged))
			assert.Contains(t, yarder(t, 1, "cat orders --store", damaged), filepath.Base(path))
		}
	})
	t.Run("packs served by --attach", func(t *testing.T) {
		attached := rig.Serve(t, "--attach", "--store", root)
		fetches := brokerClient(t, attached, kgo.ConsumeTopics("orders")).PollFetches(rig.Patient(t))
		require.NoError(t, fetches.Err())
		require.Equal(t, 2, fetches.NumRecords())
		assert.Equal(t, "b", string(fetches.Records()[1].Value))
	})
	t.Run("files that are newer than the journal", func(t *testing.T) {
		ahead := copyOfBucket(t, root)
		for _, folder := range []string{"snapshots", "journal"} {
			require.NoError(t, os.RemoveAll(filepath.Join(ahead, folder)))
			require.NoError(t, os.CopyFS(filepath.Join(ahead, folder), os.DirFS(filepath.Join(rolled, folder))))
		}
		assert.Equal(t, len(unrolled), reported[walReport](t, 0, "ls --store", ahead).WAL.UnaccountedFiles)
		values, remarks := catValues(t, ahead, "orders")
		assert.Equal(t, "a b", values)
		assert.Contains(t, remarks, "WAL file")
	})
	t.Run("a damaged snapshot", func(t *testing.T) {
		damaged := copyOfBucket(t, root)
		require.NoError(t, os.Truncate(slices.Max(glob(t, damaged, "snapshots/*")), 100))
		assert.Contains(t, yarder(t, 1, "verify --store", damaged), "damaged: snapshots/")
		values, remarks := catValues(t, damaged, "orders")
		assert.Equal(t, "a b", values)
		assert.Contains(t, remarks, "WAL file")
	})
	t.Run("the prefix above the broker's", func(t *testing.T) {
		above := t.TempDir()
		require.NoError(t, os.CopyFS(filepath.Join(above, "kafka"), os.DirFS(root)))
		assert.Regexp(t, "kafka/ is a broker's.*WAL files", yarder(t, 0, "ls --store", above))
	})
}

func TestTheToolsTellOfAClustersWALFiles(t *testing.T) {
	t.Parallel()
	c := rig.NewCluster(t, rig.Fake, rig.NewDatabase(t)).Grow("")
	produceAt(t, brokerClient(t, c.Brokers[0]), "orders", time.Now(), "a", "b", "c")
	store := "--store " + c.Store.StoreURL(c.Store.Proxy.URL, "kafka")

	assert.Regexp(t, `\d WAL files.*PostgreSQL`, yarder(t, 0, "ls", store))
	assert.Regexp(t, `\d WAL files.*PostgreSQL`, yarder(t, 1, "cat orders", store))

	assert.GreaterOrEqual(t, reported[walReport](t, 0, "verify", store).WAL.UnaccountedFiles, 3)
}

// A restore leaves the packs that were written after its snapshot in the bucket for a week, and gives their offsets out again.
func TestPacksThatARestoreGaveUpHideNoRecordsInWALFiles(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	broker := rig.Serve(t, "--store", root, "--wal-file-age=100ms", "--roll-age=1s")
	produceAt(t, brokerClient(t, broker), "orders", time.Now(), "kept")
	broker.Stop(rig.Patience)
	snapshot := slices.Max(glob(t, root, "snapshots/*"))
	saved, err := os.ReadFile(snapshot)
	require.NoError(t, err)

	require.NoError(t, broker.Start(t.Context()))
	produceAt(t, brokerClient(t, broker), "orders", time.Now(), "lost")
	rig.Eventually(t, func(c *assert.CollectT) {
		assert.Regexp(c, `(?m)^orders +0 +\d+ +0 +1 +\d{4}-`, yarder(c, 0, "ls --store", root))
	})
	broker.Stop(rig.Patience)
	require.NoError(t, os.WriteFile(snapshot, saved, 0o600))

	restored := rig.NewYarder(t, "--store", root, "--wal-file-age=100ms", "--snapshot-interval=100ms")
	yarder(t, 0, "restore --store", root, "--data", restored.DataDir(), "--snapshot snapshots/"+filepath.Base(snapshot))
	require.NoError(t, restored.Start(t.Context()))
	produceAt(t, brokerClient(t, restored), "orders", time.Now(), "new")
	rig.Eventually(t, func(c *assert.CollectT) {
		tails := reported[walReport](c, 0, "ls --store", root).WAL.Partitions
		require.Len(c, tails, 1)
		assert.EqualValues(c, 1, tails[0].LastOffset)
	})

	values, remarks := catValues(t, root, "orders")
	assert.Equal(t, "kept lost", values)
	assert.Contains(t, remarks, "has given up")
}
