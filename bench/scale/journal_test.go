package scale_test

import (
	"context"
	"encoding/json"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/bench/emulator"
	"github.com/yarder-project/yarder/bench/figures"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/journal"
	"github.com/yarder-project/yarder/internal/broker/ownership"
	"github.com/yarder-project/yarder/internal/broker/recovery"
	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/storage/store/storetest"
	"github.com/yarder-project/yarder/internal/storage/upload"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

// BenchmarkJournalBytes has a lone broker with 10,000 partitions, which all have records, and of which ten go on getting more.
func BenchmarkJournalBytes(b *testing.B) {
	const figure = "Journal and snapshots, kB a minute"
	lastRelease, err := servers.LastReleaseBinary(b.Context())
	require.NoError(b, err)

	var table figures.Table
	for _, release := range []run{{system: yarder}, {system: servers.LastRelease, binary: lastRelease}} {
		release.B = b
		release.table = &table
		release.part(release.system, func(r run) {
			d := r.deploy(1, 10_000)
			d.produce(load{producers: 1, rate: 10_000, recordSize: 100, measured: 5 * time.Second})
			busy := load{producers: 1, rate: 100, recordSize: recordSize, busyPartitions: 10, measured: 20 * time.Second}
			d.produce(busy)

			d.bucket.TakeTraffic()
			busy.measured = scaled(time.Minute)
			took := d.produce(busy).took
			r.note(figure, d.bucket.TakeTraffic().Sum(emulator.Writes, emulator.Journal).Bytes/1e3/took.Minutes())
		})
	}
	table.Print(os.Stdout, map[string]figures.Target{figure: {Against: servers.LastRelease, AtMost: 1.0 / 50}})
}

// BenchmarkJournalOverhead runs BenchmarkCatalog's driver with and without a journal, which this process writes as a broker would.
func BenchmarkJournalOverhead(b *testing.B) {
	driver := filepath.Join(b.TempDir(), "flushes")
	require.NoError(b, servers.Build(b.Context(), servers.Root(), "./bench/scale/flushes", driver))

	measure(b, func(r run) {
		var with, without []float64
		for range 3 {
			r.part("without", func(r run) { without = append(without, appendsPerSecond(r.B, rig.NewDatabase(r), driver)) })
			r.part("with", func(r run) { with = append(with, appendsPerSecond(r.B, journaledDatabase(r.B), driver)) })
		}
		r.atLeast("Appends a second with the journal beside none", figures.Quantile(with, 0.5), 0.9, figures.Quantile(without, 0.5))
	})
}

// journaledDatabase returns the URL of a catalog whose journal is written to memory until the benchmark ends.
func journaledDatabase(b *testing.B) string {
	url := rig.NewDatabase(b)
	database, err := catalog.ParseDatabase(url)
	require.NoError(b, err)
	c, err := catalog.OpenPostgres(b.Context(), database)
	require.NoError(b, err)
	engine := upload.New(storetest.NewMemory(), upload.Options{})
	succeed := func(context.Context) error { return nil }
	writer := journal.NewWriter(journal.Options{
		Catalog: c, Engine: engine, Scratch: b.TempDir(), SnapshotInterval: 10 * time.Second, Grace: time.Hour,
		DrainWAL: succeed, Owns: succeed, IsWriter: func() bool { return true }, Log: slog.New(slog.DiscardHandler),
	})
	require.NoError(b, writer.Flush(b.Context()))
	require.NoError(b, c.BeginCapture(b.Context()))

	var jobs sync.WaitGroup
	writer.Schedule(func(_ string, pause time.Duration, job func(context.Context) error) {
		jobs.Go(func() {
			for b.Context().Err() == nil {
				if err := job(b.Context()); err != nil && b.Context().Err() == nil {
					b.Error(err)
				}
				_ = deadline.Sleep(b.Context(), pause)
			}
		})
	})
	b.Cleanup(func() {
		jobs.Wait()
		engine.Close()
		assert.NoError(b, c.Close())
	})
	return url
}

// BenchmarkRestoreTime restores a cluster into an empty database, and then one with more data, and one with a larger catalog.
func BenchmarkRestoreTime(b *testing.B) {
	measure(b, func(r run) {
		small := r.restoreSeconds("1,000 partitions and 10 MB", 1000, 10_000, 1000)
		moreData := r.restoreSeconds("1,000 partitions and 1,000 MB", 1000, 10_000, 100_000)
		moreRows := r.restoreSeconds("10,000 partitions and 100 MB", 10_000, 100_000, 1000)
		r.atMost("A hundred times the data, s", moreData, 1.5, small)
		r.atMost("Ten times the catalog, s", moreRows, 10, small)
	})
}

// restoreSeconds leaves out the fixed time for which a restore listens for a running owner.
func (r run) restoreSeconds(name string, partitions, records, size int) (seconds float64) {
	r.part(name, func(r run) {
		d := r.deploy(clusterSize, partitions)
		const length = 10
		d.produce(load{producers: 1, rate: records / length, recordSize: size, measured: length * time.Second})
		d.awaitJournal()
		for _, broker := range d.brokers {
			broker.Kill()
		}

		restore := servers.YarderCommand("restore", "--json", "--store", d.bucket.URL(), "--catalog", rig.NewDatabase(r))
		started := time.Now()
		stdout, _ := rig.Output(r, 0, restore)
		seconds = (time.Since(started) - ownership.Silence).Seconds()

		var report recovery.Report
		require.NoError(r, json.Unmarshal([]byte(stdout), &report))
		require.EqualValues(r, records, report.Offsets)
	})
	return seconds
}
