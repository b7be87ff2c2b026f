package migrate_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/bench/figures"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
	"github.com/yarder-project/yarder/test/workload"
)

// The columns and the rows of BenchmarkCopy's table.
const (
	byMigrate  = "yarder migrate"
	intoYarder = "MirrorMaker 2 into Yarder"
	intoKafka  = "MirrorMaker 2 into Kafka"

	speed          = "Copying a backlog, MB/s"
	copyingCPU     = "CPU of the copying side, s per GB"
	targetCPU      = "Of that, the target broker's"
	mirrorMakerCPU = "Of that, MirrorMaker's"
	sourceCPU      = "CPU of the source, s per GB"
)

const backlogTopic = "backlog"

// A copyRace is one source with a backlog, which is copied in several ways, one after another.
type copyRace struct {
	source  *servers.Kafka
	records int64
	table   figures.Table
	// measured has the last figures of each column.
	measured map[string]map[string]float64
}

// BenchmarkCopy copies one backlog with yarder migrate, and with MirrorMaker 2 into each kind of broker.
func BenchmarkCopy(b *testing.B) {
	race := &copyRace{source: startKafka(b), records: int64(*megabytes) * 1e6 / recordSize, measured: map[string]map[string]float64{}}
	race.fill(b)

	for range *runs {
		b.Run(byMigrate, race.migrate)
	}
	b.Run(intoYarder, func(b *testing.B) {
		target := rig.Serve(b, "--store", startBucket(b))
		race.mirror(b, intoYarder, target.Address, target.Process)
	})
	b.Run(intoKafka, func(b *testing.B) {
		target := startKafka(b)
		race.mirror(b, intoKafka, target.Address, target.Process)
	})
	if !b.Failed() {
		race.table.Print(os.Stdout, race.targets())
	}
}

// targets compares each figure with the better of MirrorMaker's two.
func (r *copyRace) targets() map[string]figures.Target {
	faster, cheaper := intoYarder, intoYarder
	if r.measured[intoKafka][speed] > r.measured[intoYarder][speed] {
		faster = intoKafka
	}
	if r.measured[intoKafka][copyingCPU] < r.measured[intoYarder][copyingCPU] {
		cheaper = intoKafka
	}
	return map[string]figures.Target{
		speed:      {Against: faster, AtLeast: 2},
		copyingCPU: {Against: cheaper, AtMost: 0.5},
	}
}

// fill writes the backlog. It is not compressed, which spares MirrorMaker the work of compressing it again.
func (r *copyRace) fill(b *testing.B) {
	const batchSize = 64 << 10
	createTopic(b, r.source.Address, backlogTopic)
	producer := connect(b, r.source.Address, kgo.DefaultProduceTopic(backlogTopic), kgo.ProducerBatchMaxBytes(batchSize))
	values := make([][]byte, 1000)
	for i := range values {
		values[i] = workload.Value(uint64(i), recordSize)
	}
	for i := range int(r.records) {
		record := &kgo.Record{Partition: int32(i % partitions), Value: values[i%len(values)]}
		producer.Produce(b.Context(), record, func(_ *kgo.Record, err error) { assert.NoError(b, err) })
	}
	require.NoError(b, producer.Flush(rig.Patient(b)))
}

// migrate times the whole backlog, from before the command that starts the migration.
func (r *copyRace) migrate(b *testing.B) {
	target := rig.Serve(b, "--store", startBucket(b))
	// No run pays for writing out what an earlier one left in the page cache.
	syscall.Sync()
	watch := startStopwatch(b, map[string]*servers.Process{targetCPU: target.Process, sourceCPU: r.source.Process})
	migrate(b, target.Address, "start", "--source", r.source.Address, "--topics", backlogTopic)
	awaitRecords(b, target.Address, backlogTopic, r.records)
	r.add(b, byMigrate, watch, r.records)
}

