package cluster_test

import (
	"context"
	"fmt"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/bench/figures"
	"github.com/yarder-project/yarder/internal/storage/pack"
	proxy "github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/rig"
)

const (
	sizingRate = 16 << 20 / recordSize
	// A quarter of a GiB sets off no round of the janitors, so each step's requests can be told apart.
	perGiB        = 4
	sizingRecords = 1 << 30 / perGiB / recordSize
)

// BenchmarkSizing counts what a GiB costs in requests and rows. It prints its own table, so it is meant for -benchtime 1x.
func BenchmarkSizing(b *testing.B) {
	var table figures.Table
	for _, partitions := range []int32{16, 1000} {
		for _, linger := range []string{"0s", "250ms"} {
			name := fmt.Sprint(partitions, " partitions, linger ", linger)
			b.Run(name, func(b *testing.B) {
				s := sizing{
					B:       b,
					Cluster: newCluster(b, partitions, "--wal-linger", linger),
					add:     func(figure string, value float64) { table.Add(name, figure, value) },
				}
				s.measure(float64(partitions))
			})
		}
	}
	table.Print(os.Stdout, nil)
}

type sizing struct {
	*testing.B
	*rig.Cluster
	add func(figure string, value float64)
}

func (s sizing) requests(matches ...proxy.Match) float64 {
	return float64(len(s.Store.Proxy.Seen(matches...)))
}

func (s sizing) number(query string) (n float64) {
	conn, err := pgx.Connect(s.Context(), s.SQL.URL)
	require.NoError(s, err)
	defer conn.Close(s.Context())
	require.NoError(s, conn.QueryRow(s.Context(), query).Scan(&n))
	return n
}

func (s sizing) consume(ctx context.Context) {
	client := s.Client(kgo.ConsumeTopics(topic))
	defer client.Close()
	read := 0
	for read < sizingRecords {
		fetches := client.PollFetches(ctx)
		read += fetches.NumRecords()
		if !assert.NoError(s, fetches.Err()) {
			return
		}
	}
}

// restart also empties the brokers' caches.
func (s sizing) restart(flags ...string) {
	for _, y := range s.Brokers {
		y.Kill()
	}
	for _, y := range s.Brokers {
		y.Flags = append(y.Flags, flags...)
		require.NoError(s, y.Launch())
	}
	s.Grow()
}

func (s sizing) measure(partitions float64) {
	ctx, cancel := context.WithTimeout(s.Context(), 10*time.Minute)
	defer cancel()
	writes := proxy.Is(proxy.Put, proxy.Create, proxy.Part, proxy.Complete)
	gets := proxy.Is(proxy.Get)
	wal := proxy.KeyHas("/wal/")
	packs := proxy.KeyHas("/" + pack.Prefix)
	const packCount = "SELECT count(*) FROM packs"

	started := time.Now()
	var tailing sync.WaitGroup
	tailing.Go(func() { s.consume(ctx) })
	latencies := produce(s.B, s.Cluster, sizingRate, sizingRecords, kgo.MaxBufferedRecords(4*sizingRate))
	s.add("Produce p50, ms", figures.Quantile(latencies, 0.5))
	tailing.Wait()
	require.Zero(s, s.number(packCount))
	tailGets := s.requests(gets, wal)
	s.add("PUTs of WAL files, per GiB", perGiB*s.requests(writes, wal))
	s.add("GETs for a consumer at the tail, per GiB", perGiB*tailGets)

	walRows := s.number("SELECT (SELECT count(*) FROM extents) + (SELECT count(*) FROM objects)")
	s.add("Rows while it is in the WAL, per GiB", perGiB*walRows)
	walTableBytes := s.number("SELECT pg_total_relation_size('extents') + pg_total_relation_size('objects')")
	s.add("Their tables and indexes, MiB per GiB", perGiB*walTableBytes/(1<<20))
	otherRows := s.number("SELECT (SELECT count(*) FROM partitions) + (SELECT count(*) FROM producers)")
	s.add("Other rows, per partition", otherRows/partitions)

	// At this age the janitors rewrite the whole WAL as packs in one round, once all the brokers are up again.
	rollAge := (time.Since(started) + 10*time.Second).Round(time.Second)
	s.restart("--roll-age", rollAge.String())
	rig.Eventually(s, func(t *assert.CollectT) {
		time.Sleep(time.Second)
		assert.Zero(t, s.number("SELECT count(*) FROM extents JOIN objects ON objects.id = object WHERE kind = 'wal'"))
	})
	s.add("GETs by the janitors, per GiB", perGiB*(s.requests(gets, wal)-tailGets))
	s.add("PUTs of packs, per GiB", perGiB*s.requests(writes, packs))
	s.add("Packs, per GiB", perGiB*s.number(packCount))
	s.add("Rows of their extents, per partition and round", s.number("SELECT count(*) FROM extents")/partitions)

	s.restart()
	before := s.requests(gets, packs)
	s.consume(ctx)
	s.add("GETs to read it from packs, per GiB", perGiB*(s.requests(gets, packs)-before))
}
