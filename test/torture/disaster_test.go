package torture

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker/journal"
	"github.com/yarder-project/yarder/internal/broker/recovery"
	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

var disasters = flag.Uint64("disasters", 1, "how many seeds TestDisaster runs")

const (
	// maxWindow is how far the journal may be behind while the store is sound.
	maxWindow = 3 * time.Second
	// clockError allows for a broker's reading of the catalog's clock, and for the time that an answer takes to reach a client.
	clockError = 100 * time.Millisecond
)

// Brokers on --wal bucket and their database are destroyed under load, at a moment that the seed chooses. Nothing else goes wrong.
func TestDisaster(t *testing.T) {
	rig.Needs(t, "PostgreSQL")
	for seed := *firstSeed; seed < *firstSeed+*disasters; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			n := startCluster(t, false)
			// A new cluster has no journal until its claim to the bucket is settled.
			rig.Eventually(t, func(c *assert.CollectT) {
				assert.NotEmpty(c, n.Store.Objects(t, faultproxy.KeyHas(journal.SnapshotPrefix)))
			})

			random := rand.New(rand.NewPCG(seed, 0))
			upTo := func(limit time.Duration) time.Duration { return time.Duration(random.Int64N(int64(limit))) }
			torture(t, seed, n, func(context.Context) {
				time.Sleep(2*time.Second + upTo(5*time.Second))
				window := n.destroyAndRestore(upTo(4 * time.Second))
				assert.LessOrEqual(t, window, maxWindow)
				time.Sleep(2 * time.Second)
			})
		})
	}
}

// destroyAndRestore loses every broker and the database, with their disks, and brings the cluster back from the bucket.
// A first restore is killed after the given time. It returns for how long before the disaster the journal had ended.
func (n *nemesis) destroyAndRestore(interruptAfter time.Duration) (window time.Duration) {
	var destroying sync.WaitGroup
	destroyedAt := time.Now()
	destroying.Go(n.database.destroy)
	for _, broker := range n.Brokers {
		destroying.Go(func() {
			broker.Kill()
			assert.NoError(n, os.RemoveAll(broker.DataDir()))
		})
	}
	destroying.Wait()

	arguments := []string{"restore", "--json", "--catalog", n.database.replace(), "--store", n.Store.StoreURL(n.Store.Proxy.URL, "kafka")}
	interrupted := servers.YarderCommand(arguments...)
	require.NoError(n, interrupted.Start())
	time.Sleep(interruptAfter)
	_ = interrupted.Process.Kill() // It may have failed by itself, on a fault of the store.
	_ = interrupted.Wait()

	var report recovery.Report
	rig.Eventually(n.T, func(c *assert.CollectT) {
		_, stdout, stderr := rig.Run(c, servers.YarderCommand(arguments...))
		require.NoError(c, json.Unmarshal([]byte(stdout), &report), stderr)
	})
	assert.Empty(n, report.Missing)
	if !n.mixesWALs {
		assert.Empty(n, report.Problems)
	}
	window = destroyedAt.Sub(report.AsOf)
	n.Logf("restored with a window of %s, and %d records committed again", window.Round(time.Millisecond), report.RecommittedRecords)

	n.history.OpenWindow(report.AsOf.Add(-clockError), n.mixesWALs)
	for _, broker := range n.Brokers {
		n.launch(broker)
	}
	return window
}
