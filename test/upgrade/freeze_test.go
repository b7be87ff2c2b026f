//go:build freeze

package upgrade_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
	"github.com/yarder-project/yarder/test/workload"
)

// TestFreezeTheLastRelease has the last release write its fixtures into testdata. See the README there.
func TestFreezeTheLastRelease(t *testing.T) {
	binary, err := servers.LastReleaseBinary(t.Context())
	require.NoError(t, err)
	home := filepath.Join("testdata", servers.LastRelease)
	require.NoDirExists(t, home, "a release's fixtures are never written again")

	t.Run("lone", func(t *testing.T) {
		w := newWriter(t, binary, 1)
		w.writeStages()
		w.save(filepath.Join(home, "lone"))
		require.NoError(t, os.CopyFS(filepath.Join(home, "lone", "data"), os.DirFS(w.brokers[0].DataDir())))
	})
	t.Run("cluster", func(t *testing.T) {
		database := rig.NewDatabase(t)
		w := newWriter(t, binary, 2, "--catalog="+database)
		w.writeStages()
		w.save(filepath.Join(home, "cluster"))
		dump, _ := rig.Output(t, 0, exec.Command(rig.Program(t, "pg_dump"), "--no-owner", "--no-privileges", "--inserts", database))
		// Only psql knows the lines that begin with a backslash.
		dump = regexp.MustCompile(`(?m)^\\(un)?restrict .*\n`).ReplaceAllString(dump, "")
		require.NoError(t, os.WriteFile(filepath.Join(home, "cluster", "catalog.sql"), []byte(dump), 0o600))
	})
}

// A writer fills brokers of the release, and notes what they acknowledge.
type writer struct {
	t        *testing.T
	brokers  []*servers.Yarder
	flags    []string
	bucket   string
	options  clientOptions
	admin    *kadm.Client
	stage    stage
	contents contents
}

func newWriter(t *testing.T, binary string, brokers int, flags ...string) *writer {
	w := &writer{t: t, bucket: t.TempDir()}
	w.flags = slices.Concat(flags, fixtureFlags(t), []string{"--store=" + w.bucket, "--wal-file-bytes=16KiB"})
	for range brokers {
		broker := rig.NewYarder(t)
		broker.Binary = binary
		w.brokers = append(w.brokers, broker)
	}
	w.options = asAdmin(w.brokers[0].Address)
	w.admin = kadm.NewClient(w.options.connect(t))
	return w
}

func (w *writer) writeStages() {
	w.begin(inSegments, "--wal-file-age=100ms", "--roll-age=1s", "--garbage-grace=1s", "--snapshot-interval=100ms")
	w.createTopics()
	w.createUserAndACLs()
	w.writeRecordsAndOffsets()
	w.deleteFirstRecord()
	w.writeOddRecords()
	rig.Eventually(w.t, func(c *assert.CollectT) {
		files, err := filepath.Glob(filepath.Join(w.bucket, "wal", "*"))
		require.NoError(c, err)
		assert.Empty(c, files)
		segments, err := filepath.Glob(filepath.Join(w.bucket, "compacted-*", "0", "*.rsm-manifest"))
		require.NoError(c, err)
		assert.NotEmpty(c, segments)
	})

	w.begin(inBucketWAL, "--wal-file-age=100ms", "--roll-age=1h", "--snapshot-interval=1h")
	w.writeRecordsAndOffsets()
	w.transact("open-early", open, 1)

	w.begin(beforeKill, "--wal-file-age=1h", "--roll-age=1h", "--snapshot-interval=1h")
	w.joinLiveGroup()
	w.writeRecordsAndOffsets()
	w.transact("open-late", open, 0, 1)
	// This takes the newest WAL file over the least --roll-bytes, so that a test can have every file rewritten as segments
	// without waiting for its age.
	w.produce(w.options.connect(w.t), committed, &kgo.Record{Topic: orders, Value: workload.Value(1, 4000)})
	for _, broker := range w.brokers {
		broker.Kill()
	}
}

// begin drains the brokers of the last stage, and starts them with these flags.
func (w *writer) begin(next stage, flags ...string) {
	w.stage = next
	for _, broker := range w.brokers {
		if broker.Process != nil {
			broker.Stop(rig.Patience)
		}
	}
	for _, broker := range w.brokers {
		broker.Flags = slices.Concat(w.flags, flags)
		require.NoError(w.t, broker.Start(w.t.Context()))
	}
}

