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
	yarder = "Yarder"
	aiven  = "Aiven"
	// release is today's jar with the daemon of the last release, which does all the work on the bytes.
	release = servers.LastRelease
)

// These are the figures, by their names in the table.
const (
	farCopy      = "One copy to a far store, MB/s"
	storedSize   = "Compressed size, % of the log"
	replaySpeed  = "Replay, MB/s"
	replayCPU    = "Replay, CPU s/GB"
	replayMemory = "Replay, peak resident MiB"
	seekTime     = "Cold seek, ms"
	seekBytes    = "Cold seek, MiB downloaded"
)

func copyCPU(how string) string { return "Copy, CPU s/GB: " + how }

func atMost(ratio float64) figures.Target { return figures.Target{Against: aiven, AtMost: ratio} }

// targets are the ratios of Yarder's figures to Aiven's that are aimed for.
var targets = map[string]figures.Target{
	farCopy:                    {Against: aiven, AtLeast: 5},
	storedSize:                 atMost(1.05),
	copyCPU("HTTP"):            atMost(1 / 4.0),
	copyCPU("TLS"):             atMost(1 / 2.5),
	copyCPU("TLS, encrypted"):  atMost(1 / 3.0),
	copyCPU("TLS, compressed"): atMost(1),
	replaySpeed:                {Against: aiven, AtLeast: 2},
	replayCPU:                  atMost(0.5),
	replayMemory:               atMost(0.5),
	seekTime:                   atMost(0.5),
	seekBytes:                  atMost(0.2),
}

var targetsWithoutAiven = map[string]figures.Target{
	copyCPU("TLS, encrypted"): {Against: release, AtMost: 0.8},
}

// aivenTuned are the best settings known for Aiven's plugin.
var aivenTuned = map[string]string{
	"chunk.size":                          "4194304",
	"fetch.chunk.cache.class":             "io.aiven.kafka.tieredstorage.fetch.cache.MemoryChunkCache",
	"fetch.chunk.cache.size":              "268435456",
	"fetch.chunk.cache.thread.pool.size":  "16",
	"fetch.chunk.cache.prefetch.max.size": "67108864",
}

func TestMain(m *testing.M) { rig.Main(m) }

