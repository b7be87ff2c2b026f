// Command broker measures yarder serve beside Apache Kafka. docs/performance.md has the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"runtime/debug"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/bench/figures"
	"github.com/yarder-project/yarder/test/servers"
)

var (
	runs      = flag.Int("runs", 3, "how often to measure each system")
	diskDir   = flag.String("disk", os.TempDir(), "where the brokers keep their data")
	memoryDir = flag.String("memory", "/dev/shm", "a memory-backed directory for Yarder's bucket")
	only      = flag.String("only", "", "measure only what matches this pattern, such as Yarder/16, /latency or /catch-up")
	storeKind = flag.String("store", "dir", "Yarder's bucket: dir for one in -memory, or s3 for an emulator in this process")

	withLastRelease = flag.Bool("last-release", false, "also measure the last release's binary")
)

const (
	syncing = "Kafka, syncing"
	stock   = "Kafka on its defaults"

	startUp = "Start to first acknowledgement, s"
	reading = "Consume 16 partitions, MB/s"
	memory  = "Peak resident memory, MB"

	catchingUp    = "Consume 16 partitions straight after producing, MB/s"
	catchingUpCPU = "CPU meanwhile, s/GB"

	// memoryLimit keeps the garbage of the emulated store from doubling its gigabytes.
	memoryLimit = 12 << 30
)

func writing(partitions int) string { return fmt.Sprintf("Produce to %d, MB/s", partitions) }

func writingCPU(partitions int) string { return fmt.Sprintf("CPU to produce to %d, s/GB", partitions) }

var targets = map[string]figures.Target{
	writing(1):                {Against: syncing, AtLeast: 1.5},
	writing(16):               {Against: syncing, AtLeast: 1.5},
	writing(1000):             {Against: stock, AtLeast: 1},
	"Acknowledgement p50, ms": {Against: syncing, AtMost: 0.5},
	"Acknowledgement p99, ms": {Against: syncing, AtMost: 1},
	"End to end p50, ms":      {Against: syncing, AtMost: 0.5},
	"End to end p99, ms":      {Against: syncing, AtMost: 1},
	writingCPU(1):             {Against: syncing, AtMost: 1},
	writingCPU(16):            {Against: syncing, AtMost: 1},
	catchingUp:                {Against: stock, AtLeast: 1},
	catchingUpCPU:             {Against: stock, AtMost: 2},
	reading:                   {Against: stock, AtLeast: 0.8},
	memory:                    {Against: stock, AtMost: 0.4},
	startUp:                   {Against: stock, AtMost: 0.2},
}

