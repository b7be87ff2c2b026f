package migrate_test

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/yarder-project/yarder/internal/kafka/migration"
	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/upload"
	"github.com/yarder-project/yarder/internal/tier/settings"
	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
	"github.com/yarder-project/yarder/test/tiered"
)

// An oldBucket is what a Kafka cluster that is gone has tiered. Yarder reaches it through its proxy, and the test directly.
type oldBucket struct {
	*rig.Store
	t *testing.T
	// config is the server.properties of that cluster.
	config string
	plugin map[string]string
}

// historyPrefix does not end in a slash, which the plugin allows.
const historyPrefix = "tiered/kafka-"

// newOldBucket fails the test at its end if Yarder has sent the bucket anything but reads.
func newOldBucket(t *testing.T) *oldBucket {
	b := &oldBucket{Store: rig.NewStore(t, rig.Fake), t: t}
	b.plugin = b.Settings(t, rig.Forms(t)["compressed and encrypted"], map[string]string{"key.prefix": historyPrefix})
	b.config = writeKafkaConfig(t, b.plugin)
	t.Cleanup(func() {
		isRead := faultproxy.Is(faultproxy.Get, faultproxy.Head, faultproxy.List)
		assert.Empty(t, b.Proxy.Seen(func(r faultproxy.Request) bool { return !isRead(r) }))
	})
	return b
}

func writeKafkaConfig(t *testing.T, plugin map[string]string) string {
	var text strings.Builder
	for key, value := range plugin {
		fmt.Fprintf(&text, "rsm.config.%s=%s\n", key, value)
	}
	path := filepath.Join(t.TempDir(), "server.properties")
	require.NoError(t, os.WriteFile(path, []byte(text.String()), 0o600))
	return path
}

// The partition that oldBucket.tier writes has historyEnd offsets, and a second leader from historyElection on.
const (
	historyElection = 500
	historyEnd      = 900
)

// tier writes a partition that has transactions, and segments that overlap after an unclean election. It returns the last leader's log.
func (b *oldBucket) tier(topic string, partition int32, transformed bool) *tiered.Log {
	parsed, err := settings.Parse(rig.Merge(b.plugin, b.PluginSettings(b.URL)), nil)
	require.NoError(b.t, err)
	bucket, err := parsed.Whole(b.t.Context())
	require.NoError(b.t, err)
	defer bucket.Close()
	engine := upload.New(bucket, upload.Options{Log: slog.New(slog.DiscardHandler)})
	defer engine.Close()
	var format segment.Format
	if transformed {
		format = parsed.Format
	}

	log := tiered.NewLog(topic)
	log.Partition = partition
	tier := func(from, to int64) {
		extendHistory(log, to)
		_, err := log.Tier(b.t.Context(), segment.NewWriter(engine, format, nil), historyPrefix, from, to)
		require.NoError(b.t, err)
	}
	tier(0, 305)
	tier(305, 600)
	log.Elect(historyElection)
	tier(420, 745)
	tier(745, historyEnd)
	return log
}

// extendHistory appends up to an offset. Each ten offsets have one transaction, and every other one is aborted.
func extendHistory(log *tiered.Log, end int64) {
	const producer = 7
	for log.End() < end {
		switch offset := log.End(); offset % 10 {
		case 1, 3, 6:
			log.Append(producer)
		case 9:
			log.Entries = append(log.Entries, tiered.Entry{Producer: producer, Commit: offset/10%2 == 1})
		default:
			log.Append(tiered.None)
		}
	}
}

// adopt makes the bucket's topics writable in Yarder, and checks that no log was downloaded for that.
func (b *oldBucket) adopt(yarder string) {
	migrate(b.t, 0, yarder, "start", "--kafka-config", b.config, "--topics", ".*")
	migrate(b.t, 0, yarder, "finish", "--topics", ".*")
	assert.NotEmpty(b.t, b.Proxy.Seen(faultproxy.KeyHas(".indexes")))
	assert.Empty(b.t, b.Proxy.Seen(faultproxy.KeyHas(".log")))
}

// assertHistory checks the log's offsets from start on at both isolation levels, and that the partition has so many more.
func assertHistory(t *testing.T, yarder string, log *tiered.Log, start, more int64) {
	t.Helper()
	got := readLogs(t, yarder, log.Topic)[partition{topic: log.Topic, number: log.Partition}]
	assert.Equal(t, start, got.uncommitted.start)
	assert.Equal(t, log.End()+more, got.committed.end)
	for offset := start; offset < log.End(); offset++ {
		entry := log.Entries[offset]
		if entry.Value == "" {
			continue
		}
		require.Equal(t, entry.Value, got.uncommitted.records[offset].Value)
		_, isRead := got.committed.records[offset]
		isAborted := entry.Producer != tiered.None && offset/10%2 == 0
		require.Equal(t, !isAborted, isRead, "offset %d of %s", offset, log.Topic)
	}
}

