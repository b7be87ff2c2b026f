package broker_test

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/internal/storage/pack"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
	"github.com/yarder-project/yarder/test/workload"
)

func TestKafkasOwnToolsWork(t *testing.T) {
	t.Parallel()
	broker := rig.Serve(t, eager...)
	run := func(stdin, line string) string {
		tool, rest, _ := strings.Cut(line, " ")
		return rig.KafkaTool(t, stdin, tool+" --bootstrap-server "+broker.Address+" "+rest)
	}

	run("", "TopicCommand --create --topic a --partitions 1 --replication-factor 3 --config cleanup.policy=compact,delete")
	run("1\tone\n2\ttwo\n3\tthree\n", "ConsoleProducer --topic a --compression-codec snappy --reader-property parse.key=true")
	assert.Equal(t, "one\ntwo\n", run("", "consumer.ConsoleConsumer --topic a --from-beginning --group g --max-messages 2"))
	assert.Regexp(t, `g +a +0 +2 +3 +1 `, run("", "consumer.group.ConsumerGroupCommand --describe --group g"))
	awaitPage(t, broker, "/metrics", 200, `yarder_consumer_group_lag\{group="g",topic="a"\} 1\n`)
	run("", "consumer.group.ConsumerGroupCommand --reset-offsets --group g --topic a --to-offset 1 --execute")
	const asStaticMember = " --command-property group.instance.id=pod-0"
	assert.Equal(t, "two\nthree\n", run("", "consumer.ConsoleConsumer --topic a --group g --max-messages 2"+asStaticMember))
	assert.Equal(t, "g\n", run("", "consumer.group.ConsumerGroupCommand --list"))

	configs := "kafka.admin.ConfigCommand --entity-type topics --entity-name a "
	run("", configs+"--alter --add-config retention.ms=3600000")
	assert.Contains(t, run("", configs+"--describe"), "retention.ms=3600000")
	run("", "TopicCommand --alter --topic a --partitions 2")
	assert.Regexp(t, `PartitionCount: 2.*retention.ms=3600000`, run("", "TopicCommand --describe --topic a"))

	offsets := filepath.Join(t.TempDir(), "offsets.json")
	const deletion = `{"version": 1, "partitions": [{"topic": "a", "partition": 0, "offset": 2}]}`
	require.NoError(t, os.WriteFile(offsets, []byte(deletion), 0o600))
	assert.Contains(t, run("", "DeleteRecordsCommand --offset-json-file "+offsets), "low_watermark: 2")
	assert.Equal(t, "a:0:2\na:1:0\n", run("", "GetOffsetShell --topic a --time earliest"))

	const produce = "ProducerPerformance --topic perf --num-records 10000 --record-size 200 --throughput -1 "
	assert.Contains(t, run("", produce+"--command-property compression.type=lz4"), "10000 records sent")
	assert.Contains(t, run("", produce+"--transaction-duration-ms 100 --command-property compression.type=zstd"), "10000 records sent")
	assert.Regexp(t, `, 20000, `, run("", "ConsumerPerformance --topic perf --num-records 20000"))
	assert.Contains(t, run("", "TransactionsCommand list"), "CompleteCommit")
	run("", "TopicCommand --delete --topic a")
	assert.Equal(t, "__consumer_offsets\nperf\n", run("", "TopicCommand --list"))
}

func TestTheJavaClientCopiesExactlyOnceThroughAborts(t *testing.T) {
	t.Parallel()
	broker := rig.Serve(t, eager...)
	ledger := newLedger(t, broker, 10)
	ledger.write(3000)

	rig.KafkaTool(t, "", "TransactionalMessageCopier --broker-list "+broker.Address+
		" --input-topic ledger --input-partition 0 --output-topic copy --consumer-group copier --transactional-id copier"+
		" --transaction-size 40 --max-messages 1000 --enable-random-aborts --use-group-metadata")

	var want strings.Builder
	for offset := range int64(1000) {
		fmt.Fprintf(&want, "%s\n", ledger.valueAt(0, offset))
	}
	copied := rig.KafkaTool(t, "", "consumer.ConsoleConsumer --bootstrap-server "+broker.Address+
		" --topic copy --from-beginning --isolation-level read_committed --max-messages 1000")
	assert.Equal(t, want.String(), copied)
}

func TestKcatWorks(t *testing.T) {
	t.Parallel()
	broker := rig.Serve(t, eager...)
	kcat := func(stdin, line string) string {
		cmd := exec.Command("kcat", strings.Fields("-b "+broker.Address+" "+line)...)
		cmd.Stdin = strings.NewReader(stdin)
		stdout, _ := rig.Output(t, 0, cmd)
		return stdout
	}

	var want string
	codecs := slices.Sorted(maps.Keys(workload.Codecs))
	for _, codec := range codecs {
		line := strings.Repeat(codec, 100) + "\n"
		kcat(line, "-P -t a -X enable.idempotence=true -X compression.codec="+codec)
		want += line
	}
	kcat("last\n", "-P -t a -X transactional.id=kcat")
	want += "last\n"

	assert.Equal(t, want, kcat("", "-C -t a -e"))
	assert.Equal(t, want, kcat("", "-G g -X auto.offset.reset=earliest -e a"))
	assert.Empty(t, kcat("", "-G g -X auto.offset.reset=earliest -e a"))
	assert.Equal(t, "a [0] offset 0\n", kcat("", "-Q -t a:0:1"))
	assert.Contains(t, kcat("", "-L"), `topic "a" with 1 partitions`)

	// librdkafka silently leaves a batch uncompressed if it thinks that the broker lacks the codec.
	used := map[uint8]bool{}
	consumer := connect(t, broker, kgo.ConsumeTopics("a"))
	for len(used) < len(codecs) {
		fetches := consumer.PollFetches(rig.Patient(t))
		require.NoError(t, fetches.Err(), "librdkafka used only the codecs %v", used)
		fetches.EachRecord(func(r *kgo.Record) { used[r.Attrs.CompressionType()] = true })
	}
}