func main() {
	flag.Parse()
	debug.SetMemoryLimit(memoryLimit)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := measureAll(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func measureAll(ctx context.Context) error {
	if _, err := servers.KafkaJars(ctx, servers.KafkaVersion); err != nil {
		return err
	}
	wanted, err := regexp.Compile(*only)
	if err != nil {
		return err
	}

	var lastRelease string
	if *withLastRelease {
		lastRelease, err = servers.LastReleaseBinary(ctx)
		if err != nil {
			return err
		}
	}

	// What has been measured is printed even after a failure.
	var table figures.Table
	defer table.Print(os.Stdout, targets)

	// Latency comes before anything that frees gigabytes of memory, which stalls a virtual machine's disk for a while.
	for _, phases := range [][]phase{latencyPhases, throughputPhases} {
		for range *runs {
			for _, b := range newBenches(&table, lastRelease) {
				if err := b.run(ctx, wanted, phases); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// newBenches returns a run of each system. lastRelease is the path of that binary, if it is to be measured.
func newBenches(table *figures.Table, lastRelease string) []*bench {
	benches := []*bench{
		{name: "Yarder", table: table, start: startYarder("")},
		{name: syncing, table: table, start: startKafka(map[string]string{"log.flush.interval.messages": "1"})},
		{name: stock, table: table, start: startKafka(nil)},
	}
	if lastRelease != "" {
		benches = append(benches, &bench{name: servers.LastRelease, table: table, start: startYarder(lastRelease)})
	}
	return benches
}

// A phase is one measurement on a new topic, whose name is also the phase's.
type phase struct {
	topic      string
	partitions int
	measure    func(b *bench, ctx context.Context, admin *kadm.Client, p phase) error
}

var (
	latencyPhases    = []phase{{topic: "latency", partitions: 1, measure: (*bench).latency}}
	throughputPhases = []phase{
		{topic: "1", partitions: 1, measure: (*bench).throughput},
		{topic: "16", partitions: 16, measure: (*bench).throughput},
		// This follows a phase that has warmed Kafka's JVM to fetches.
		{topic: "catch-up", partitions: 16, measure: (*bench).catchUp},
		{topic: "1000", partitions: 1000, measure: (*bench).throughput},
	}
)

// A bench is one run of one system.
type bench struct {
	name  string
	start func(context.Context, *instance) error
	table *figures.Table
	*instance
	// peak is the most resident memory in any phase so far, in bytes.
	peak int64
}

func (b *bench) add(figure string, value float64) { b.table.Add(b.name, figure, value) }

func (b *bench) run(ctx context.Context, wanted *regexp.Regexp, phases []phase) error {
	defer func() {
		if b.instance != nil {
			b.close()
		}
	}()
	for _, p := range phases {
		if !wanted.MatchString(b.name + "/" + p.topic + "/") {
			continue
		}
		if err := b.phase(ctx, p); err != nil {
			return fmt.Errorf("%s, topic %s: %w", b.name, p.topic, err)
		}
		usage, err := servers.UsageOf(b.PID())
		if err != nil {
			return err
		}
		b.peak = max(b.peak, usage.PeakResident)

		// Kafka stays up and warm. Yarder's bucket would outgrow memory, since it keeps garbage for a while.
		if b.settle != nil {
			b.close()
			b.instance = nil
		}
	}
	if b.peak > 0 && phases[0].topic != latencyPhases[0].topic {
		b.add(memory, float64(b.peak)/1e6)
	}
	return nil
}

func (b *bench) phase(ctx context.Context, p phase) error {
	// The sync and the pause keep a phase from paying for the writes and deletes of the one before.
	syscall.Sync()
	time.Sleep(3 * time.Second)

	started := time.Now()
	first := b.peak == 0
	if b.instance == nil {
		b.instance = &instance{}
		if err := b.start(ctx, b.instance); err != nil {
			return err
		}
	}
	client, err := producer(b.address, "first", 0)
	if err != nil {
		return err
	}
	defer client.Close()
	admin := kadm.NewClient(client)
	if first {
		if _, err := admin.CreateTopic(ctx, 1, 1, nil, "first"); err != nil {
			return err
		}
		if err := client.ProduceSync(ctx, kgo.StringRecord("first")).FirstErr(); err != nil {
			return err
		}
		b.add(startUp, time.Since(started).Seconds())
	}

	if _, err := admin.CreateTopic(ctx, int32(p.partitions), 1, nil, p.topic); err != nil {
		return err
	}
	awaitPartitions(ctx, admin, p.topic, p.partitions)
	err = p.measure(b, ctx, admin, p)
	_, deleteErr := admin.DeleteTopic(ctx, p.topic)
	return errors.Join(err, deleteErr)
}

// awaitPartitions returns once every partition of a new topic is served, or ctx ends.
func awaitPartitions(ctx context.Context, admin *kadm.Client, topic string, partitions int) {
	for ctx.Err() == nil {
		ends, err := admin.ListEndOffsets(ctx, topic)
		if err == nil && ends.Error() == nil && len(ends[topic]) >= partitions {
			return
		}
		time.Sleep(100 * time.Millisecond)
	}
}

func (b *bench) latency(ctx context.Context, admin *kadm.Client, p phase) error {
	// Only Kafka has nothing to settle, and its JVM needs a longer warm-up after the start.
	if b.settle == nil {
		if _, err := admin.CreateTopic(ctx, 1, 1, nil, "warm-up"); err != nil {
			return err
		}
		if _, _, err := latency(ctx, b.address, "warm-up"); err != nil {
			return err
		}
	}
	acks, arrivals, err := latency(ctx, b.address, p.topic)
	b.addQuantiles("Acknowledgement", acks)
	b.addQuantiles("End to end", arrivals)
	return err
}

func (b *bench) addQuantiles(name string, millis []float64) {
	b.add(name+" p50, ms", figures.Quantile(millis, 0.5))
	b.add(name+" p99, ms", figures.Quantile(millis, 0.99))
}

func (b *bench) cpuSoFar() time.Duration {
	// An error means that the broker has died, and then its clients fail too.
	usage, _ := servers.UsageOf(b.PID())
	return usage.CPU
}

func (b *bench) throughput(ctx context.Context, _ *kadm.Client, p phase) error {
	atStart := b.cpuSoFar()
	// atEdges gets the CPU time at the beginning and at the end of the measured window.
	var atEdges []time.Duration
	rate, total, err := produce(ctx, b.address, p.topic, p.partitions, func() { atEdges = append(atEdges, b.cpuSoFar()) })
	if err != nil {
		return err
	}
	b.add(writing(p.partitions), rate/1e6)
	if _, wanted := targets[writingCPU(p.partitions)]; !wanted {
		return nil
	}

	perByte := (atEdges[1] - atEdges[0]).Seconds() / (rate * measured.Seconds())
	if b.settle != nil {
		b.add(writingCPU(p.partitions)+", without the work put off", perByte*1e9)
		// Uploading, rolling and merging count too, so the CPU is taken over the whole run.
		if err := b.settle(ctx); err != nil {
			return err
		}
		perByte = (b.cpuSoFar() - atStart).Seconds() / float64(total)
	}
	b.add(writingCPU(p.partitions), perByte*1e9)
	if p.partitions == 1 {
		return nil
	}

	rate, err = consume(ctx, b.address, p.topic, total)
	b.add(reading, rate/1e6)
	return err
}

// catchUp reads a topic once, as soon as it has been produced. The CPU is all the broker's, so it includes the janitor's.
func (b *bench) catchUp(ctx context.Context, _ *kadm.Client, p phase) error {
	_, total, err := produce(ctx, b.address, p.topic, p.partitions, func() {})
	if err != nil {
		return err
	}
	started := time.Now()
	cpuAtStart := b.cpuSoFar()
	if err := consumeOnce(ctx, b.address, p.topic, total, new(atomic.Int64)); err != nil {
		return err
	}
	b.add(catchingUp, float64(total)/1e6/time.Since(started).Seconds())
	b.add(catchingUpCPU, (b.cpuSoFar()-cpuAtStart).Seconds()/float64(total)*1e9)
	return nil
}