func TestATieredBucketBecomesAWritableClusterAndIsNeverChanged(t *testing.T) {
	t.Parallel()
	old := newOldBucket(t)
	plain := old.tier("plain", 0, false)
	sealed := old.tier("sealed", 0, true)
	objects := old.Objects(t)
	store := t.TempDir()
	yarder := rig.Serve(t, "--store", store, "--garbage-grace", "1s", "--roll-age", "1s")
	old.adopt(yarder.Address)

	admin := adminOf(t, yarder.Address)
	for _, log := range []*tiered.Log{plain, sealed} {
		assert.EqualValues(t, historyEnd, produceNumbers(t, yarder.Address, log.Topic, 0, 3))
		assertHistory(t, yarder.Address, log, 0, 3)
		for _, offset := range []int64{0, 450, 700} {
			found, err := admin.ListOffsetsAfterMilli(t.Context(), tiered.Epoch+offset, log.Topic)
			require.NoError(t, err)
			assert.Equal(t, offset, found[log.Topic][0].Offset)
		}
	}
	awaitTopic(t, yarder.Address, "sealed", func(c *assert.CollectT, status migration.TopicStatus) {
		assert.Positive(c, status.AdoptedBytes)
	})

	var upTo kadm.Offsets
	upTo.AddOffset("plain", 0, 620, -1)
	deleted, err := admin.DeleteRecords(t.Context(), upTo)
	require.NoError(t, err)
	require.NoError(t, deleted.Error())
	assertHistory(t, yarder.Address, plain, 620, 3)
	_, err = admin.DeleteTopic(t.Context(), "sealed")
	require.NoError(t, err)

	// A WAL file that is deleted afterwards shows that the janitor has been through the garbage.
	createTopic(t, yarder.Address, "later", 1)
	produceNumbers(t, yarder.Address, "later", 0, 1)
	var walFiles []string
	rig.Eventually(t, func(c *assert.CollectT) {
		walFiles, _ = filepath.Glob(filepath.Join(store, "wal", "*.wal"))
		assert.NotEmpty(c, walFiles)
	})
	rig.Eventually(t, func(c *assert.CollectT) { assert.NoFileExists(c, walFiles[len(walFiles)-1]) })
	assert.Equal(t, objects, old.Objects(t))

	yarder.Stop(rig.Patience)
	const remark = "offsets 620 to 899 of plain-0 are in segments that were adopted"
	for _, command := range []string{"ls", "verify"} {
		_, stderr := rig.Output(t, 0, servers.YarderCommand(command, "--store", store))
		assert.Contains(t, stderr, remark)
	}
	stdout, stderr := rig.Output(t, 0, servers.YarderCommand("cat", "plain", "--store", store))
	assert.Regexp(t, `^0\t900\t.*\n0\t901\t.*\n0\t902\t.*\n$`, stdout)
	assert.Contains(t, stderr, remark)
}

func TestAdoptedHistoryIsServedAfterARestoreOnceItsKeysAreGivenAgain(t *testing.T) {
	t.Parallel()
	old := newOldBucket(t)
	sealed := old.tier("sealed", 0, true)
	store := rig.NewStore(t, rig.Fake)
	flags := []string{"--store", store.StoreURL(store.URL, "yarder")}
	original := rig.Serve(t, flags...)
	old.adopt(original.Address)
	produceNumbers(t, original.Address, "sealed", 0, 3)
	original.Stop(rig.Patience)
	adopted := time.Now().Format(time.RFC3339Nano)
	assert.NotContains(t, bucketText(t, store), "PRIVATE KEY")

	keyPair := "k1=" + old.plugin["encryption.key.pairs.k1.private.key.file"]
	past := rig.Serve(t, slices.Concat(flags, []string{"--attach", "--at", adopted, "--key-pair", keyPair})...)
	assertHistory(t, past.Address, sealed, 0, 3)

	restored := rig.NewYarder(t, flags...)
	rig.Output(t, 0, servers.YarderCommand("restore", flags[0], flags[1], "--data", restored.DataDir()))
	require.NoError(t, restored.Start(t.Context()))
	client := connect(t, restored.Address)
	rig.Eventually(t, func(c *assert.CollectT) {
		// This is expected to fail, and to have the broker say why.
		_, _ = kadm.NewClient(client).ListOffsetsAfterMilli(t.Context(), tiered.Epoch, "sealed")
		assert.Regexp(c, `key pair.*yarder migrate history --kafka-config`, restored.Log())
	})

	// Settings with which the store cannot be listed are refused.
	off := old.Proxy.Add(faultproxy.When(faultproxy.Is(faultproxy.List), faultproxy.Status(404, "NoSuchBucket")))
	secret := rand.Text()
	wrong := writeKafkaConfig(t, rig.Merge(old.plugin, map[string]string{"storage.aws.secret.access.key": secret}))
	output := migrate(t, 1, restored.Address, "history", "--kafka-config", wrong)
	assert.Contains(t, output, "NoSuchBucket")
	assert.NotContains(t, output+restored.Log(), secret)
	off()

	migrate(t, 0, restored.Address, "history", "--kafka-config", old.config)
	assertHistory(t, restored.Address, sealed, 0, 3)
}