func (w *writer) createTopics() {
	w.contents.Topics = []storedTopic{
		{Name: orders, Starts: []int64{0, 0}, Configs: map[string]string{"retention.ms": "-1", "max.message.bytes": "500000"}},
		{Name: "compacted", Starts: []int64{0}, Configs: map[string]string{"retention.ms": "-1", "cleanup.policy": "compact"}},
		{Name: "empty.topic", Starts: []int64{0, 0, 0}, Configs: map[string]string{"retention.ms": "-1"}},
	}
	for i, topic := range w.contents.Topics {
		configs := map[string]*string{}
		for name, value := range topic.Configs {
			configs[name] = &value
		}
		created, err := w.admin.CreateTopic(rig.Patient(w.t), int32(len(topic.Starts)), 1, configs, topic.Name)
		require.NoError(w.t, err)
		w.contents.Topics[i].ID = created.ID
	}
	metadata, err := w.admin.BrokerMetadata(rig.Patient(w.t))
	require.NoError(w.t, err)
	w.contents.Cluster = metadata.Cluster
}

func (w *writer) createUserAndACLs() {
	for _, mechanism := range []kadm.ScramMechanism{kadm.ScramSha256, kadm.ScramSha512} {
		user := kadm.UpsertSCRAM{User: alice, Mechanism: mechanism, Iterations: 4096, Password: alicePassword}
		altered, err := w.admin.AlterUserSCRAMs(rig.Patient(w.t), nil, []kadm.UpsertSCRAM{user})
		require.NoError(w.t, err)
		require.NoError(w.t, altered.Error())
	}
	for _, acls := range []*kadm.ACLBuilder{
		kadm.NewACLs().Allow("User:alice").Topics("ord").ResourcePatternType(kadm.ACLPatternPrefixed).Operations(kadm.OpRead, kadm.OpWrite),
		kadm.NewACLs().Deny("User:alice").DenyHosts("127.0.0.1", "::1").Topics(orders).
			ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpWrite),
		kadm.NewACLs().Allow("User:CN=bob,O=Example").Groups("*").TransactionalIDs("bob").Clusters().
			ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpDescribe),
	} {
		results, err := w.admin.CreateACLs(rig.Patient(w.t), acls)
		require.NoError(w.t, err)
		for _, result := range results {
			require.NoError(w.t, result.Err)
		}
	}
	w.contents.ACLs = describeACLs(w.t, w.admin)
	require.Len(w.t, w.contents.ACLs, 7)
}

// produce sends one record in a batch of its own.
func (w *writer) produce(client *kgo.Client, end outcome, record *kgo.Record) storedRecord {
	require.NoError(w.t, client.ProduceSync(rig.Patient(w.t), record).FirstErr())
	stored := storedRecord{seenRecord: seen(record), Stage: w.stage, Outcome: end}
	w.contents.Records = append(w.contents.Records, stored)
	return stored
}

// order returns a new record, whose value is long enough to be compressed.
func (w *writer) order(partition int32, label string) *kgo.Record {
	number := len(w.contents.Records)
	return &kgo.Record{
		Topic:     orders,
		Partition: partition,
		Key:       fmt.Append(nil, "key ", number),
		Value:     []byte(label + strings.Repeat(".", 80)),
		Headers:   []kgo.RecordHeader{{Key: "number", Value: fmt.Append(nil, number)}},
		Timestamp: time.Date(2026, time.January, 1, 0, 0, number, 0, time.UTC),
	}
}

func (w *writer) writeRecordsAndOffsets() {
	for i, codec := range slices.Sorted(maps.Keys(workload.Codecs)) {
		producer := w.options.connect(w.t, kgo.ProducerBatchCompression(workload.Codecs[codec]))
		w.produce(producer, committed, w.order(int32(i%2), codec))
	}
	w.transact("payments", committed, 0, 1)
	w.transact("payments", aborted, 0, 1)

	producer := w.options.connect(w.t)
	for sequence := range int32(2) {
		w.contents.LastIdempotent = w.produce(producer, committed, w.order(0, "idempotent"))
		w.contents.LastSequence = sequence
	}

	commit := storedCommit{
		Group:    "readers",
		Offset:   int64(w.stage),
		Metadata: fmt.Sprint("stage ", w.stage),
		Stage:    w.stage,
		Outcome:  committed,
	}
	var offsets kadm.Offsets
	offsets.Add(kadm.Offset{Topic: orders, At: commit.Offset, LeaderEpoch: -1, Metadata: commit.Metadata})
	require.NoError(w.t, w.admin.CommitAllOffsets(rig.Patient(w.t), commit.Group, offsets))
	w.contents.Commits = append(w.contents.Commits, commit)
}

