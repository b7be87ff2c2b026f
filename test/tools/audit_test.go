package tools_test

import (
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/yarder-project/yarder/internal/tools/audit"
	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/jvm"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
	"github.com/yarder-project/yarder/test/tiered"
	"github.com/yarder-project/yarder/test/workload"
)

// A cluster is two brokers. The first has an agent, and a listener that wants a certificate and a password.
type cluster struct {
	store *rig.Store
	agent *jvm.Agent
	first *servers.Kafka
	// flags point a command at the cluster and its bucket.
	flags string
	// secure is the address of the first broker's SASL_SSL listener.
	secure string
	keys   *rig.JavaKeys
}

func newTopic(t *testing.T, broker *servers.Kafka, name string) *workload.Topic {
	topic, err := workload.NewTopic(rig.Patient(t), broker, name, 1, mib)
	require.NoError(t, err)
	t.Cleanup(topic.Close)
	return topic
}

func tier(t *testing.T, topic *workload.Topic) {
	require.NoError(t, topic.Produce(rig.Patient(t), 3*mib))
	require.NoError(t, topic.AwaitTiered(rig.Patient(t)))
}

func TestAuditAndGC(t *testing.T) {
	t.Parallel()
	c := &cluster{
		store:  rig.NewStore(t, rig.Seaweed),
		agent:  jvm.NewAgent(t),
		secure: fmt.Sprint("127.0.0.1:", servers.FreePort()),
		keys:   rig.NewJavaKeys(t),
	}
	prefix := map[string]string{"key.prefix": "tiered/"}
	const jaas = `org.apache.kafka.common.security.plain.PlainLoginModule required user_ops="hunter2";`
	c.first = rig.StartKafka(t, servers.KafkaConfig{
		JVM:      []string{c.agent.Option},
		Listener: "SASL_SSL://" + c.secure,
		Settings: rig.Merge(c.keys.Settings("PKCS12"), map[string]string{
			"sasl.enabled.mechanisms":                       "PLAIN",
			"listener.name.sasl_ssl.ssl.client.auth":        "required",
			"listener.name.sasl_ssl.plain.sasl.jaas.config": jaas,
		}),
	}, c.store.Settings(t, prefix))
	c.flags = "--brokers " + c.first.Address + " --kafka-config " + c.first.Properties()

	orders := newTopic(t, c.first, "orders")
	tier(t, orders)
	t.Run("over TLS and SASL", c.overTLS)
	rig.StartKafka(t, servers.KafkaConfig{Join: c.first}, c.store.Settings(t, prefix))

	// Another cluster tiers a topic of the same name under the same prefix. gc must leave its segments alone.
	stranger := rig.StartKafka(t, servers.KafkaConfig{}, c.store.Settings(t, prefix))
	theirs := newTopic(t, stranger, "orders")
	tier(t, theirs)
	t.Run("gc removes all garbage and nothing else", func(t *testing.T) { c.collectsGarbage(t, orders) })
	require.NoError(t, theirs.Verify(rig.Patient(t)))
	theirReport := reported[audit.Report](t, 0, "audit --brokers", stranger.Address, "--kafka-config", stranger.Properties())
	assert.Empty(t, theirReport.Missing)
	stranger.Kill()

	t.Run("a stall and its remedy", c.findsAStall)
	t.Run("a lost object and a lost record", func(t *testing.T) { c.findsLosses(t, orders) })
}

func (c *cluster) overTLS(t *testing.T) {
	line := "audit --brokers " + c.secure + " --kafka-config " + c.first.Properties() + " --command-config"
	login := func(password string) map[string]string {
		return map[string]string{
			"security.protocol": "SASL_SSL",
			"sasl.mechanism":    "PLAIN",
			"sasl.jaas.config":  `PlainLoginModule required username="ops" password="` + password + `";`,
		}
	}
	for _, kind := range []string{"PKCS12", "JKS", "PEM"} {
		clientConfig := properties(t, "", rig.Merge(c.keys.Settings(kind), login("hunter2")))
		assert.Contains(t, yarder(t, 0, line, clientConfig), "in 1 partition: 0 stalled")
	}

	refused := yarder(t, 1, line, properties(t, "", rig.Merge(c.keys.Settings("PEM"), login("hunter3"))))
	assert.Contains(t, refused, "SASL_AUTHENTICATION_FAILED")
	assert.NotContains(t, refused, "hunter3")
	assert.Contains(t, yarder(t, 1, line, properties(t, "", login("hunter2"))), "certificate")
}

// repeatDuring runs a command again and again while work goes on, and returns how often.
func repeatDuring(t *testing.T, line string, work func()) int64 {
	var runs atomic.Int64
	var over atomic.Bool
	var running sync.WaitGroup
	running.Go(func() {
		for !over.Load() {
			status, stdout, stderr := rig.Run(t, command(line))
			assert.Zero(t, status, "%s\n%s%s", line, stdout, stderr)
			runs.Add(1)
		}
	})
	defer running.Wait()
	defer over.Store(true)
	work()
	return runs.Load()
}

