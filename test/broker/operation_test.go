package broker_test

import (
	"encoding/binary"
	"io"
	"net"
	"os"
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

// requireTidyBucket requires that a directory bucket comes to hold what the catalog has in use, and nothing that it does not name.
func requireTidyBucket(t *testing.T, y *servers.Yarder, bucket string) (keys []string) {
	t.Helper()
	c, err := catalog.OpenSQLite(t.Context(), filepath.Join(y.DataDir(), "catalog.sqlite"))
	require.NoError(t, err)
	defer c.Close()
	store, err := dir.Open(bucket)
	require.NoError(t, err)
	rig.Eventually(t, func(collect *assert.CollectT) {
		objects, err := c.Inventory(t.Context())
		require.NoError(collect, err)
		listed, err := store.ListPage(t.Context(), "", "")
		require.NoError(collect, err)
		require.Empty(collect, listed.Next)
		keys = nil
		for _, info := range listed.Objects {
			// The notes that say who owns the bucket are not objects of the catalog.
			if !strings.HasPrefix(info.Key, "owner/") {
				keys = append(keys, info.Key)
			}
		}
		staged, _ := os.ReadDir(filepath.Join(bucket, ".yarder-uploads"))
		assert.Empty(collect, staged)
		used, named := []string{"cluster.json"}, []string{"cluster.json"}
		for _, o := range objects {
			its := []string{o.Key}
			if o.Kind == catalog.Segment {
				its = []string{o.Key + ".log", o.Key + ".indexes", o.Key + ".rsm-manifest"}
			}
			if named = append(named, its...); o.State == catalog.Stored {
				used = append(used, its...)
			}
			assert.False(collect, o.Kind == catalog.WAL && o.State != catalog.Reserved, "%s is still %s", o.Key, o.State)
		}
		assert.Subset(collect, keys, used)
		assert.Subset(collect, named, keys)
	})
	return keys
}

func TestRetentionAndDeletionEmptyTheBucket(t *testing.T) {
	t.Parallel()
	bucket := t.TempDir()
	y := rig.Serve(t, append([]string{"--store", bucket}, eager...)...)
	producer, topics := connect(t, y), admin(t, y)
	names := []string{"by-time", "by-size", "compacted", "deleted", strings.Repeat("k", 249)}
	for range 3 {
		for _, name := range names {
			require.NoError(t, producer.ProduceSync(rig.Patient(t), &kgo.Record{Topic: name, Value: make([]byte, 10_000)}).FirstErr())
		}
		requireTidyBucket(t, y, bucket)
	}
	for name, settings := range map[string]string{"by-time": "retention.ms=1", "by-size": "retention.bytes=15000", "compacted": "cleanup.policy=compact retention.ms=1"} {
		for setting := range strings.FieldsSeq(settings) {
			key, value, _ := strings.Cut(setting, "=")
			_, err := topics.AlterTopicConfigs(rig.Patient(t), []kadm.AlterConfig{{Name: key, Value: &value}}, name)
			require.NoError(t, err)
		}
	}
	_, err := topics.DeleteTopics(rig.Patient(t), names[3:]...)
	require.NoError(t, err)
	rig.Eventually(t, func(c *assert.CollectT) {
		starts, err := topics.ListStartOffsets(t.Context(), names[:3]...)
		require.NoError(c, err)
		assert.Equal(c, []int64{3, 1, 0}, []int64{starts["by-time"][0].Offset, starts["by-size"][0].Offset, starts["compacted"][0].Offset})
		entries, err := os.ReadDir(bucket)
		require.NoError(c, err)
		assert.Len(c, entries, 5, "by-size, cluster.json, compacted, owner and snapshots")
	})
	assert.Len(t, slices.DeleteFunc(requireTidyBucket(t, y, bucket), func(key string) bool { return !strings.HasSuffix(key, ".log") }), 5)
}

func TestAnIdleBrokerMakesNoPuts(t *testing.T) {
	t.Parallel()
	store := rig.NewStore(t, rig.Seaweed)
	y := rig.Serve(t, append([]string{storeFlag(store)}, eager...)...)
	newLedger(t, y, 100).write(30)
	consumer := connect(t, y, kgo.ConsumeTopics("ledger"), kgo.ConsumerGroup("g"), kgo.AutoCommitInterval(100*time.Millisecond))
	for read := 0; read < 30; {
		fetches := consumer.PollFetches(rig.Patient(t))
		require.NoError(t, fetches.Err())
		read += fetches.NumRecords()
	}
	rig.Eventually(t, func(c *assert.CollectT) {
		require.NoError(c, consumer.CommitUncommittedOffsets(t.Context()))
		assert.Empty(c, store.Objects(t, faultproxy.KeyHas("/wal/")))
		assert.Len(c, store.Objects(t, faultproxy.KeyHas("/snapshots/")), 1)
	})
	time.Sleep(2 * ownership.Period) // The last change gets its token.
	// Kafka's Java consumer commits the same offsets for ever.
	writes, commit := len(store.Proxy.Seen(faultproxy.Is(faultproxy.Put, faultproxy.Create))), consumer.CommittedOffsets()
	for range 25 {
		consumer.CommitOffsetsSync(rig.Patient(t), commit, nil)
		time.Sleep(200 * time.Millisecond)
	}
	y.Kill()
	require.NoError(t, y.Start(t.Context()))
	consumer.CommitOffsetsSync(rig.Patient(t), commit, nil)
	time.Sleep(3 * time.Second)
	assert.Len(t, store.Proxy.Seen(faultproxy.Is(faultproxy.Put, faultproxy.Create)), writes)
}

func TestADirectoryAndABucketHaveOneOwnerEach(t *testing.T) {
	t.Parallel()
	bucket, otherBucket := t.TempDir(), t.TempDir()
	first := rig.Serve(t, "--store", bucket)
	rig.Serve(t, "--store", otherBucket)
	refused := func(want string, flags ...string) {
		y := rig.NewYarder(t, append([]string{"--data", first.DataDir()}, flags...)...)
		require.NoError(t, y.Launch())
		assert.Equal(t, 1, awaitExit(t, y))
		assert.Contains(t, y.Log(), want)
	}
	refused("another yarder process is using it", "--store", bucket)
	first.Kill()
	refused("belongs to cluster", "--store", otherBucket)
	refused("is not the store of this data directory", "--store", t.TempDir())
}

func TestABadRequestCostsItsConnectionOnly(t *testing.T) {
	t.Parallel()
	y := rig.Serve(t, "--max-connections=20", "--max-request-bytes=8MiB", "--buffer-bytes=4MiB", "--auto-create-topics=false")
	l := newLedger(t, y, 1000)
	stop := l.keepWriting(10, 10*time.Millisecond)
	dial := func(data string) net.Conn {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", y.Address)
		require.NoError(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		require.NoError(t, conn.SetDeadline(time.Now().Add(rig.Patience)))
		_, _ = io.WriteString(conn, data) // it may have been closed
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
	padding := strings.Repeat("\x00", 5000)
	stalled := dial(sized(8*mib, padding))
	for _, data := range []string{
		"GET / HTTP/1.1\r\n\r\n", sized(-1, ""), sized(8*mib+1, ""), sized(5*mib, "\x00\x03"+padding), sized(10, "\x7f\x7f"+padding[:8]),
		sized(14, "\x00\x03\x00\x01\x00\x00\x00\x01\xff\xff\x7f\xff\xff\xff"),
	} {
		requireClosed(dial(data))
	}
	requireClosed(stalled)
	for range 20 {
		dial("")
	}
	requireClosed(dial(""))
	awaitPage(t, y, "/metrics", 200, `(?s)reason="limit"\} \d.*reason="violation"\} 7\n`)
	stop()
	assert.Equal(t, l.sent.Load(), l.acknowledged.Load())
	assert.ErrorIs(t, l.client.ProduceSync(rig.Patient(t), &kgo.Record{Topic: "absent"}).FirstErr(), kerr.UnknownTopicOrPartition)
}

func TestClientsAreToldTheAdvertisedAddress(t *testing.T) {
	t.Parallel()
	y := rig.NewYarder(t)
	y.Flags = []string{"--advertise", strings.Replace(y.Address, "127.0.0.1", "localhost", 1)}
	require.NoError(t, y.Start(t.Context()))
	brokers, err := admin(t, y).ListBrokers(rig.Patient(t))
	require.NoError(t, err)
	assert.Equal(t, "localhost", brokers[0].Host)
}

func TestAConsumerWithLittleRoomStarvesNoPartition(t *testing.T) {
	t.Parallel()
	y := rig.Serve(t)
	l := newLedger(t, y, 1000)
	for range 30 {
		l.write(3)
	}
	seen := map[int32]bool{}
	client := connect(t, y)
	topics, err := kadm.NewClient(client).ListTopics(rig.Patient(t), "ledger")
	require.NoError(t, err)
	request := &kmsg.FetchRequest{MaxBytes: 1, Topics: []kmsg.FetchRequestTopic{{TopicID: topics["ledger"].ID}}}
	for p := range int32(ledgerPartitions) {
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, kmsg.FetchRequestTopicPartition{Partition: p, PartitionMaxBytes: mib})
	}
	for range ledgerPartitions {
		response, err := request.RequestWith(rig.Patient(t), client.Broker(1))
		require.NoError(t, err)
		for _, p := range response.Topics[0].Partitions {
			seen[p.Partition] = seen[p.Partition] || len(p.RecordBatches) > 0
		}
	}
	assert.Equal(t, map[int32]bool{0: true, 1: true, 2: true}, seen)
}