func TestAClusterCopiesAdoptedHistorySoThatTheOldBucketCanGo(t *testing.T) {
	t.Parallel()
	database := rig.NewDatabase(t)
	old := newOldBucket(t)
	var logs []*tiered.Log
	for i := range 8 {
		logs = append(logs, old.tier(fmt.Sprint("topic", i), int32(i%2), i < 4))
	}
	store := t.TempDir()
	flags := []string{"--store", store}
	lone := rig.Serve(t, flags...)
	migrate(t, 0, lone.Address, "start", "--kafka-config", old.config, "--topics", "topic[0-2]")
	migrate(t, 0, lone.Address, "finish", "--topics", ".*")
	lone.Stop(rig.Patience)

	rig.Output(t, 0, servers.YarderCommand("move-catalog", "--store", store, "--data", lone.DataDir(), "--catalog", database))
	flags = append(flags, "--catalog", database)
	brokers := []*servers.Yarder{rig.Serve(t, flags...), rig.Serve(t, flags...)}
	yarder := brokers[0].Address
	assertHistory(t, yarder, logs[0], 0, 0)
	migrate(t, 0, yarder, "start", "--kafka-config", old.config, "--topics", ".*")
	migrate(t, 0, yarder, "finish", "--topics", ".*")
	assertHistory(t, yarder, logs[7], 0, 0)

	migrate(t, 0, yarder, "history", "--copy")
	awaitStatus(t, yarder, func(c *assert.CollectT, status migration.Status) {
		assert.Contains(c, brokers[0].Log()+brokers[1].Log(), "copied adopted segments")
		assert.Len(c, status.Topics, len(logs))
		for _, topic := range status.Topics {
			assert.Zero(c, topic.AdoptedBytes)
		}
	})
	old.Proxy.Add(faultproxy.Status(404, "NoSuchBucket"))
	for _, broker := range brokers {
		broker.Stop(rig.Patience)
	}
	yarder = rig.Serve(t, flags...).Address
	for _, log := range logs {
		assertHistory(t, yarder, log, 0, 0)
	}
	stdout, stderr := rig.Output(t, 0, servers.YarderCommand("verify", "--store", store))
	assert.Contains(t, stdout, "0 problems")
	assert.NotContains(t, stderr, "adopted")
}

func TestAGapInABucketWithNoKafkaIsNamedAndItsTopicStaysClosed(t *testing.T) {
	t.Parallel()
	old := newOldBucket(t)
	old.tier("holed", 0, false)
	old.Proxy.Add(faultproxy.When(faultproxy.KeyHas("/00000000000000000305-"), faultproxy.Status(404, "NoSuchKey")))
	yarder := rig.Serve(t, "--store", t.TempDir()).Address
	migrate(t, 0, yarder, "start", "--kafka-config", old.config, "--topics", ".*")

	awaitStatus(t, yarder, func(c *assert.CollectT, status migration.Status) {
		assert.Contains(c, fmt.Sprint(status), "offsets 305 to 419 of holed-0")
	})
	assert.Contains(t, migrate(t, 1, yarder, "finish", "--topics", ".*", "--force", "--timeout", "2s"), "not been adopted")
}

func TestSegmentsOfAivensPluginAreServedAsKafkaServedThem(t *testing.T) {
	t.Parallel()
	fixtures := filepath.Join(servers.Root(), "internal", "storage", "segment", "testdata", "aiven-1.1.1", "compressed")
	config := writeKafkaConfig(t, map[string]string{
		"storage.backend.class": "io.aiven.kafka.tieredstorage.storage.filesystem.FileSystemStorage",
		"storage.root":          filepath.Join(fixtures, "bucket"),
		"key.prefix":            "tiered/",
	})
	yarder := rig.Serve(t, "--store", t.TempDir()).Address
	migrate(t, 0, yarder, "start", "--kafka-config", config, "--topics", ".*")
	migrate(t, 0, yarder, "finish", "--topics", ".*")

	const topic = "orders.eu-1"
	got := readLogs(t, yarder, topic)[partition{topic: topic}]
	for name, view := range map[string]logView{"read_uncommitted.jsonl": got.uncommitted, "read_committed.jsonl": got.committed} {
		want := consumedValues(t, filepath.Join(fixtures, name), view.end)
		require.NotEmpty(t, want)
		require.Equal(t, slices.Sorted(maps.Keys(want)), view.dataOffsets(), name)
		for offset, value := range want {
			assert.Equal(t, value, view.records[offset].Value)
		}
	}
}

// consumedValues returns the values below an offset in a file of what Kafka's consumer read, by their offsets.
func consumedValues(t *testing.T, path string, end int64) map[int64]string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	values := map[int64]string{}
	for line := range strings.Lines(string(text)) {
		var consumed struct {
			Offset int64
			Value  []byte
		}
		require.NoError(t, json.Unmarshal([]byte(line), &consumed))
		if consumed.Offset < end {
			values[consumed.Offset] = string(consumed.Value)
		}
	}
	return values
}
