package scale_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/bench/emulator"
	"github.com/yarder-project/yarder/bench/figures"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

const walPartitions = 16

// lightLoad is 500 records a second from a producer that does not linger.
func lightLoad(warmUp time.Duration) load {
	options := []kgo.Opt{kgo.ProducerLinger(0)}
	return load{producers: 1, rate: 500, recordSize: recordSize, warmUp: warmUp, measured: scaled(15 * time.Second), options: options}
}

// fullLoad is due faster than a cluster takes it.
func fullLoad(length time.Duration) load {
	return load{producers: 2, rate: 50_000, recordSize: 8192, measured: length}
}

// BenchmarkWALLatency compares the kinds of WAL under a light load. PostgreSQL is on loopback, as are Kafka's replicas.
func BenchmarkWALLatency(b *testing.B) {
	measure(b, func(r run) {
		bucketP50, bucketPuts := r.lightly("--wal bucket", "bucket", rig.NewDatabase)
		catalogP50, catalogPuts := r.lightly("--wal catalog", "catalog", rig.NewDatabase)
		r.atMost("--wal catalog beside --wal bucket, p50, ms", catalogP50, 0.1, bucketP50)
		r.atMost("--wal catalog beside --wal bucket, PUTs a second", catalogPuts, 0.05, bucketPuts)

		standbyP50, _ := r.lightly("--wal catalog with a synchronous standby", "catalog", databaseWithStandby)
		r.atMost("With a standby beside three syncing Kafka brokers, p50, ms", standbyP50, 1, r.kafkaLightly())
	})
}

func databaseWithStandby(t testing.TB) string {
	primary := rig.OwnPostgres(t)
	database, err := primary.NewDatabase(t.Context())
	require.NoError(t, err)
	rig.SynchronousStandby(t, primary)
	return database
}

// lightly returns the median latency under lightLoad, and the PUTs a second of all objects.
func (r run) lightly(name, walKind string, newDatabase func(testing.TB) string) (p50, puts float64) {
	r.part(name, func(r run) {
		d := r.deployOn(newDatabase(r.B), clusterSize, walPartitions, "--wal", walKind)
		require.Equal(r, "on", d.text("SHOW fsync"))
		d.awaitJournal()
		d.bucket.TakeTraffic()
		result := d.produce(lightLoad(3 * time.Second))
		p50 = result.quantile(0.5)
		puts = d.bucket.TakeTraffic().Sum(emulator.Writes).Requests / result.took.Seconds()
		r.note(name+": p99, ms", result.quantile(0.99))
	})
	return p50, puts
}

func (d *deployment) text(query string) (value string) {
	require.NoError(d, servers.SQL(d.Context(), d.database, query, &value))
	return value
}

// kafkaLightly returns the median latency of three replicas that sync each write.
func (r run) kafkaLightly() (p50 float64) {
	r.part("Kafka", func(r run) {
		d := &deployment{run: r, partitions: walPartitions}
		var newest *servers.Kafka
		for range clusterSize {
			settings := map[string]string{"log.flush.interval.messages": "1", "min.insync.replicas": "2"}
			kafka, err := servers.StartKafka(
				r.Context(),
				servers.KafkaConfig{Dir: r.TempDir(), Join: newest, Tuned: true, Settings: settings},
			)
			require.NoError(r, err)
			r.Cleanup(kafka.Kill)
			newest = kafka
			d.addresses = append(d.addresses, kafka.Address)
		}
		admin := d.client()
		defer admin.Close()
		_, err := kadm.NewClient(admin).CreateTopic(r.Context(), walPartitions, clusterSize, nil, topic)
		require.NoError(r, err)

		// Three JVMs take long to warm up.
		result := d.produce(lightLoad(40 * time.Second))
		p50 = result.quantile(0.5)
		r.note("Three syncing Kafka brokers: p99, ms", result.quantile(0.99))
	})
	return p50
}

// BenchmarkWALThroughput takes turns between the kinds of WAL, and compares their medians.
func BenchmarkWALThroughput(b *testing.B) {
	measure(b, func(r run) {
		rates := map[string][]float64{}
		for _, walKind := range slices.Repeat([]string{"bucket", "catalog"}, 3) {
			r.part(walKind, func(r run) {
				d := r.deployOn(rig.NewDatabase(r), clusterSize, walPartitions, "--wal", walKind)
				l := fullLoad(scaled(4 * time.Second))
				rates[walKind] = append(rates[walKind], float64(l.records()*l.recordSize)/1e6/d.produce(l).took.Seconds())
			})
		}
		const figure = "--wal catalog beside --wal bucket, under a full load, MB/s"
		r.atLeast(figure, figures.Quantile(rates["catalog"], 0.5), 0.9, figures.Quantile(rates["bucket"], 0.5))
	})
}

// BenchmarkWALBloat runs --wal catalog for ten minutes. Most of each minute has a load that just stays in the catalog,
// which is the worst for the database, and the rest a full one. Retention is short, so that the rows in use do not grow.
func BenchmarkWALBloat(b *testing.B) {
	measure(b, func(r run) {
		flags := []string{"--wal=catalog", "--retention-ms=20000", "--garbage-grace=5s"}
		d := r.deployOn(rig.NewDatabase(r), clusterSize, walPartitions, flags...)
		var sizes []float64
		for range 10 {
			d.produce(load{producers: 1, rate: 1500, recordSize: 4096, measured: scaled(52 * time.Second)})
			d.produce(fullLoad(scaled(3 * time.Second)))
			sizes = append(sizes, d.number("SELECT pg_database_size(current_database())")/1e6)
		}
		r.Logf("the database's size after each minute, MB: %.1f", sizes)
		r.atMost("The database after ten minutes beside five, MB", sizes[9], 1, sizes[4])
	})
}
