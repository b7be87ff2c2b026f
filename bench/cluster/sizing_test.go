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
				s := sizing{B: b, Cluster: newCluster(b, partitions, "--wal-linger", linger), add: func(figure string, value float64) { table.Add(name, figure, value) }}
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
	for read := 0; read < sizingRecords; {
		fetches := client.PollFetches(ctx)
		if read += fetches.NumRecords(); !assert.NoError(s, fetches.Err()) {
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
	writes, gets := proxy.Is(proxy.Put, proxy.Create, proxy.Part, proxy.Complete), proxy.Is(proxy.Get)
	wal, segments := proxy.KeyHas("/wal/"), proxy.KeyHas("/"+topic+"-")
	const segmentCount = "SELECT count(*) FROM objects WHERE kind = 'segment'"

	started := time.Now()
	var tailing sync.WaitGroup
	tailing.Go(func() { s.consume(ctx) })
	s.add("Produce p50, ms", figures.Quantile(produce(s.B, s.Cluster, sizingRate, sizingRecords, kgo.MaxBufferedRecords(4*sizingRate)), 0.5))
	tailing.Wait()
	require.Zero(s, s.number(segmentCount))
	tailGets := s.requests(gets, wal)
	s.add("PUTs of WAL files, per GiB", perGiB*s.requests(writes, wal))
	s.add("GETs for a consumer at the tail, per GiB", perGiB*tailGets)
	s.add("Rows while it is in the WAL, per GiB", perGiB*s.number("SELECT (SELECT count(*) FROM extents) + (SELECT count(*) FROM objects)"))
	s.add("Their tables and indexes, MiB per GiB", perGiB*s.number("SELECT pg_total_relation_size('extents') + pg_total_relation_size('objects')")/(1<<20))
	s.add("Other rows, per partition", s.number("SELECT (SELECT count(*) FROM partitions) + (SELECT count(*) FROM producers)")/partitions)

	s.restart("--roll-age", (time.Since(started) + 10*time.Second).Round(time.Second).String()) // one round, once all are up
	rig.Eventually(s, func(t *assert.CollectT) {
		time.Sleep(time.Second)
		assert.Zero(t, s.number("SELECT count(*) FROM extents JOIN objects ON objects.id = object WHERE kind = 'wal'"))
	})
	s.add("GETs by the janitors, per GiB", perGiB*(s.requests(gets, wal)-tailGets))
	s.add("PUTs of segments, per partition and round", s.requests(writes, segments)/partitions)
	s.add("Rows for them, per partition and round", (s.number(segmentCount)+s.number("SELECT count(*) FROM extents"))/partitions)

	s.restart()
	before := s.requests(gets, segments)
	s.consume(ctx)
	s.add("GETs to read it from segments, per GiB", perGiB*(s.requests(gets, segments)-before))
}
