// Package scale_test measures whether the broker's costs follow bytes, and not partitions, producers or time.
// docs/performance.md has the method. Each benchmark prints its own table, so they are meant for -benchtime 1x.
package scale_test

import (
	"flag"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/bench/emulator"
	"github.com/yarder-project/yarder/bench/figures"
	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

var (
	withLastRelease = flag.Bool("last-release", false, "also measure the last release's binary, which takes much longer")
	length          = flag.Float64("length", 1, "multiplies the length of every load; the targets are for 1")
)

const (
	topic         = "bench"
	databaseDelay = time.Millisecond
	clusterSize   = 3
	// memoryLimit keeps the garbage of the bucket, which is in this process, from doubling its gigabytes.
	memoryLimit = 10 << 30

	// These are the columns of a report.
	yarder    = "Yarder"
	yardstick = "the yardstick"
)

var storeDelays = emulator.Delays{Put: 50 * time.Millisecond, Get: 20 * time.Millisecond}

func TestMain(m *testing.M) {
	debug.SetMemoryLimit(memoryLimit)
	rig.Main(m)
}

// scaled applies -length.
func scaled(d time.Duration) time.Duration { return time.Duration(float64(d) * *length) }

// A run is one benchmark of one release.
type run struct {
	*testing.B
	system string
	// binary is empty for the one in dist/.
	binary  string
	table   *figures.Table
	targets map[string]figures.Target
}

// measure runs a benchmark on each release, and prints what it has measured even after a failure.
func measure(b *testing.B, benchmark func(run)) {
	current := run{system: yarder, table: &figures.Table{}, targets: map[string]figures.Target{}}
	defer current.table.Print(os.Stdout, current.targets)
	current.B = b
	current.part(yarder, benchmark)

	if *withLastRelease {
		binary, err := servers.LastReleaseBinary(b.Context())
		require.NoError(b, err)
		earlier := current
		earlier.system = servers.LastRelease
		earlier.binary = binary
		earlier.part(servers.LastRelease, benchmark)
	}
}

// part runs work as a sub-benchmark, so that its servers and clients end with it.
func (r run) part(name string, work func(run)) {
	r.Run(name, func(b *testing.B) {
		r.B = b
		work(r)
	})
}

// note records a figure that has no target.
func (r run) note(figure string, value float64) { r.table.Add(r.system, figure, value) }

// atMost records a figure that may be at most so many times its yardstick.
func (r run) atMost(figure string, value, times, against float64) {
	r.note(figure, value)
	if r.system == yarder {
		r.table.Add(yardstick, figure, against)
		r.targets[figure] = figures.Target{Against: yardstick, AtMost: times}
	}
}

// atLeast is atMost for a figure that is to be high.
func (r run) atLeast(figure string, value, times, against float64) {
	r.note(figure, value)
	r.table.Add(yardstick, figure, against)
	r.targets[figure] = figures.Target{Against: yardstick, AtLeast: times}
}

// show prints where a bucket's requests went.
func (r run) show(what string, t emulator.Traffic) {
	fmt.Fprintf(os.Stderr, "  %s: %s:\n%s\n", r.system, what, t)
}

// A deployment is brokers with their bucket and one topic.
type deployment struct {
	run
	bucket  *emulator.Bucket
	brokers []*servers.Yarder
	// addresses are where clients connect.
	addresses  []string
	partitions int
	// database is the URL of a cluster's database, without the delay.
	database string
	// location is the flags that name the bucket and the database.
	location []string
}

// deploy starts one broker on SQLite and its disk, or else several on a PostgreSQL that is databaseDelay away.
func (r run) deploy(brokers, partitions int, flags ...string) *deployment {
	if brokers == 1 {
		return r.deployOn("", brokers, partitions, flags...)
	}
	database := rig.NewDatabase(r)
	proxy := faultproxy.StartSQL(database)
	r.Cleanup(proxy.Close)
	proxy.SetDelay(databaseDelay)
	d := r.deployOn(proxy.URL, brokers, partitions, flags...)
	d.database = database
	return d
}

// deployOn starts brokers on a database, or one on SQLite if that is empty.
func (r run) deployOn(database string, brokers, partitions int, flags ...string) *deployment {
	d := &deployment{run: r, bucket: emulator.Start(storeDelays), partitions: partitions, database: database}
	r.Cleanup(d.bucket.Close)
	d.location = []string{"--store", d.bucket.URL(), "--catalog", database}
	for range brokers {
		broker := rig.NewYarder(r)
		broker.Binary = r.binary
		d.brokers = append(d.brokers, broker)
		d.addresses = append(d.addresses, broker.Address)
	}
	d.start(flags...)

	admin := d.client()
	defer admin.Close()
	_, err := kadm.NewClient(admin).CreateTopic(r.Context(), int32(partitions), 1, nil, topic)
	require.NoError(r, err)
	return d
}

// awaitJournal returns once the bucket has a snapshot, before which a new cluster waits for its claim to be settled.
func (d *deployment) awaitJournal() {
	rig.Eventually(d, func(t *assert.CollectT) { assert.Positive(t, d.bucket.ObjectCount(emulator.Journal)) })
}

// start returns once every broker is ready and knows of all the others.
func (d *deployment) start(flags ...string) {
	for _, broker := range d.brokers {
		broker.Flags = slices.Concat(d.location, flags)
		require.NoError(d, broker.Launch())
	}
	for _, broker := range d.brokers {
		require.NoError(d, broker.AwaitReady(d.Context()))
	}
	rig.Eventually(d, func(t *assert.CollectT) {
		assert.EqualValues(t, len(d.brokers)*len(d.brokers), d.metric("yarder_cluster_brokers"))
	})
}

// restart empties the caches, and gives the brokers new flags. A broker that stops first sends its WAL to the bucket.
func (d *deployment) restart(flags ...string) {
	for _, broker := range d.brokers {
		broker.Stop(rig.Patience)
	}
	d.start(flags...)
}

// metric returns the sum of a metric over the brokers. One that does not answer adds nothing.
func (d *deployment) metric(pattern string) (sum float64) {
	for _, broker := range d.brokers {
		value, _ := servers.Metric(d.Context(), broker.HTTP, pattern)
		sum += value
	}
	return sum
}

// usage adds up what the brokers have used since they were started.
func (d *deployment) usage() servers.Usage {
	var pids []int
	for _, broker := range d.brokers {
		pids = append(pids, broker.PID())
	}
	usage, err := servers.UsageOf(pids...)
	require.NoError(d, err)
	return usage
}

// number asks a cluster's database for one number.
func (d *deployment) number(query string) (n float64) {
	assert.NoError(d, servers.SQL(d.Context(), d.database, query, &n))
	return n
}

// client returns a client that the caller closes.
func (d *deployment) client(opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(d.addresses...))...)
	require.NoError(d, err)
	return client
}
