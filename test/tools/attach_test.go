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

	"github.com/yarder-project/yarder/internal/tools/verify"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
	"github.com/yarder-project/yarder/test/workload"
)

// Two producers write to "orders" in transactions that overlap, and run across segments.
type twoProducers struct {
	clients []*kgo.Client
	sent    uint64
}

func newTwoProducers(t *testing.T, address string) *twoProducers {
	p := &twoProducers{}
	newClient := func(id string, codec kgo.CompressionCodec) {
		client, err := kgo.NewClient(
			kgo.SeedBrokers(address),
			kgo.TransactionalID(id),
			kgo.DefaultProduceTopic("orders"),
			kgo.TransactionTimeout(5*time.Minute),
			kgo.ProducerBatchCompression(codec),
			kgo.MetadataMinAge(50*time.Millisecond))
		require.NoError(t, err)
		t.Cleanup(client.Close)
		p.clients = append(p.clients, client)
	}
	newClient("a", kgo.NoCompression())
	newClient("b", kgo.Lz4Compression())
	return p
}

// transact has each producer make so many transactions, of which some commit and some abort.
func (p *twoProducers) transact(t *testing.T, rounds int) {
	for round := range rounds {
		for turn := range 8 {
			client := p.clients[turn%2]
			if turn < 2 {
				require.NoError(t, client.BeginTransaction())
			}
			p.sent++
			value := strings.ReplaceAll(string(workload.Value(p.sent, 90_000)), "\n", " ")
			record := &kgo.Record{Key: fmt.Append(nil, p.sent), Value: []byte(value)}
			require.NoError(t, client.ProduceSync(rig.Patient(t), record).FirstErr())
		}
		require.NoError(t, p.clients[0].EndTransaction(rig.Patient(t), round%3 != 0))
		require.NoError(t, p.clients[1].EndTransaction(rig.Patient(t), round%2 == 0))
	}
}

// consumeOrders returns the lines that Kafka's console consumer and kcat print. The former stops after limit records.
func consumeOrders(t *testing.T, address, level string, limit int) (java, kcat []string) {
	kcatCommand := exec.Command("kcat", "-b", address, "-C", "-t", "orders", "-e", "-X", "isolation.level="+level, "-f", `%o %T %k %s\n`)
	kcatOut, _ := rig.Output(t, 0, kcatCommand)
	kcat = strings.Split(strings.TrimSpace(kcatOut), "\n")

	javaOut := rig.KafkaTool(t, "", fmt.Sprint(
		"consumer.ConsoleConsumer --topic orders --from-beginning --bootstrap-server ", address,
		" --isolation-level ", level, " --max-messages ", min(limit, len(kcat)),
		" --formatter-property print.offset=true --formatter-property print.timestamp=true",
		" --formatter-property print.key=true --formatter-property print.epoch=true"))
	return strings.Split(strings.TrimSpace(javaOut), "\n"), kcat
}

// requireMostOf requires that got is the beginning of want, and more than half of it. The rest was never tiered.
func requireMostOf(t *testing.T, want, got []string, what string) {
	require.Greater(t, len(got), len(want)/2, what)
	for i := range got {
		require.True(t, want[i] == got[i], "%s: %.80s, not %.80s", what, got[i], want[i])
	}
}

// The first leader has Aiven's plugin, and the second Yarder's. The bucket is encrypted.
func TestAttachGivesWhatKafkaGaveBeforeItWasDestroyed(t *testing.T) {
	t.Parallel()
	rig.Needs(t, "kcat")
	aiven, err := servers.AivenJars(t.Context())
	require.NoError(t, err)
	root := t.TempDir()
	plugin := rig.Merge(rig.Forms(t)["compressed and encrypted"], map[string]string{
		"storage.backend.class": directoryBackend,
		"storage.root":          root,
		"key.prefix":            "tiered/",
		"chunk.size":            "65536",
	})
	first := rig.StartKafka(t, servers.KafkaConfig{Settings: map[string]string{
		"remote.log.storage.manager.class.name": "io.aiven.kafka.tieredstorage.RemoteStorageManager",
		"remote.log.storage.manager.class.path": filepath.Join(aiven, "*"),
	}}, plugin)
	second := rig.StartKafka(t, servers.KafkaConfig{Join: first}, rig.Merge(plugin, map[string]string{"yarder.state.dir": t.TempDir()}))
	config := "--kafka-config " + first.Properties()

	producers := newTwoProducers(t, first.Address)
	admin := kadm.NewClient(producers.clients[0])
	topicConfigs := map[string]*string{"remote.storage.enable": new("true"), "segment.bytes": new("1048576")}
	_, err = admin.CreateTopic(rig.Patient(t), 1, 2, topicConfigs, "orders")
	require.NoError(t, err)

	awaitTiered := func(from *servers.Kafka) {
		rig.Eventually(t, func(c *assert.CollectT) {
			local := (&workload.Topic{Name: "orders"}).LocalSegments(from, 0)
			assert.Regexp(c, fmt.Sprintf(`orders +0 +\d+ +0 +%d `, local[len(local)-1]-1), yarder(c, 0, "ls", config))
		})
	}
	// printed returns what yarder cat finds in the bucket, in the form of kcat's lines.
	printed := func(level string) (lines []string) {
		for _, r := range cat(t, 0, "orders --isolation-level "+level+" "+config) {
			lines = append(lines, fmt.Sprintf("%d %d %s %s", r.Offset, r.Timestamp, r.Key, r.Value))
		}
		return lines
	}

	rig.Lead(t, admin, "orders", 1, 2)
	producers.transact(t, 7)
	awaitTiered(first)
	onlyAivens := map[string][]string{}
	early := reported[verify.Result](t, 0, "verify", config)
	require.Empty(t, rig.Closings(second.Process, "copy"))
	for _, level := range isolationLevels {
		onlyAivens[level] = printed(level)
	}

	rig.Lead(t, admin, "orders", 2, 1)
	producers.transact(t, 5)
	awaitTiered(second)
	kafkaJava, kafkaKcat := map[string][]string{}, map[string][]string{}
	for _, level := range isolationLevels {
		kafkaJava[level], kafkaKcat[level] = consumeOrders(t, first.Address, level, 1000)
		require.Equal(t, kafkaKcat[level][:len(onlyAivens[level])], onlyAivens[level])
	}
	first.Kill()
	second.Kill()

	before := files(t, root)
	broker := rig.Serve(t, append(strings.Fields(config), "--attach")...)
	for _, level := range isolationLevels {
		lines := printed(level)
		java, kcat := consumeOrders(t, broker.Address, level, len(lines))
		assert.Equal(t, len(lines), len(java))
		assert.Equal(t, len(lines), len(kcat))
		requireMostOf(t, kafkaKcat[level], lines, "cat")
		requireMostOf(t, kafkaKcat[level], kcat, "kcat")
		requireMostOf(t, kafkaJava[level], java, "Java")
	}

	verified := reported[verify.Result](t, 0, "verify", config)
	assert.Greater(t, verified.Segments, early.Segments)
	assert.GreaterOrEqual(t, verified.Records, int64(len(printed("read_uncommitted"))))
	assert.Contains(t, yarder(t, 1, "cat orders --store", root), `"k1"`)
	assert.Len(t, files(t, root), len(before))
}
