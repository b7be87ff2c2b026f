package torture

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	seeds     = flag.Uint64("seeds", 1, "how many seeds to run")
	each      = flag.Duration("each", 25*time.Second, "how long each seed's faults go on")
)

func TestMain(m *testing.M) { rig.Main(m, servers.BuildPlugin) }

// A seed decides what clients send and which faults come. It cannot decide how they meet.
func TestTorture(t *testing.T) {
	rig.Needs(t, "PostgreSQL")
	counts, total := map[string]int{}, 0
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			database, cluster := startPair(t, "--roll-age=3s", "--garbage-grace=30s", "--cache-bytes=8MiB", "--drain-timeout=5s")
			torture(t, seed, &nemesis{T: t, Cluster: cluster.Grow("a", "b", "c"), database: database, counts: counts})
		})
	}
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		t.Logf("%4d × %s", counts[name], name)
		total += counts[name]
	}
	t.Logf("%d faults of %d kinds in %s", total, len(counts), time.Duration(*seeds)**each)
}

func torture(t *testing.T, seed uint64, n *nemesis) {
	c, streams := clients{t, NewHistory(), n.Addresses()}, uint64(0)
	random := func() *rand.Rand {
		streams++
		return rand.New(rand.NewPCG(seed, streams))
	}
	_, err := kadm.NewClient(n.Client()).CreateTopics(rig.Patient(t), partitions, 1, nil, topics...)
	require.NoError(t, err)
	writing, stopWriting := context.WithTimeout(t.Context(), *each)
	defer stopWriting()
	reading, stopReading := context.WithCancel(t.Context())
	var writers, readers sync.WaitGroup
	defer readers.Wait()
	defer stopReading()
	for i, versions := range [][]kgo.Opt{{kgo.ClientID("yarder_rack=b")}, {beforeKIP890()}} {
		a, b, d := random(), random(), random()
		writers.Go(func() { c.produce(writing, a, fmt.Sprint("idempotent", i), "plain", 2, 0, 10*time.Millisecond) })
		writers.Go(func() { c.transact(writing, b, fmt.Sprint("transactional", i), versions...) })
		readers.Go(func() { c.copy(reading, d, fmt.Sprint("copier", i), versions...) })
		readers.Go(func() {
			c.read(reading, Group, append(versions, kgo.ConsumerGroup("readers"), kgo.AutoCommitInterval(300*time.Millisecond))...)
		})
	}
	writers.Go(func() { c.produce(writing, random(), "bulky", bulkTopic, 20, 512<<10, 8*time.Second) })
	readers.Go(func() { c.read(reading, Tail, kgo.Rack("c")) })
	n.run(writing, seed)
	writers.Wait()

	var anomalies Anomalies
	for deadline := time.Now().Add(rig.Patience); time.Now().Before(deadline); time.Sleep(time.Second) {
		final, ok := c.final(rig.Patient(t))
		c.with(func() {
			c.Final = final
			anomalies = Check(c.History)
		})
		if !ok {
			anomalies.add(Stuck, "the final read did not come to the end")
		} else if len(anomalies) == 0 { // until then, readers and copiers may only be behind
			break
		}
	}
	stopReading()
	readers.Wait()
	assert.Empty(t, anomalies)
	for _, y := range n.Brokers {
		require.NoError(t, y.AwaitReady(t.Context()))
		assert.NotContains(t, y.Log(), "stored records are damaged")
	}
	outcomes := map[Outcome]int{}
	for _, outcome := range c.Outcomes {
		outcomes[outcome]++
	}
	assert.Positive(t, outcomes[Committed])
	t.Logf("%d writes, %d records at the end, %d commits and %d of unknown outcome, %d replies to COMMIT lost, %d requests to the store",
		len(c.Writes), len(c.Final), outcomes[Committed], outcomes[Unknown], n.database.lostReplies(), len(n.Store.Proxy.Seen()))
}