func (c *cluster) collectsGarbage(t *testing.T, orders *workload.Topic) {
	// busy returns work that keeps tiering and moving the partition's leadership, and calls each after every move.
	busy := func(each func()) func() {
		return func() {
			for _, replicas := range [][]int32{{1, 2}, {2, 1}, {1, 2}} {
				require.NoError(t, orders.Produce(rig.Patient(t), 4*mib))
				rig.Lead(t, orders.Admin, orders.Name, replicas...)
				each()
			}
			tier(t, orders)
		}
	}
	assert.Greater(t, repeatDuring(t, "audit "+c.flags, busy(func() {})), int64(3))

	topics, err := orders.Admin.ListTopics(rig.Patient(t), orders.Name)
	require.NoError(t, err)
	// In an object's key, the topic's id is in URL-safe base64.
	topicID := strings.NewReplacer("+", "-", "/", "_", "=", "").Replace(topics[orders.Name].ID.String())
	live := c.store.Objects(t, faultproxy.KeyHas("orders-"+topicID))[0]
	spared := []string{"tiered/notes.txt", path.Dir(live) + "/notes.log", "tiered/other/" + strings.TrimPrefix(live, "tiered/")}

	// plant writes some or all of the objects of a segment that Kafka does not know.
	var planted []string
	plant := func() {
		name := fmt.Sprintf("%s/%020d-%s", path.Dir(live), len(planted), tiered.NewID())
		for _, suffix := range []string{".log", ".indexes", ".rsm-manifest"}[:1+len(planted)%3] {
			put(t, c.store, name+suffix, []byte("left behind"))
			planted = append(planted, name+suffix)
		}
	}
	for _, key := range spared {
		put(t, c.store, key, []byte("not a segment of this cluster"))
	}
	plant()
	_, err = c.store.Client.CreateMultipartUpload(t.Context(), &s3.CreateMultipartUploadInput{Bucket: &c.store.Name, Key: &planted[0]})
	require.NoError(t, err)

	report := reported[audit.Report](t, 1, "audit", c.flags)
	assert.Equal(t, planted[0], report.Orphans[0].Key)
	assert.Equal(t, planted[0], report.Uploads[0].Key)
	assert.GreaterOrEqual(t, report.WastedBytes, int64(len("left behind")))
	assert.Len(t, reported[audit.Collection](t, 0, "gc --delete", c.flags).Kept, 2, "they are too young")
	assert.NotEmpty(t, reported[audit.Collection](t, 0, "gc --older-than 0s", c.flags).Removed)
	assert.Contains(t, c.store.Objects(t), planted[0], "it was a dry run")

	gc := "gc --delete --older-than 0s " + c.flags
	assert.Greater(t, repeatDuring(t, gc, busy(plant)), int64(3))
	yarder(t, 0, gc)
	left := c.store.Objects(t)
	assert.Subset(t, left, spared)
	assert.False(t, slices.ContainsFunc(left, func(key string) bool { return slices.Contains(planted, key) }))
	require.NoError(t, orders.Verify(rig.Patient(t)))

	// If the store does not say when an upload began, gc leaves it, and the audit still finds it.
	status := 0
	if report.Uploads[0].Since.IsZero() {
		status = 1
	}
	report = reported[audit.Report](t, status, "audit", c.flags)
	assert.Empty(t, report.Missing)
	assert.Positive(t, report.Foreign)
}

func (c *cluster) findsAStall(t *testing.T) {
	dead := newTopic(t, c.first, "dead")
	rig.Lead(t, dead.Admin, dead.Name, 1, 2)
	tier(t, dead)
	c.agent.Throw(t, "OutOfMemoryError", jvm.BeforeCopy, 1)
	require.NoError(t, dead.Produce(rig.Patient(t), 3*mib))

	line := "audit --stall-after 5s " + c.flags
	rig.Eventually(t, func(c *assert.CollectT) { assert.Contains(c, yarder(c, 1, line), "dead-0 is stalled") })
	report := reported[audit.Report](t, 1, line)
	require.Len(t, report.Stalled, 1)
	at := slices.IndexFunc(report.Unfinished, func(c audit.Copy) bool {
		return c.Topic == "dead" && strings.Contains(report.Stalled[0].Reason, c.Segment)
	})
	require.GreaterOrEqual(t, at, 0, report)

	// The remedy is run as it is printed, with stand-ins for the scripts of Kafka's distribution.
	dir := t.TempDir()
	for script, class := range map[string]string{
		"kafka-reassign-partitions.sh": "reassign.ReassignPartitionsCommand",
		"kafka-leader-election.sh":     "LeaderElectionCommand",
	} {
		text := "#!/bin/sh\nexec '" + strings.Join(rig.KafkaCommand(t, class).Args, "' '") + `' "$@"`
		require.NoError(t, os.WriteFile(filepath.Join(dir, script), []byte(text), 0o700))
	}
	remedy := exec.Command("sh", "-ec", "PATH=$PWD:$PATH\n"+strings.Join(report.Stalled[0].Commands, "\n"))
	remedy.Dir = dir
	rig.Output(t, 0, remedy)
	require.NoError(t, dead.AwaitTiered(rig.Patient(t)))
	_, stdout, _ := rig.Run(t, command(line))
	assert.Contains(t, stdout, " 0 stalled")
}

func (c *cluster) findsLosses(t *testing.T, orders *workload.Topic) {
	lost := c.store.Objects(t, faultproxy.KeyHas("tiered/dead-"), faultproxy.KeyHas("/00000000000000000000-"))[0]
	_, err := c.store.Client.DeleteObject(t.Context(), &s3.DeleteObjectInput{Bucket: &c.store.Name, Key: &lost})
	require.NoError(t, err)
	assert.Equal(t, []string{lost}, reported[audit.Report](t, 1, "audit", c.flags).Missing[0].Lacks)

	const metadataTopic = "__remote_log_metadata"
	deleted, err := orders.Admin.DeleteRecords(rig.Patient(t), kadm.Offsets{metadataTopic: {0: {Topic: metadataTopic, At: 2}}})
	require.NoError(t, err)
	require.NoError(t, deleted.Error())
	before := c.store.Objects(t)
	assert.Contains(t, yarder(t, 1, "gc --delete --older-than 0s", c.flags), "record is incomplete")
	assert.Equal(t, before, c.store.Objects(t))
}