// mirror times only what MirrorMaker copies after the first third of the backlog, by when the JVMs have compiled their code.
func (r *copyRace) mirror(b *testing.B, column, address string, target *servers.Process) {
	syscall.Sync()
	mirrorMaker := startMirrorMaker(b, r.source.Address, address)
	const topic = "source." + backlogTopic
	warmUp := awaitRecords(b, address, topic, r.records/3)

	watch := startStopwatch(b, map[string]*servers.Process{targetCPU: target, mirrorMakerCPU: mirrorMaker, sourceCPU: r.source.Process})
	awaitRecords(b, address, topic, r.records)
	r.add(b, column, watch, r.records-warmUp)

	// MirrorMaker ignores a setting with a wrong prefix. Its clients log those that they got.
	log := mirrorMaker.Log()
	for _, setting := range []string{"batch.size = 524288", "max.poll.records = 5000"} {
		require.Contains(b, log, setting)
	}
}

func (r *copyRace) add(b *testing.B, column string, watch stopwatch, records int64) {
	elapsed, cpu := watch.read(b)
	gigabytes := float64(records) * recordSize / 1e9
	row := map[string]float64{speed: 1000 * gigabytes / elapsed.Seconds()}
	for figure, used := range cpu {
		row[figure] = used.Seconds() / gigabytes
	}
	row[copyingCPU] = row[targetCPU] + row[mirrorMakerCPU]

	r.measured[column] = row
	for _, figure := range []string{speed, copyingCPU, targetCPU, mirrorMakerCPU, sourceCPU} {
		r.table.Add(column, figure, row[figure])
	}
}

// A stopwatch measures the time, and the CPU time of some processes.
type stopwatch struct {
	started   time.Time
	processes map[string]*servers.Process
	before    map[string]time.Duration
}

func startStopwatch(b *testing.B, processes map[string]*servers.Process) stopwatch {
	watch := stopwatch{processes: processes}
	_, watch.before = watch.read(b)
	watch.started = time.Now()
	return watch
}

func (s stopwatch) read(b *testing.B) (elapsed time.Duration, cpu map[string]time.Duration) {
	cpu = map[string]time.Duration{}
	for name, process := range s.processes {
		usage, err := servers.UsageOf(process.PID())
		require.NoError(b, err)
		cpu[name] = usage.CPU - s.before[name]
	}
	return time.Since(s.started), cpu
}

const mirrorMakerSettings = `
clusters=source,target
source.bootstrap.servers=%s
target.bootstrap.servers=%s
source->target.enabled=true
topics=` + backlogTopic + `

# Each cluster has one node.
replication.factor=1
checkpoints.topic.replication.factor=1
heartbeats.topic.replication.factor=1
config.storage.replication.factor=1
offset.storage.replication.factor=1
status.storage.replication.factor=1

# MirrorMaker does nothing but copy records.
emit.heartbeats.enabled=false
emit.checkpoints.enabled=false
emit.offset-syncs.enabled=false
sync.topic.acls.enabled=false
target.plugin.discovery=service_load

# It reads and writes in large pieces.
tasks.max=2
source.consumer.max.poll.records=5000
source.consumer.max.partition.fetch.bytes=4194304
source.consumer.receive.buffer.bytes=-1
target.producer.batch.size=524288
target.producer.linger.ms=50
target.producer.buffer.memory=67108864
target.producer.send.buffer.bytes=-1
`

func startMirrorMaker(b *testing.B, source, target string) *servers.Process {
	jars, err := servers.MirrorMakerJars(b.Context())
	require.NoError(b, err)
	dir := b.TempDir()
	settings := filepath.Join(dir, "mm2.properties")
	require.NoError(b, os.WriteFile(settings, fmt.Appendf(nil, mirrorMakerSettings, source, target), 0o600))

	// The parallel collector is the one that favours throughput.
	options := []string{"-Xms2G", "-Xmx2G", "-XX:+UseParallelGC", "-Djava.io.tmpdir=" + dir, "-cp", filepath.Join(jars, "*")}
	args := slices.Concat(options, []string{"org.apache.kafka.connect.mirror.MirrorMaker", settings, "--clusters", "target"})
	process, err := servers.Start(exec.Command("java", args...), filepath.Join(dir, "mm2.log"))
	require.NoError(b, err)
	b.Cleanup(func() {
		process.Kill()
		if b.Failed() {
			b.Logf("MirrorMaker's log ends:\n%s", process.Tail(30))
		}
	})
	return process
}
