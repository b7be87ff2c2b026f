package kafka_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/jvm"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

// requireEachCopyClosedOnce waits until every copy that started has exactly one closing line.
func requireEachCopyClosedOnce(t *testing.T, broker *servers.Kafka) {
	t.Helper()
	rig.Eventually(t, func(c *assert.CollectT) {
		started := rig.Lines(broker.Process, " copy started ")
		closings := strings.Join(rig.Closings(broker.Process, "copy"), "\n")
		require.NotEmpty(c, started)
		for _, line := range started {
			_, segment, _ := strings.Cut(line, " segment=")
			assert.Equal(c, 1, strings.Count(closings, segment), line)
		}
	})
}

func TestAPartitionGoesOnTieringAfterAnyFault(t *testing.T) {
	t.Parallel()
	store, agent := rig.NewStore(t, rig.Seaweed), jvm.NewAgent(t)
	broker := rig.StartKafka(t, servers.KafkaConfig{JVM: []string{agent.Option}}, store.Settings(t, map[string]string{
		"yarder.request.idle.timeout.ms":        "2000",
		"yarder.daemon.timeout.ms":              "3000",
		"storage.s3.multipart.upload.part.size": "5242880",
	}))
	const segment = 6 * mib
	topic := newTopic(t, broker, "orders", 1, segment)
	tier(t, topic, segment+mib)
	epochs := leaderEpochs(t, topic)

	// survives tiers another segment, and requires that the plugin logs a new line with all of texts meanwhile.
	survives := func(t *testing.T, meanwhile func(), texts ...string) {
		before := len(rig.Lines(broker.Process, texts...))
		require.NoError(t, topic.Produce(rig.Patient(t), segment))
		meanwhile()
		rig.AwaitLines(t, broker.Process, before+1, texts...)
		require.NoError(t, topic.AwaitTiered(rig.Patient(t)))
	}
	signals := map[string]syscall.Signal{"killed": syscall.SIGKILL, "frozen": syscall.SIGSTOP, "crashing": syscall.SIGABRT}

	for _, name := range jvm.Errors {
		t.Run(name+" in a copy", func(t *testing.T) {
			agent.Throw(t, name, "Requests.copy", 1)
			survives(t, func() {}, "ERROR copy failed", name)
		})
	}
	t.Run("a logger that throws", func(t *testing.T) {
		agent.BreakLogger(t, true)
		defer agent.BreakLogger(t, false)
		survives(t, func() {}, "copy finished")
		assert.Contains(t, broker.Log(), "yarder (the logger failed): copy finished")
	})
	for name, signal := range signals {
		t.Run("the daemon "+name+" in a copy", func(t *testing.T) {
			gate := faultproxy.NewGate()
			defer store.Proxy.Add(faultproxy.When(faultproxy.PartNumber(2), gate.Hold))()
			survives(t, func() {
				rig.Await(t, gate.Reached)
				require.NoError(t, broker.SignalDaemon(signal))
				gate.Open()
			}, "ERROR copy failed phase=log")
		})
	}
	t.Run("a part never answered", func(t *testing.T) {
		defer store.Proxy.Add(faultproxy.When(faultproxy.First(1, faultproxy.PartNumber(2)), faultproxy.NeverAnswer))()
		survives(t, func() {}, "WARN retrying", "part 2")
	})
	t.Run("403 for a while", func(t *testing.T) {
		off := store.Proxy.Add(faultproxy.Status(403, "AccessDenied"))
		survives(t, func() {
			rig.AwaitLines(t, broker.Process, 1, "ERROR copy failed", "403")
			off()
		}, "copy finished")
	})

	for name, signal := range signals {
		t.Run("the daemon "+name+" in a read", func(t *testing.T) {
			// A new daemon has nothing cached, so the read reaches the store.
			daemons := len(broker.Daemons())
			require.NoError(t, broker.SignalDaemon(syscall.SIGKILL))
			rig.AwaitLines(t, broker.Process, daemons+1, "daemon ready")
			signalOnce := sync.OnceValue(func() error { return broker.SignalDaemon(signal) })
			pastTheStart := func(r faultproxy.Request) bool { return !strings.HasPrefix(r.Header.Get("Range"), "bytes=0-") }
			midRead := faultproxy.All(faultproxy.Is(faultproxy.Get), faultproxy.KeyHas(".log"), pastTheStart)
			off := store.Proxy.Add(faultproxy.When(midRead, func(c *faultproxy.Call) {
				assert.NoError(t, signalOnce())
				c.Next()
			}))
			defer off()

			require.NoError(t, topic.Verify(rig.Patient(t)))
			assert.Len(t, broker.Daemons(), daemons+2)
		})
	}
	for _, name := range jvm.Errors {
		t.Run(name+" in a stream", func(t *testing.T) {
			agent.Throw(t, name, "Connection.read", 2)
			require.NoError(t, topic.Verify(rig.Patient(t)))
			assert.Contains(t, broker.Log(), "sabotage: "+name+" in Connection.read")
		})
	}

	requireEachCopyClosedOnce(t, broker)
	assert.Equal(t, epochs, leaderEpochs(t, topic))
	store.AwaitNoUploads(t)
}

