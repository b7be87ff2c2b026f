package tools_test

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/internal/storage/archive"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
	"github.com/yarder-project/yarder/test/workload"
)

// The first leader has Aiven's plugin, and the second Yarder's. The bucket is encrypted.
func TestAttachGivesWhatKafkaGaveBeforeItWasDestroyed(t *testing.T) {
	t.Parallel()
	rig.Needs(t, "kcat")
	aiven, err := servers.AivenJars(t.Context())
	require.NoError(t, err)
	root := t.TempDir()
	plugin := rig.Merge(rig.Forms(t)["compressed and encrypted"], map[string]string{"storage.backend.class": inFolders, "storage.root": root, "key.prefix": "tiered/", "chunk.size": "65536"})
	first := rig.StartKafka(t, servers.KafkaConfig{Settings: map[string]string{
		"remote.log.storage.manager.class.name": "io.aiven.kafka.tieredstorage.RemoteStorageManager", "remote.log.storage.manager.class.path": filepath.Join(aiven, "*"),
	}}, plugin)
	second := rig.StartKafka(t, servers.KafkaConfig{Join: first}, rig.Merge(plugin, map[string]string{"yarder.state.dir": t.TempDir()}))
	config := "--kafka-config " + first.Properties()

	var producers []*kgo.Client
	for _, id := range []string{"a", "b"} {
		client, err := kgo.NewClient(kgo.SeedBrokers(first.Address), kgo.TransactionalID(id), kgo.DefaultProduceTopic("orders"), kgo.TransactionTimeout(5*time.Minute),
			kgo.ProducerBatchCompression(map[string]kgo.CompressionCodec{"a": kgo.NoCompression(), "b": kgo.Lz4Compression()}[id]), kgo.MetadataMinAge(50*time.Millisecond))
		require.NoError(t, err)
		defer client.Close()
		producers = append(producers, client)
	}
	admin := kadm.NewClient(producers[0])
	_, err = admin.CreateTopic(rig.Patient(t), 1, 2, map[string]*string{"remote.storage.enable": new("true"), "segment.bytes": new("1048576")}, "orders")
	require.NoError(t, err)
	seed := uint64(0)
	// The two producers' transactions overlap, and run across segments.
	transact := func(rounds int) {
		for round := range rounds {
			for turn := range 8 {
				if seed++; turn < 2 {
					require.NoError(t, producers[turn].BeginTransaction())
				}
				r := &kgo.Record{Key: fmt.Append(nil, seed), Value: []byte(strings.ReplaceAll(string(workload.Value(seed, 90_000)), "\n", " "))}
				require.NoError(t, producers[turn%2].ProduceSync(rig.Patient(t), r).FirstErr())
			}
			require.NoError(t, producers[0].EndTransaction(rig.Patient(t), round%3 != 0))
			require.NoError(t, producers[1].EndTransaction(rig.Patient(t), round%2 == 0))
		}
	}
	awaitTiered := func(from *servers.Kafka) {
		rig.Eventually(t, func(c *assert.CollectT) {
			local := (&workload.Topic{Name: "orders"}).LocalSegments(from, 0)
			assert.Regexp(c, fmt.Sprintf(`orders +0 +\d+ +0 +%d `, local[len(local)-1]-1), yarder(c, 0, "ls", config))
		})
	}
	consume := func(address, level string, limit int) (java, kcat []string) {
		kcatOut, _ := rig.Output(t, 0, exec.Command("kcat", "-b", address, "-C", "-t", "orders", "-e", "-X", "isolation.level="+level, "-f", `%o %T %k %s\n`))
		kcat = strings.Split(strings.TrimSpace(kcatOut), "\n")
		return strings.Split(strings.TrimSpace(rig.KafkaTool(t, "", fmt.Sprint("consumer.ConsoleConsumer --topic orders --from-beginning --bootstrap-server ", address,
			" --isolation-level ", level, " --max-messages ", min(limit, len(kcat)),
			" --formatter-property print.offset=true --formatter-property print.timestamp=true --formatter-property print.key=true --formatter-property print.epoch=true"))), "\n"), kcat
	}
	printed := func(level string) (lines []string) {
		for _, r := range cat(t, 0, "orders --isolation-level "+level+" "+config) {
			lines = append(lines, fmt.Sprintf("%d %d %s %s", r.Offset, r.Timestamp, r.Key, r.Value))
		}
		return lines
	}
	same := func(want, got []string, what string) {
		require.Greater(t, len(got), len(want)/2, what)
		for i := range got {
			require.True(t, want[i] == got[i], "%s: %.80s, not %.80s", what, got[i], want[i])
		}
	}

	rig.Lead(t, admin, "orders", 1, 2)
	transact(7)
	awaitTiered(first)
	onlyAivens, early := map[string][]string{}, reported[archive.Verification](t, 0, "verify", config)
	require.Empty(t, rig.Closings(second.Process, "copy"))
	for _, level := range isolationLevels {
		onlyAivens[level] = printed(level)
	}
	rig.Lead(t, admin, "orders", 2, 1)
	transact(5)
	awaitTiered(second)
	kafkaJava, kafkaKcat := map[string][]string{}, map[string][]string{}
	for _, level := range isolationLevels {
		kafkaJava[level], kafkaKcat[level] = consume(first.Address, level, 1000)
		require.Equal(t, kafkaKcat[level][:len(onlyAivens[level])], onlyAivens[level])
	}
	first.Kill()
	second.Kill()

	before := files(t, root)
	y := rig.Serve(t, append(strings.Fields(config), "--attach")...)
	for _, level := range isolationLevels {
		lines := printed(level)
		java, kcat := consume(y.Address, level, len(lines))
		assert.Equal(t, []int{len(lines), len(lines)}, []int{len(java), len(kcat)})
		same(kafkaKcat[level], lines, "cat")
		same(kafkaKcat[level], kcat, "kcat")
		same(kafkaJava[level], java, "Java")
	}
	verdict := reported[archive.Verification](t, 0, "verify", config)
	assert.Greater(t, verdict.Segments, early.Segments)
	assert.GreaterOrEqual(t, verdict.Records, int64(len(printed("read_uncommitted"))))
	assert.Contains(t, yarder(t, 1, "cat orders --store", root), `"k1"`)
	assert.Len(t, files(t, root), len(before))
}
