package torture

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	seeds     = flag.Uint64("seeds", 1, "how many seeds to run")
	each      = flag.Duration("each", 25*time.Second, "how long each seed's faults go on")
)

func TestMain(m *testing.M) { rig.Main(m, servers.BuildPlugin) }

// A seed decides what clients send and which faults come. It cannot decide how they interleave, so a failure may not repeat.
func TestTorture(t *testing.T) {
	rig.Needs(t, "PostgreSQL")
	counts := map[string]int{}
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			// With an odd seed, a broker has one kind of WAL or the other each time that it starts.
			n := startCluster(t, seed%2 == 1)
			n.counts = counts
			torture(t, seed, n, func(ctx context.Context) {
				ctx, cancel := context.WithTimeout(ctx, *each)
				defer cancel()
				n.run(ctx, seed)
			})
		})
	}

	total := 0
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		t.Logf("%4d × %s", counts[name], name)
		total += counts[name]
	}
	t.Logf("%d faults of %d kinds in %s", total, len(counts), time.Duration(*seeds)**each)
}

// startCluster returns the nemesis of three brokers that are running.
func startCluster(t *testing.T, mixesWALs bool) *nemesis {
	database, cluster := startPair(t, "--roll-age=1s", "--garbage-grace=30s", "--cache-bytes=8MiB", "--drain-timeout=5s")
	cluster.Grow("a", "b", "c")
	n := &nemesis{T: t, Cluster: cluster, database: database, history: NewHistory(), mixesWALs: mixesWALs}
	if mixesWALs {
		for _, broker := range cluster.Brokers[1:] {
			broker.Kill()
			n.launch(broker)
		}
		cluster.Grow()
	}
	return n
}

// torture runs the clients for as long as disturb takes, and then checks what they have seen.
func torture(t *testing.T, seed uint64, n *nemesis, disturb func(context.Context)) {
	_, err := kadm.NewClient(n.Client()).CreateTopics(rig.Patient(t), partitions, 1, nil, topics...)
	require.NoError(t, err)
	_, err = kadm.NewClient(n.Client()).CreateTopic(rig.Patient(t), partitions, 1, tableSettings, TableTopic)
	require.NoError(t, err)
	n.enableTables()
	configureGroups(t, n.Client(), shortSessions, "readers", "copiers")
	configureGroups(t, n.Client(), shareSettings, shareGroup)
	c := clients{T: t, History: n.history, brokers: n.Addresses(), mayLoseRecords: n.mixesWALs}

	// Writers stop with the faults. Readers and copiers go on until they have caught up.
	writing, stopWriting := context.WithCancel(t.Context())
	defer stopWriting()
	reading, stopReading := context.WithCancel(t.Context())
	var writers, readers sync.WaitGroup
	defer readers.Wait()
	defer stopReading()

	// Each application has its own stream of random numbers. To change their order is to change what every seed does.
	var streams uint64
	nextRandom := func() *rand.Rand {
		streams++
		return rand.New(rand.NewPCG(seed, streams))
	}
	// There are two sets of applications: one names its rack and speaks the consumer protocol of KIP-848, and the other speaks
	// the older protocols for groups and transactions. They share their groups, which so change their protocol again and again.
	for i, variant := range [][]kgo.Opt{{kgo.ClientID("yarder_rack=b"), kgo.ServerSideBalancer()}, {beforeKIP890()}} {
		forProducer := nextRandom()
		forTransactions := nextRandom()
		forCopier := nextRandom()
		writers.Go(func() { c.produce(writing, forProducer, fmt.Sprint("idempotent", i), steadyLoad) })
		writers.Go(func() { c.transact(writing, forTransactions, fmt.Sprint("transactional", i), c.insert, variant...) })
		readers.Go(func() { c.copy(reading, forCopier, fmt.Sprint("copier", i), variant...) })
		readers.Go(func() {
			c.read(reading, Group, append(variant, kgo.ConsumerGroup("readers"), kgo.AutoCommitInterval(300*time.Millisecond))...)
		})
	}
	forBulk := nextRandom()
	writers.Go(func() { c.produce(writing, forBulk, "bulky", bulkLoad) })
	for i, codec := range []kgo.CompressionCodec{kgo.NoCompression(), kgo.ZstdCompression()} {
		forUpdates := nextRandom()
		writers.Go(func() {
			c.transact(writing, forUpdates, fmt.Sprint("updater", i), c.update, kgo.ProducerBatchCompression(codec))
		})
	}
	forLoose := nextRandom()
	writers.Go(func() { c.produce(writing, forLoose, "loose", looseLoad) })
	writers.Go(func() { c.rereadTable(writing) })
	readers.Go(func() { c.read(reading, Tail, kgo.Rack("c")) })
	for range shareMembers {
		forMember := nextRandom()
		readers.Go(func() { c.share(reading, forMember) })
	}

	disturb(writing)
	stopWriting()
	writers.Wait()
	anomalies := c.awaitSoundHistory()
	if len(anomalies[Undelivered]) > 0 {
		c.logShareGroup(n.Client())
	}
	stopReading()
	readers.Wait()

	assert.Empty(t, anomalies)
	assert.Empty(t, c.awaitSoundRows(n.newTableReader()))
	t.Logf("%d rows in the Iceberg tables", len(c.Rows)+len(c.UpdateRows))
	var merges, compactions int
	for _, broker := range n.Brokers {
		merges += strings.Count(broker.Log(), "merged packs")
		compactions += strings.Count(broker.Log(), "compacted partitions")
		require.NoError(t, broker.AwaitReady(t.Context()))
		assert.NotContains(t, broker.Log(), "stored records are damaged")
	}
	outcomes := map[Outcome]int{}
	for _, outcome := range c.Outcomes {
		outcomes[outcome]++
	}
	assert.Positive(t, outcomes[Committed])
	t.Logf("%d merges, and %d passes of compaction that left %d of %d updates", merges, compactions, len(c.FinalTable), len(c.Updates))
	t.Logf("%d writes, %d records at the end, %d commits and %d of unknown outcome, %d replies to COMMIT lost, %d requests to the store",
		len(c.Writes), len(c.Final), outcomes[Committed], outcomes[Unknown], n.database.lostReplies(), len(n.Store.Proxy.Seen()))

	confirmed := 0
	for _, ack := range c.Acknowledgements {
		if ack.confirmed() {
			confirmed++
		}
	}
	assert.Positive(t, confirmed)
	t.Logf("%d deliveries to the share group, and %d accepts and rejects of which %d were confirmed",
		len(c.Deliveries), len(c.Acknowledgements), confirmed)
}