// BenchmarkTier prints its own table, so it is meant for -benchtime 1x.
func BenchmarkTier(b *testing.B) {
	wanted := regexp.MustCompile(*only)
	systems := []string{yarder}
	if os.Getenv("AIVEN_LIBS") != "" {
		systems = append(systems, aiven)
	} else {
		systems = append(systems, release)
		targets = targetsWithoutAiven
	}
	large := newSegment(b, 256<<20)
	small := newSegment(b, 64<<20)
	forms := rig.Forms(b)

	var table figures.Table
	for range *runs {
		for _, work := range []struct {
			name    string
			measure func(*bench)
		}{
			{"copy-far", func(b *bench) { b.farCopy(large) }},
			{"copy-http", func(b *bench) { b.copies(large, "HTTP", nil) }},
			{"copy-tls", func(b *bench) { b.copies(large, "TLS", nil) }},
			{"copy-encrypted", func(b *bench) { b.copies(large, "TLS, encrypted", forms["encrypted"]) }},
			{"copy-compressed", func(b *bench) { b.copies(large, "TLS, compressed", forms["compressed"]) }},
			{"replay", func(b *bench) { b.replay(small) }},
			{"seek", func(b *bench) { b.seeks(small) }},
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
	batches := size / (16 << 10)
	for ending, entrySize := range map[string]int64{".index": 8, ".timeindex": 12} {
		require.NoError(b, os.Truncate(s.Base+ending, batches*entrySize))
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

func (b *bench) add(figure string, value float64) { b.table.Add(b.system, figure, value) }

// serve starts a bucket, and returns what a plugin needs to reach it.
func (b *bench) serve(discard, secure bool) (opts jvm.Options, settings map[string]string) {
	b.bucket = newBucket(discard)
	server := httptest.NewUnstartedServer(b.bucket)
	b.Cleanup(server.Close)
	if secure {
		authority := faultproxy.NewAuthority()
		opts = jvm.Trusting(b, authority.PEM())
		server.TLS = authority.ServerConfig()
		server.StartTLS()
	} else {
		server.Start()
	}

	endpoint := strings.Replace(server.URL, "127.0.0.1", "localhost", 1)
	bucket := servers.Bucket{Name: "bench"}
	return opts, bucket.PluginSettings(endpoint)
}

func (b *bench) start(opts jvm.Options, settings map[string]string) {
	own := map[string]string{"yarder.state.dir": b.TempDir()}
	opts.Tuned = true
	if b.system == aiven {
		opts.Aiven = true
		opts.Jars = os.Getenv("AIVEN_LIBS")
		own = aivenTuned
	}
	if b.system == release {
		binary, err := servers.LastReleaseBinary(b.Context())
		require.NoError(b, err)
		own["yarder.binary"] = binary
	}
	b.driver = jvm.Start(b, opts)
	require.NoError(b, b.driver.Configure(rig.Merge(settings, own)))
}

func (b *bench) usage() servers.Usage {
	usage, err := servers.UsageOf(append(b.driver.Daemons(), b.driver.PID())...)
	require.NoError(b, err)
	return usage
}

// measure makes calls side by side, and returns the seconds and the CPU seconds that they took.
func (b *bench) measure(orders ...jvm.Order) (seconds, cpu float64) {
	before := b.usage()
	started := time.Now()
	var replies []<-chan jvm.Reply
	for _, order := range orders {
		replies = append(replies, b.driver.Go(order))
	}
	for _, reply := range replies {
		require.NoError(b, (<-reply).Err())
	}
	return time.Since(started).Seconds(), (b.usage().CPU - before.CPU).Seconds()
}

func copiesOf(s *jvm.Segment, count int) (orders []jvm.Order) {
	for range count {
		orders = append(orders, jvm.Order{Op: "copy", Segment: s.Elsewhere()})
	}
	return orders
}

func (b *bench) farCopy(s *jvm.Segment) {
	b.start(b.serve(true, false))
	b.measure(copiesOf(s, 4)...) // This warms the JVM up.

	b.bucket.far.Store(true)
	seconds, _ := b.measure(copiesOf(s, 1)...)
	b.add(farCopy, float64(s.Size)/1e6/seconds)
}

func (b *bench) copies(s *jvm.Segment, how string, form map[string]string) {
	const (
		atOnce  = 4
		warmUps = 2
		rounds  = 2
	)
	opts, settings := b.serve(true, how != "HTTP")
	b.start(opts, rig.Merge(settings, form))

	var total float64
	for round := range warmUps + rounds {
		_, cpu := b.measure(copiesOf(s, atOnce)...)
		if round >= warmUps {
			total += cpu
		}
	}

	b.add(copyCPU(how), total/(float64(rounds*atOnce*s.Size)/1e9))
	if form["compression.enabled"] != "" {
		b.add(storedSize, 100*float64(b.bucket.received.Load())/float64((warmUps+rounds)*atOnce*s.Size))
	}
}

// tiered has the plugin write partitions of so many segments each, and then starts a new JVM, far from them.
func (b *bench) tiered(s *jvm.Segment, lengths ...int) (partitions [][]*jvm.Segment) {
	opts, settings := b.serve(false, false)
	b.start(opts, settings)
	for _, length := range lengths {
		var partition []*jvm.Segment
		s = s.Elsewhere()
		for range length {
			require.NoError(b, b.driver.Copy(s))
			partition = append(partition, s)
			s = s.Next()
		}
		partitions = append(partitions, partition)
	}

	b.driver.Kill()
	b.start(opts, settings)
	b.bucket.far.Store(true)
	return partitions
}

// unchecked keeps the driver from comparing what it reads with the file, which would count as the plugin's CPU time.
func unchecked(order jvm.Order) jvm.Order {
	order.Compare = false
	return order
}

func (b *bench) replay(s *jvm.Segment) {
	const segments = 10
	partitions := b.tiered(s, 1, segments, segments)

	// The first partition checks the bytes, the second warms the JVM up, and the third is measured.
	b.measure(jvm.Consume(0, math.MaxInt32, partitions[0]...))
	b.measure(unchecked(jvm.Consume(0, math.MaxInt32, partitions[1]...)))
	seconds, cpu := b.measure(unchecked(jvm.Consume(0, math.MaxInt32, partitions[2]...)))

	b.add(replaySpeed, float64(segments*s.Size)/1e6/seconds)
	b.add(replayCPU, cpu/(float64(segments*s.Size)/1e9))
	b.add(replayMemory, float64(b.usage().PeakResident)/(1<<20))
}

// awaitEndOfReadAhead returns once the bucket has sent nothing for a while.
func (b *bench) awaitEndOfReadAhead() {
	for {
		sent := b.bucket.sent.Load()
		time.Sleep(300 * time.Millisecond)
		if b.bucket.sent.Load() == sent {
			return
		}
	}
}

func (b *bench) seeks(s *jvm.Segment) {
	const warmUps, measured = 5, 7
	var millis, mebibytes []float64
	for _, segment := range b.tiered(s, warmUps+measured)[0] {
		before := b.bucket.sent.Load()
		seconds, _ := b.measure(jvm.Consume(s.Size/2+12345, 1, segment))
		b.awaitEndOfReadAhead()
		millis = append(millis, 1000*seconds)
		mebibytes = append(mebibytes, float64(b.bucket.sent.Load()-before)/(1<<20))
	}
	b.add(seekTime, figures.Quantile(millis[warmUps:], 0.5))
	b.add(seekBytes, figures.Quantile(mebibytes[warmUps:], 0.5))
}