// transact writes a record to each of the partitions, and an offset of the group that is named as the transaction is.
func (w *writer) transact(id string, end outcome, partitions ...int32) {
	ctx := rig.Patient(w.t)
	producer := w.options.connect(w.t, kgo.TransactionalID(id), kgo.TransactionTimeout(15*time.Minute))
	require.NoError(w.t, producer.BeginTransaction())
	var last storedRecord
	for _, partition := range partitions {
		last = w.produce(producer, end, w.order(partition, string(end)))
	}

	commit := storedCommit{Group: id, Offset: last.Offset, Metadata: string(end), Stage: w.stage, Outcome: end}
	request := kmsg.NewPtrTxnOffsetCommitRequest()
	request.TransactionalID = id
	request.Group = commit.Group
	request.ProducerID = last.ProducerID
	request.ProducerEpoch = last.ProducerEpoch
	request.Topics = []kmsg.TxnOffsetCommitRequestTopic{{
		Topic:      orders,
		Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: commit.Offset, LeaderEpoch: -1, Metadata: &commit.Metadata}},
	}}
	response, err := request.RequestWith(ctx, producer)
	require.NoError(w.t, err)
	require.Zero(w.t, response.Topics[0].Partitions[0].ErrorCode)
	w.contents.Commits = append(w.contents.Commits, commit)

	if end == open {
		w.contents.Open = append(w.contents.Open, openTransaction{ID: id, ProducerID: last.ProducerID, ProducerEpoch: last.ProducerEpoch})
		return
	}
	require.NoError(w.t, producer.EndTransaction(ctx, end == committed))
}

// deleteFirstRecord moves the log start offset of partition 1 past its first record.
func (w *writer) deleteFirstRecord() {
	var offsets kadm.Offsets
	offsets.AddOffset(orders, 1, 1, -1)
	deleted, err := w.admin.DeleteRecords(rig.Patient(w.t), offsets)
	require.NoError(w.t, err)
	require.NoError(w.t, deleted.Error())
	w.contents.Topics[0].Starts[1] = 1
	w.contents.Records = slices.DeleteFunc(w.contents.Records, func(r storedRecord) bool { return r.Partition == 1 && r.Offset == 0 })
}

// writeOddRecords writes what 251a3f1 accepts and Kafka refuses: no key on a compacted topic, and a timestamp far ahead.
func (w *writer) writeOddRecords() {
	producer := w.options.connect(w.t)
	w.produce(producer, committed, &kgo.Record{Topic: "compacted", Value: []byte("no key")})
	future := time.Date(2200, time.January, 1, 0, 0, 0, 0, time.UTC)
	w.produce(producer, committed, &kgo.Record{Topic: "compacted", Key: []byte("k"), Value: []byte("far ahead"), Timestamp: future})
}

// joinLiveGroup starts a member that commits the first record of partition 0, and stays in its group.
func (w *writer) joinLiveGroup() {
	ctx := rig.Patient(w.t)
	member := w.options.connect(w.t, kgo.ConsumerGroup(liveGroup), kgo.ConsumeTopics(orders), kgo.DisableAutoCommit(),
		kgo.SessionTimeout(6*time.Second), kgo.HeartbeatInterval(time.Second))
	for {
		fetches := member.PollFetches(ctx)
		require.NoError(w.t, fetches.Err())
		for record := range fetches.RecordsAll() {
			if record.Partition != 0 {
				continue
			}
			require.NoError(w.t, member.CommitRecords(ctx, record))
			// franz-go commits its member id as the metadata.
			id, _ := member.GroupMetadata()
			commit := storedCommit{Group: liveGroup, Offset: record.Offset + 1, Metadata: id, Stage: w.stage, Outcome: committed}
			w.contents.Commits = append(w.contents.Commits, commit)
			return
		}
	}
}

// save writes the bucket and contents.json into dir.
func (w *writer) save(dir string) {
	require.NoError(w.t, os.CopyFS(filepath.Join(dir, "bucket"), os.DirFS(w.bucket)))
	text, err := json.MarshalIndent(w.contents, "", " ")
	require.NoError(w.t, err)
	require.NoError(w.t, os.WriteFile(filepath.Join(dir, "contents.json"), append(text, '\n'), 0o600))
}
