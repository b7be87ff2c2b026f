package broker_test

import (
	"encoding/binary"
	"io"
	"net"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/ownership"
	"github.com/yarder-project/yarder/internal/storage/store/dir"
	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

// requireBucketMatchesCatalog waits until the janitor has nothing left to do in a directory bucket: no WAL file is left to
// rewrite or delete, every object that the catalog has in use is there, and none that it does not name.
func requireBucketMatchesCatalog(t *testing.T, broker *servers.Yarder, bucket string) {
	t.Helper()
	db, err := catalog.OpenSQLite(t.Context(), filepath.Join(broker.DataDir(), "catalog.sqlite"))
	require.NoError(t, err)
	defer db.Close()
	store, err := dir.Open(bucket)
	require.NoError(t, err)

	rig.Eventually(t, func(c *assert.CollectT) {
		objects, err := db.Inventory(t.Context())
		require.NoError(c, err)
		listed, err := store.ListPage(t.Context(), "", "")
		require.NoError(c, err)
		require.Empty(c, listed.Next)
		var keys []string
		// A kill in the middle of a journal file's upload leaves a staged copy, which goes when that file does.
		stagedForJournal := 0
		for _, info := range listed.Objects {
			if path.Dir(info.Key) == "journal" {
				uploads, err := store.ListUploads(t.Context(), info.Key)
				require.NoError(c, err)
				stagedForJournal += len(uploads)
			}
			// The objects that say who owns the bucket are not in the inventory, and neither is the journal while it is in use.
			if folder := path.Dir(info.Key); !slices.Contains([]string{"owner", "journal", "snapshots"}, folder) {
				keys = append(keys, info.Key)
			}
		}
		unfinishedUploads, _ := os.ReadDir(filepath.Join(bucket, ".yarder-uploads"))
		assert.Len(c, unfinishedUploads, stagedForJournal)

		used := []string{"cluster.json"}
		named := []string{"cluster.json"}
		for _, object := range objects {
			objectKeys := []string{object.Key}
			if object.Kind == catalog.Segment {
				objectKeys = []string{object.Key + ".log", object.Key + ".indexes", object.Key + ".rsm-manifest"}
			}
			named = append(named, objectKeys...)
			if object.State == catalog.Stored {
				used = append(used, objectKeys...)
			}
			if object.Kind == catalog.WAL {
				assert.Equal(c, catalog.Reserved, object.State, "%s is still %s", object.Key, object.State)
			}
		}
		assert.Subset(c, keys, used)
		assert.Subset(c, named, keys)
	})
}

func TestRetentionAndDeletionEmptyTheBucket(t *testing.T) {
	t.Parallel()
	bucket := t.TempDir()
	broker := rig.Serve(t, append([]string{"--store", bucket}, eager...)...)
	producer := connect(t, broker)
	topics := admin(t, broker)
	kept := []string{"by-time", "by-size", "compacted"}
	doomed := []string{"deleted", strings.Repeat("k", 249)}

	// Each round gives each topic one run of a pack.
	for range 3 {
		for _, name := range slices.Concat(kept, doomed) {
			record := &kgo.Record{Topic: name, Value: make([]byte, 10_000)}
			require.NoError(t, producer.ProduceSync(rig.Patient(t), record).FirstErr())
		}
		requireBucketMatchesCatalog(t, broker, bucket)
	}

	set := func(topic, name, value string) {
		_, err := topics.AlterTopicConfigs(rig.Patient(t), []kadm.AlterConfig{{Name: name, Value: &value}}, topic)
		require.NoError(t, err)
	}
	set("by-time", "retention.ms", "1")
	set("by-size", "retention.bytes", "15000")
	set("compacted", "cleanup.policy", "compact")
	set("compacted", "retention.ms", "1")
	_, err := topics.DeleteTopics(rig.Patient(t), doomed...)
	require.NoError(t, err)

	rig.Eventually(t, func(c *assert.CollectT) {
		starts, err := topics.ListStartOffsets(t.Context(), kept...)
		require.NoError(c, err)
		assert.EqualValues(c, 3, starts["by-time"][0].Offset)
		assert.EqualValues(c, 1, starts["by-size"][0].Offset)
		assert.EqualValues(c, 0, starts["compacted"][0].Offset)
		// What the packs still hold can be seen without the catalog.
		stdout, _ := rig.Output(c, 0, servers.YarderCommand("ls", "--store", bucket))
		assert.Regexp(c, `^TOPIC.*\nby-size +0 +\d +1 +2 .*\ncompacted +0 +\d +0 +2 .*\n$`, stdout)
	})
	requireBucketMatchesCatalog(t, broker, bucket)
}

func TestAnIdleBrokerMakesNoPuts(t *testing.T) {
	t.Parallel()
	t.Run("SQLite", func(t *testing.T) { requireNoPutsWhenIdle(t, "") })
	t.Run("PostgreSQL", func(t *testing.T) { requireNoPutsWhenIdle(t, rig.NewDatabase(t)) })
}

func requireNoPutsWhenIdle(t *testing.T, database string) {
	t.Parallel()
	store := rig.NewStore(t, rig.Seaweed)
	broker := rig.Serve(t, append([]string{storeFlag(store), "--catalog=" + database}, eager...)...)
	newLedger(t, broker, 100).write(30)
	consumer := connect(t, broker, kgo.ConsumeTopics("ledger"), kgo.ConsumerGroup("g"), kgo.AutoCommitInterval(100*time.Millisecond))
	for read := 0; read < 30; {
		fetches := consumer.PollFetches(rig.Patient(t))
		require.NoError(t, fetches.Err())
		read += fetches.NumRecords()
	}
	rig.Eventually(t, func(c *assert.CollectT) {
		require.NoError(c, consumer.CommitUncommittedOffsets(t.Context()))
		assert.Empty(c, store.Objects(t, faultproxy.KeyHas("/wal/")))
		assert.Len(c, store.Objects(t, faultproxy.KeyHas("/snapshots/")), 2)
	})
	if database != "" {
		awaitTrimmedChanges(t, database)
	}
	// Deleting garbage is a change too, which the journal records.
	isWrite := faultproxy.Is(faultproxy.Put, faultproxy.Create)
	rig.Eventually(t, func(c *assert.CollectT) {
		before := len(store.Proxy.Seen(isWrite))
		time.Sleep(2 * ownership.Period)
		assert.Len(c, store.Proxy.Seen(isWrite), before)
	})
	writes := len(store.Proxy.Seen(isWrite))

	// Kafka's Java consumer commits the same offsets for ever. That must not cause a write.
	commit := consumer.CommittedOffsets()
	for range 25 {
		consumer.CommitOffsetsSync(rig.Patient(t), commit, nil)
		time.Sleep(200 * time.Millisecond)
	}
	assert.Empty(t, store.Proxy.Seen(isWrite)[writes:])
}

// awaitTrimmedChanges waits for the last change that follows an append: up to 20 s later, it leaves the catalog's change feed.
func awaitTrimmedChanges(t *testing.T, database string) {
	rig.Eventually(t, func(c *assert.CollectT) {
		var rows int
		require.NoError(c, servers.SQL(t.Context(), database, "SELECT COUNT(*) FROM changes", &rows))
		assert.Zero(c, rows)
	})
}

func TestADirectoryAndABucketHaveOneOwnerEach(t *testing.T) {
	t.Parallel()
	bucket := t.TempDir()
	otherBucket := t.TempDir()
	first := rig.Serve(t, "--store", bucket)
	rig.Serve(t, "--store", otherBucket)
	refused := func(want string, flags ...string) {
		broker := rig.NewYarder(t, append([]string{"--data", first.DataDir()}, flags...)...)
		require.NoError(t, broker.Launch())
		assert.Equal(t, 1, awaitExit(t, broker))
		assert.Contains(t, broker.Log(), want)
	}

	refused("another yarder process is using it", "--store", bucket)
	first.Kill()
	refused("belongs to cluster", "--store", otherBucket)
	refused("is not the store of this data directory", "--store", t.TempDir())
}

func TestABadRequestCostsItsConnectionOnly(t *testing.T) {
	t.Parallel()
	broker := rig.Serve(t, "--max-connections=20", "--max-request-bytes=8MiB", "--buffer-bytes=4MiB", "--auto-create-topics=false")
	ledger := newLedger(t, broker, 1000)
	stop := ledger.keepWriting(10, 10*time.Millisecond)

	dial := func(data string) net.Conn {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", broker.Address)
		require.NoError(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		require.NoError(t, conn.SetDeadline(time.Now().Add(rig.Patience)))
		// The broker may have closed the connection already.
		_, _ = io.WriteString(conn, data)
		return conn
	}
	requireClosed := func(conn net.Conn) {
		n, err := conn.Read(make([]byte, 1))
		require.Zero(t, n)
		require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
	}
	sized := func(size int, body string) string {
		return string(binary.BigEndian.AppendUint32(nil, uint32(size))) + body
	}

	// A request is its size, its API's key, its version, a correlation id, a client id and a body.
	const metadataKey = "\x00\x03"
	const metadataV1Header = metadataKey + "\x00\x01" + "\x00\x00\x00\x01" + "\xff\xff"
	padding := strings.Repeat("\x00", 5000)
	stalled := dial(sized(8*mib, padding))
	violations := []string{
		"GET / HTTP/1.1\r\n\r\n",
		sized(-1, ""),
		// This is above --max-request-bytes.
		sized(8*mib+1, ""),
		// This is too large for a Metadata request.
		sized(5*mib, metadataKey+padding),
		// No API has this key.
		sized(10, "\x7f\x7f"+padding[:8]),
		// This claims two billion topics, and has none.
		sized(14, metadataV1Header+"\x7f\xff\xff\xff"),
	}
	for _, data := range violations {
		requireClosed(dial(data))
	}
	requireClosed(stalled)

	// These use up --max-connections.
	for range 20 {
		dial("")
	}
	requireClosed(dial(""))
	awaitPage(t, broker, "/metrics", 200, `(?s)reason="limit"\} \d.*reason="violation"\} 7\n`)

	stop()
	assert.Equal(t, ledger.sent.Load(), ledger.acknowledged.Load())
	assert.ErrorIs(t, ledger.client.ProduceSync(rig.Patient(t), &kgo.Record{Topic: "absent"}).FirstErr(), kerr.UnknownTopicOrPartition)
}

func TestClientsAreToldTheAdvertisedAddress(t *testing.T) {
	t.Parallel()
	broker := rig.NewYarder(t)
	broker.Flags = []string{"--advertise", strings.Replace(broker.Address, "127.0.0.1", "localhost", 1)}
	require.NoError(t, broker.Start(t.Context()))
	brokers, err := admin(t, broker).ListBrokers(rig.Patient(t))
	require.NoError(t, err)
	assert.Equal(t, "localhost", brokers[0].Host)
}

func TestAConsumerWithLittleRoomStarvesNoPartition(t *testing.T) {
	t.Parallel()
	broker := rig.Serve(t)
	ledger := newLedger(t, broker, 1000)
	for range 30 {
		ledger.write(3)
	}

	client := connect(t, broker)
	topics, err := kadm.NewClient(client).ListTopics(rig.Patient(t), "ledger")
	require.NoError(t, err)
	request := &kmsg.FetchRequest{MaxBytes: 1, Topics: []kmsg.FetchRequestTopic{{TopicID: topics["ledger"].ID}}}
	for index := range int32(ledgerPartitions) {
		wanted := kmsg.FetchRequestTopicPartition{Partition: index, PartitionMaxBytes: mib}
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, wanted)
	}

	// Each response has room for one batch, so the broker must begin with another partition each time.
	seen := map[int32]bool{}
	for range ledgerPartitions {
		response, err := request.RequestWith(rig.Patient(t), client.Broker(1))
		require.NoError(t, err)
		for _, partition := range response.Topics[0].Partitions {
			if len(partition.RecordBatches) > 0 {
				seen[partition.Partition] = true
			}
		}
	}
	assert.Equal(t, map[int32]bool{0: true, 1: true, 2: true}, seen)
}
