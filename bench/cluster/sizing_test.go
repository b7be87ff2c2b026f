package cluster_test

import (
	"context"
	"fmt"
	"os"
	"strings"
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
	// A little more than a GiB makes the janitors do one round.
	sizingRecords = 1<<30/recordSize + sizingRate/2
)

// BenchmarkSizing counts what a GiB costs in requests and rows. It prints its own table, so it is meant for -benchtime 1x.
func BenchmarkSizing(b *testing.B) {
	var table figures.Table
	for _, partitions := range []int32{16, 1000} {
		for _, linger := range []string{"0s", "250ms"} {
			name := fmt.Sprint(partitions, " partitions, linger ", linger)
			b.Run(name, func(b *testing.B) {
				s := sizing{B: b, Cluster: newCluster(b, partitions, "--wal-linger", linger), add: func(figure string, value float64) { table.Add(name, figure, value) }}
				s.measure()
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

func (s sizing) measure() {
	ctx, cancel := context.WithTimeout(s.Context(), 10*time.Minute)
	defer cancel()
	writes, gets, wal := proxy.Is(proxy.Put, proxy.Create, proxy.Part, proxy.Complete), proxy.Is(proxy.Get), proxy.KeyHas("/wal/")
	var tailing sync.WaitGroup
	tailing.Go(func() { s.consume(ctx) })
	// No round begins before a GiB is in the WAL, so until shortly before that every GET is the consumer's.
	var tailGets, rows, bytes float64
	const sampled = 0.9
	tailing.Go(func() {
		for s.number("SELECT coalesce(sum(size), 0) FROM partitions") < sampled*(1<<30) {
			time.Sleep(500 * time.Millisecond)
		}
		tailGets, rows = s.requests(gets, wal), s.number("SELECT (SELECT count(*) FROM extents) + (SELECT count(*) FROM objects)")
		bytes = s.number("SELECT pg_total_relation_size('extents') + pg_total_relation_size('objects')")
	})
	started := time.Now()
	latencies := produce(s.B, s.Cluster, sizingRate, sizingRecords, kgo.MaxBufferedRecords(4*sizingRate))
	s.add("Produced, MiB/s", sizingRecords*recordSize/float64(1<<20)/time.Since(started).Seconds())
	s.add("Produce p50, ms", figures.Quantile(latencies, 0.5))
	tailing.Wait()
	rig.Eventually(s, func(t *assert.CollectT) {
		for _, y := range s.Brokers {
			assert.True(t, strings.Contains(y.Log(), "rolled WAL files into segments"))
		}
	})
	s.add("PUTs of WAL files", s.requests(writes, wal))
	s.add("PUTs of segments", s.requests(writes, proxy.KeyHas("/"+topic+"-")))
	s.add("GETs for a consumer at the tail", tailGets/sampled)
	s.add("GETs by the janitors", s.requests(gets, wal)-tailGets)
	s.add("Rows while in the WAL", rows/sampled)
	s.add("Their tables and indexes, MiB", bytes/sampled/(1<<20))
	s.add("Rows once in segments", s.number("SELECT 2 * count(*) FROM objects WHERE kind = 'segment'"))

	for _, y := range s.Brokers { // which empties their caches
		y.Stop(rig.Patience)
		require.NoError(s, y.Start(ctx))
	}
	s.Grow()
	before := s.requests(gets)
	s.consume(ctx)
	s.add("GETs to read it from segments", s.requests(gets)-before)
}