func TestTenPartitionsTierToASlowStoreFromASmallHeap(t *testing.T) {
	t.Parallel()
	store := rig.NewStore(t, rig.Seaweed)
	store.Proxy.Add(faultproxy.Delay(300 * time.Millisecond))
	broker := rig.StartKafka(t, servers.KafkaConfig{JVM: []string{"-Xmx256m"}}, store.Settings(t))
	topic := newTopic(t, broker, "orders", 10, mib)
	tier(t, topic, 6*mib)
	require.NoError(t, topic.Verify(rig.Patient(t)))
	requireEachCopyClosedOnce(t, broker)
	assert.NotContains(t, broker.Log(), "OutOfMemoryError")
}

func TestLongTopicNamesTierWithEveryCustomMetadataField(t *testing.T) {
	t.Parallel()
	store := rig.NewStore(t, rig.Seaweed)
	broker := rig.StartKafka(t, servers.KafkaConfig{}, store.Settings(t, map[string]string{
		"custom.metadata.fields.include": "REMOTE_SIZE,OBJECT_PREFIX,OBJECT_KEY",
		"key.prefix":                     "tiered/",
	}))
	for _, length := range []int{6, 82, 249} {
		topic := newTopic(t, broker, strings.Repeat("t", length), 1, mib)
		tier(t, topic, 4*mib)
		require.NoError(t, topic.Verify(rig.Patient(t)))
	}
	assert.NotContains(t, broker.Log(), "CustomMetadataSizeLimitExceeded")
	assert.Empty(t, rig.Lines(broker.Process, "ERROR "))
}

func TestAConsumerReadsThroughAStoreThatIsSlowerThanItsPatience(t *testing.T) {
	t.Parallel()
	store := rig.NewStore(t, rig.Fake)
	broker := rig.StartKafka(t, servers.KafkaConfig{}, store.Settings(t, map[string]string{"yarder.fetch.hedge.enabled": "false"}))
	topic := newTopic(t, broker, "orders", 1, 8*mib)
	tier(t, topic, 34*mib)
	store.Proxy.Add(faultproxy.Delay(800 * time.Millisecond))
	require.NoError(t, topic.Verify(rig.Patient(t)))
	assert.NotContains(t, broker.Log(), "at io.yarder")
	assert.Empty(t, rig.Lines(broker.Process, "ERROR "))

	// Kafka gives up on each slow read and asks again, yet no byte is downloaded twice.
	gets := store.Proxy.Seen(faultproxy.Is(faultproxy.Get), faultproxy.KeyHas(".log"))
	span := func(r faultproxy.Request) (first, last int) {
		_, err := fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-%d", &first, &last)
		require.NoError(t, err)
		return first, last
	}
	slices.SortFunc(gets, func(a, b faultproxy.Request) int {
		first, _ := span(a)
		second, _ := span(b)
		return first - second
	})
	ends := map[string]int{}
	for _, get := range gets {
		first, last := span(get)
		assert.Equal(t, ends[get.Key], first, "bytes of %s came twice", get.Key)
		ends[get.Key] = last + 1
	}
	assert.Len(t, ends, 4)
}