func TestKafkasDumpLogSegmentsAcceptsARunOfAPackAfterCompaction(t *testing.T) {
	t.Parallel()
	broker := rig.Serve(t, "--wal-file-age=2s", "--roll-age=1s")
	producer := connect(t, broker,
		kgo.TransactionalID("x"), kgo.DefaultProduceTopic("a"), kgo.ProducerBatchCompression(kgo.GzipCompression()))
	settings := map[string]*string{"cleanup.policy": new("compact"), "max.compaction.lag.ms": new("100")}
	_, err := kadm.NewClient(producer).CreateTopic(rig.Patient(t), 1, 1, settings, "a")
	require.NoError(t, err)
	const transactions = 30
	for i := range transactions {
		require.NoError(t, producer.BeginTransaction())
		superseded := kgo.KeySliceRecord([]byte("shared"), workload.Value(uint64(i), 8000))
		tombstone := kgo.KeySliceRecord(fmt.Append(nil, "key", i), nil)
		require.NoError(t, producer.ProduceSync(rig.Patient(t), superseded, tombstone).FirstErr())
		commit := kgo.TransactionEndTry(i%3 > 0)
		require.NoError(t, producer.EndTransaction(rig.Patient(t), commit))
	}
	// A run is record batches and nothing else, as a segment's log is.
	log := filepath.Join(t.TempDir(), "00000000000000000000.log")
	rig.Eventually(t, func(c *assert.CollectT) {
		packs, _ := filepath.Glob(filepath.Join(broker.DataDir(), "bucket", "packs", "*"))
		for _, path := range packs {
			data, err := os.ReadFile(path)
			require.NoError(c, err)
			index, err := pack.ParseIndex(data, int64(len(data)))
			require.NoError(c, err)
			if run := index.Runs[0]; run.Base == 0 && run.CompactedEnd == 3*transactions {
				require.NoError(c, os.WriteFile(log, data[run.Position:][:run.Size], 0o600))
			}
		}
		require.FileExists(c, log)
	})
	// The tool warns of the gaps between offsets, as it does for any compacted log.
	dump, _ := rig.Output(t, 0, rig.KafkaCommand(t, "kafka.tools.DumpLogSegments --deep-iteration --print-data-log --files "+log))

	assert.NotContains(t, dump, "isvalid: false")
	assert.Equal(t, 1, strings.Count(dump, "key: shared"))
	assert.Equal(t, 20, strings.Count(dump, "key: key"), "the tombstones of the committed transactions")
	assert.Regexp(t, `endTxnMarker: COMMIT`, dump)
	assert.Regexp(t, `deleteHorizonMs: OptionalLong\[\d+\]`, dump)
}

func TestFranzGoCopiesExactlyOnceInAGroupOnBothWALs(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"disk", "bucket"} {
		broker := rig.Serve(t, append([]string{"--wal", kind, "--default-partitions=3"}, eager...)...)
		ledger := newLedger(t, broker, 10)
		ledger.write(600)
		_, err := admin(t, broker).CreateTopic(rig.Patient(t), -1, -1, nil, "copy")
		require.NoError(t, err)

		copyLedger(t, broker, 600)

		var next [ledgerPartitions]int64
		consumer := connect(t, broker, kgo.ConsumeTopics("copy"), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
		for next != [ledgerPartitions]int64{200, 200, 200} {
			fetches := consumer.PollFetches(rig.Patient(t))
			require.NoError(t, fetches.Err())
			for record := range fetches.RecordsAll() {
				require.Equal(t, ledger.valueAt(record.Partition, next[record.Partition]), record.Value, kind)
				next[record.Partition]++
			}
		}
	}
}

// copyLedger copies count records from "ledger" to "copy" in a read-process-write loop that aborts every fourth transaction.
func copyLedger(t *testing.T, broker *servers.Yarder, count int) {
	session, err := kgo.NewGroupTransactSession(
		kgo.SeedBrokers(broker.Address),
		kgo.TransactionalID("x"),
		kgo.ConsumerGroup("g"),
		kgo.ConsumeTopics("ledger"),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
	)
	require.NoError(t, err)
	defer session.Close()

	copied := 0
	for round := 0; copied < count; round++ {
		records := session.PollRecords(rig.Patient(t), 100).Records()
		require.NoError(t, session.Begin())
		for _, record := range records {
			session.Produce(t.Context(), &kgo.Record{Topic: "copy", Partition: record.Partition, Value: record.Value}, nil)
		}
		require.NoError(t, session.Client().Flush(rig.Patient(t)))

		committed, err := session.End(rig.Patient(t), kgo.TransactionEndTry(round%4 != 1))
		require.NoError(t, err)
		if committed {
			copied += len(records)
		}
	}
}
