// Package tier_test measures the plugin beside Aiven's. docs/performance.md has the method.
package tier_test

import (
	"flag"
	"math"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/bench/figures"
	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/jvm"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

var (
	runs = flag.Int("runs", 3, "how often to measure each plugin")
	only = flag.String("only", "", "measure only what matches this pattern, such as Yarder/replay or /copy-http")
)

const (
	yarder, aiven = "Yarder", "Aiven"

	farCopy                          = "One copy to a far store, MB/s"
	storedSize                       = "Compressed size, % of the log"
	replaySpeed, replayCPU, replayMB = "Replay, MB/s", "Replay, CPU s/GB", "Replay, peak resident MiB"
	seekTime, seekBytes              = "Cold seek, ms", "Cold seek, MiB downloaded"
)

func copyCPU(how string) string { return "Copy, CPU s/GB: " + how }

func atMost(ratio float64) figures.Target { return figures.Target{Against: aiven, AtMost: ratio} }

var targets = map[string]figures.Target{
	farCopy: {Against: aiven, AtLeast: 5}, storedSize: atMost(1.05),
	copyCPU("HTTP"): atMost(1 / 4.0), copyCPU("TLS"): atMost(1 / 2.5), copyCPU("TLS, encrypted"): atMost(1 / 3.0), copyCPU("TLS, compressed"): atMost(1),
	replaySpeed: {Against: aiven, AtLeast: 2}, replayCPU: atMost(0.5), replayMB: atMost(0.5), seekTime: atMost(0.5), seekBytes: atMost(0.2),
}

// aivenTuned are the best settings known for Aiven's plugin.
var aivenTuned = map[string]string{
	"chunk.size":              "4194304",
	"fetch.chunk.cache.class": "io.aiven.kafka.tieredstorage.fetch.cache.MemoryChunkCache", "fetch.chunk.cache.size": "268435456",
	"fetch.chunk.cache.thread.pool.size": "16", "fetch.chunk.cache.prefetch.max.size": "67108864",
}

func TestMain(m *testing.M) { rig.Main(m) }

// BenchmarkTier prints its own table, so it is meant for -benchtime 1x.
func BenchmarkTier(b *testing.B) {
	wanted := regexp.MustCompile(*only)
	systems := []string{yarder}
	if os.Getenv("AIVEN_LIBS") != "" {
		systems = append(systems, aiven)
	}
	large, small, forms := newSegment(b, 256<<20), newSegment(b, 64<<20), rig.Forms(b)
	var table figures.Table
	for range *runs {
		for _, work := range []struct {
			name    string
			measure func(*bench)
		}{
			{"copy-far", func(r *bench) { r.farCopy(large) }},
			{"copy-http", func(r *bench) { r.copies(large, "HTTP", nil) }},
			{"copy-tls", func(r *bench) { r.copies(large, "TLS", nil) }},
			{"copy-encrypted", func(r *bench) { r.copies(large, "TLS, encrypted", forms["encrypted"]) }},
			{"copy-compressed", func(r *bench) { r.copies(large, "TLS, compressed", forms["compressed"]) }},
			{"replay", func(r *bench) { r.replay(small) }},
			{"seek", func(r *bench) { r.seeks(small) }},
		} {
			for _, system := range systems {
				if name := system + "/" + work.name; wanted.MatchString(name) {
					b.Run(name, func(b *testing.B) { work.measure(&bench{B: b, system: system, table: &table}) })
				}
			}
		}
	}
	table.Print(os.Stdout, targets)
}

// newSegment gives a segment indexes of the size that Kafka makes for batches of 16 KiB.
func newSegment(b *testing.B, size int64) *jvm.Segment {
	s := jvm.NewSegment(b, size)
	for ending, entry := range map[string]int64{".index": 8, ".timeindex": 12} {
		require.NoError(b, os.Truncate(s.Base+ending, size>>14*entry))
	}
	return s
}

// A bench is one piece of work for one plugin, in a JVM and a bucket of its own.
type bench struct {
	*testing.B
	system string
	table  *figures.Table
	bucket *bucket
	driver *jvm.Driver
}

func (r *bench) add(figure string, value float64) { r.table.Add(r.system, figure, value) }

// serve starts a bucket, and returns what a plugin needs to reach it.
func (r *bench) serve(discard, secure bool) (opts jvm.Options, settings map[string]string) {
	r.bucket = newBucket(discard)
	server := httptest.NewUnstartedServer(r.bucket)
	r.Cleanup(server.Close)
	if secure {
		authority := faultproxy.NewAuthority()
		opts, server.TLS = jvm.Trusting(r, authority.PEM()), authority.ServerConfig()
		server.StartTLS()
	} else {
		server.Start()
	}
	return opts, (&servers.Bucket{Name: "bench"}).PluginSettings(strings.Replace(server.URL, "127.0.0.1", "localhost", 1))
}

func (r *bench) start(opts jvm.Options, settings map[string]string) {
	own := map[string]string{"yarder.state.dir": r.TempDir()}
	if opts.Tuned = true; r.system == aiven {
		opts.Aiven, opts.Jars, own = true, os.Getenv("AIVEN_LIBS"), aivenTuned
	}
	r.driver = jvm.Start(r, opts)
	require.NoError(r, r.driver.Configure(rig.Merge(settings, own)))
}

func (r *bench) usage() servers.Usage {
	usage, err := servers.UsageOf(append(r.driver.Daemons(), r.driver.PID())...)
	require.NoError(r, err)
	return usage
}

// measure makes calls side by side, and returns the seconds and the CPU seconds that they took.
func (r *bench) measure(orders ...jvm.Order) (seconds, cpu float64) {
	before, started := r.usage(), time.Now()
	var replies []<-chan jvm.Reply
	for _, order := range orders {
		replies = append(replies, r.driver.Go(order))
	}
	for _, reply := range replies {
		require.NoError(r, (<-reply).Err())
	}
	return time.Since(started).Seconds(), (r.usage().CPU - before.CPU).Seconds()
}

func copiesOf(s *jvm.Segment, count int) (orders []jvm.Order) {
	for range count {
		orders = append(orders, jvm.Order{Op: "copy", Segment: s.Elsewhere()})
	}
	return orders
}

func (r *bench) farCopy(s *jvm.Segment) {
	r.start(r.serve(true, false))
	r.measure(copiesOf(s, 4)...)
	r.bucket.far.Store(true)
	seconds, _ := r.measure(copiesOf(s, 1)...)
	r.add(farCopy, float64(s.Size)/1e6/seconds)
}

func (r *bench) copies(s *jvm.Segment, how string, form map[string]string) {
	const atOnce, warmUps, rounds = 4, 2, 2
	opts, settings := r.serve(true, how != "HTTP")
	r.start(opts, rig.Merge(settings, form))
	var total float64
	for round := range warmUps + rounds {
		if _, cpu := r.measure(copiesOf(s, atOnce)...); round >= warmUps {
			total += cpu
		}
	}
	r.add(copyCPU(how), total/(float64(rounds*atOnce*s.Size)/1e9))
	if form["compression.enabled"] != "" {
		r.add(storedSize, 100*float64(r.bucket.received.Load())/float64((warmUps+rounds)*atOnce*s.Size))
	}
}

// tiered has the plugin write partitions of so many segments each, and then starts a new JVM, far from them.
func (r *bench) tiered(s *jvm.Segment, lengths ...int) (partitions [][]*jvm.Segment) {
	opts, settings := r.serve(false, false)
	r.start(opts, settings)
	for _, length := range lengths {
		var partition []*jvm.Segment
		for s = s.Elsewhere(); len(partition) < length; s = s.Next() {
			require.NoError(r, r.driver.Copy(s))
			partition = append(partition, s)
		}
		partitions = append(partitions, partition)
	}
	r.driver.Kill()
	r.start(opts, settings)
	r.bucket.far.Store(true)
	return partitions
}

func unchecked(order jvm.Order) jvm.Order {
	order.Compare = false
	return order
}

func (r *bench) replay(s *jvm.Segment) {
	const segments = 10
	partitions := r.tiered(s, 1, segments, segments)
	r.measure(jvm.Consume(0, math.MaxInt32, partitions[0]...))
	r.measure(unchecked(jvm.Consume(0, math.MaxInt32, partitions[1]...)))
	seconds, cpu := r.measure(unchecked(jvm.Consume(0, math.MaxInt32, partitions[2]...)))
	r.add(replaySpeed, float64(segments*s.Size)/1e6/seconds)
	r.add(replayCPU, cpu/(float64(segments*s.Size)/1e9))
	r.add(replayMB, float64(r.usage().PeakResident)/(1<<20))
}

func (r *bench) seeks(s *jvm.Segment) {
	const warmUps, measured = 5, 7
	var millis, mebibytes []float64
	for _, segment := range r.tiered(s, warmUps+measured)[0] {
		before := r.bucket.sent.Load()
		seconds, _ := r.measure(jvm.Consume(s.Size/2+12345, 1, segment))
		for sent := int64(-1); sent != r.bucket.sent.Load(); time.Sleep(300 * time.Millisecond) { // until read-ahead has ended
			sent = r.bucket.sent.Load()
		}
		millis, mebibytes = append(millis, 1000*seconds), append(mebibytes, float64(r.bucket.sent.Load()-before)/(1<<20))
	}
	r.add(seekTime, figures.Quantile(millis[warmUps:], 0.5))
	r.add(seekBytes, figures.Quantile(mebibytes[warmUps:], 0.5))
}