// awaitSoundHistory checks the history until it has no anomaly, because at first the readers and copiers may merely be behind.
// It returns the anomalies that remain after rig.Patience.
func (c clients) awaitSoundHistory() Anomalies {
	var anomalies Anomalies
	deadline := time.Now().Add(rig.Patience)
	for time.Now().Before(deadline) {
		final, complete := c.readFinalLog(rig.Patient(c.T))
		table, isTableComplete := c.readTable(rig.Patient(c.T))
		c.locked(func() {
			c.Final = final
			c.FinalTable = table
			anomalies = Check(c.History)
		})
		if !complete || !isTableComplete {
			// Every record that the read did not reach would count as lost, and hide the real finding.
			anomalies = Anomalies{}
			anomalies.add(Stuck, "the final read did not come to the end")
		}
		if len(anomalies) == 0 {
			break
		}
		time.Sleep(time.Second)
	}
	return anomalies
}

// awaitSoundRows is awaitSoundHistory for the Iceberg tables. The clients have stopped, and the final log has been read.
func (c clients) awaitSoundRows(reader tableReader) Anomalies {
	var anomalies Anomalies
	deadline := time.Now().Add(rig.Patience)
	for time.Now().Before(deadline) {
		var rowsErr, updatesErr error
		c.Rows, rowsErr = reader.readRows(rig.Patient(c.T))
		c.UpdateRows, updatesErr = reader.readUpdateRows(rig.Patient(c.T))
		anomalies = CheckRows(c.History)
		if err := errors.Join(rowsErr, updatesErr); err != nil {
			anomalies = Anomalies{}
			anomalies.add(Stuck, "the tables cannot be read: %v", err)
		}
		if len(anomalies) == 0 {
			break
		}
		time.Sleep(time.Second)
	}
	return anomalies
}

// shortSessions gives members of the consumer protocol the timeouts that the classic ones choose for themselves.
var shortSessions = map[string]string{"consumer.heartbeat.interval.ms": "500", "consumer.session.timeout.ms": "6000"}

func configureGroups(t *testing.T, client *kgo.Client, settings map[string]string, groups ...string) {
	request := &kmsg.IncrementalAlterConfigsRequest{}
	for _, group := range groups {
		resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group}
		for name, value := range settings {
			resource.Configs = append(resource.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: name, Value: &value})
		}
		request.Resources = append(request.Resources, resource)
	}
	response, err := request.RequestWith(rig.Patient(t), client)
	require.NoError(t, err)
	for _, resource := range response.Resources {
		require.Zero(t, resource.ErrorCode)
	}
}
