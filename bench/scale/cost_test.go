package scale_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/bench/emulator"
)

const (
	mib = 1 << 20
	gib = 1 << 30

	// maxRewrites is how often a byte is written to a pack in its life: when it is rolled, and by the merges after that.
	maxRewrites = 3
	// defaultRollBytes is the default of --roll-bytes.
	defaultRollBytes = gib
)

// BenchmarkCost prices every request that three brokers make while they take 64 MiB/s for 1,000 partitions.
//
// The later merges of a byte come hours after it, so no short run sees them all. The run counts how often the average
// byte has been written to a pack, and what one such rewriting has cost: the packs' PUTs, and all GETs of WAL files and
// packs. The rewritings that are still to come, up to maxRewrites, are added at that price.
//
// The grace is short so that the bucket fits in memory, which also brings the deletes into the run.
func BenchmarkCost(b *testing.B) {
	measure(b, func(r run) {
		// Large records spare the clients' CPU. The requests follow bytes and flushes, which stay the same.
		const size = 4096
		l := load{producers: 4, rate: 64 * mib / size, recordSize: size, measured: scaled(80 * time.Second)}
		d := r.deploy(clusterSize, 1000, "--wal-linger", "250ms", "--garbage-grace", "2s")
		d.bucket.TakeTraffic()

		stopWatching := d.watchBacklog()
		result := d.produce(l)
		backlog := stopWatching()
		requests := d.bucket.TakeTraffic()
		r.show("requests", requests)

		produced := float64(l.records()*size) / gib
		r.note("Produced, MiB/s", produced*gib/mib/result.took.Seconds())
		r.atMost("Time to produce it, s", result.took.Seconds(), 1.05, l.measured.Seconds())
		r.note("Produce p50, ms", result.quantile(0.5))
		r.note("The brokers' CPU, cores", d.usage().CPU.Seconds()/result.took.Seconds())
		// A janitor that keeps up has one round in hand while the next gathers.
		r.atMost("Most WAL waiting to be rolled, MiB", backlog/mib, 2, defaultRollBytes/mib)
		r.priceRequests(requests, produced)
	})
}

// priceRequests reports dollars for 1,000 GiB, given the GiB produced.
func (r run) priceRequests(requests emulator.Traffic, produced float64) {
	const unit = 1000
	flushes := requests.Sum(emulator.Writes, emulator.WALFiles)
	packed := requests.Sum(emulator.Writes, emulator.Packs)
	downloads := requests.Sum(emulator.Reads, emulator.WALFiles, emulator.Packs)
	r.note("PUTs of WAL files, per GiB", flushes.Requests/produced)
	r.note("PUTs of packs, per GiB", packed.Requests/produced)
	r.note("GETs of WAL files and packs, per GiB", downloads.Requests/produced)
	r.note("Other requests, per GiB", requests.Sum(nil, emulator.Journal, emulator.Others).Requests/produced)
	counted := unit * requests.Sum(nil).Dollars / produced
	r.note("Requests in the run, $ for 1,000 GiB", counted)

	require.Positive(r, packed.Bytes, "nothing was rolled")
	rewrites := packed.Bytes / flushes.Bytes
	perRewrite := unit * (packed.Dollars + downloads.Dollars) / produced / rewrites
	r.note("Times that a byte was rewritten in the run", rewrites)
	r.note("One rewriting, $ for 1,000 GiB", perRewrite)
	r.atMost("Requests with all merging, $ for 1,000 GiB", counted+max(0, maxRewrites-rewrites)*perRewrite, 1, 1.7)
}

// watchBacklog samples the bytes of the WAL files that are in use, until stop is called and returns the most.
func (d *deployment) watchBacklog() (stop func() float64) {
	const query = "SELECT COALESCE(sum(size), 0) FROM objects WHERE state = 'stored' AND kind = 'wal'"
	ctx, cancel := context.WithCancel(d.Context())
	var most float64
	var watching sync.WaitGroup
	watching.Go(func() {
		ticker := time.NewTicker(2 * time.Second)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				most = max(most, d.number(query))
			case <-ctx.Done():
				return
			}
		}
	})
	return func() float64 {
		cancel()
		watching.Wait()
		return max(most, d.number(query))
	}
}
