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
	only      = flag.String("only", "", "measure only what matches this pattern, such as Yarder/16 or /latency")
)

const (
	syncing = "Kafka, syncing"
	stock   = "Kafka on its defaults"

	startUp = "Start to first acknowledgement, s"
	cpu     = "CPU at 16 partitions, s/GB"
	reading = "Consume 16 partitions, MB/s"
	memory  = "Peak resident memory, MB"
)

func writing(partitions int) string { return fmt.Sprintf("Produce to %d, MB/s", partitions) }

var targets = map[string]figures.Target{
	writing(1):                {Against: syncing, AtLeast: 1},
	writing(16):               {Against: syncing, AtLeast: 1},
	writing(1000):             {Against: syncing, AtLeast: 5},
	"Acknowledgement p50, ms": {Against: syncing, AtMost: 0.5},
	"Acknowledgement p99, ms": {Against: syncing, AtMost: 1},
	"End to end p50, ms":      {Against: syncing, AtMost: 0.5},
	"End to end p99, ms":      {Against: syncing, AtMost: 1},
	cpu:                       {Against: syncing, AtMost: 1.5},
	reading:                   {Against: stock, AtLeast: 0.8},
	memory:                    {Against: stock, AtMost: 0.4},
	startUp:                   {Against: stock, AtMost: 0.2},
}

func main() {
	flag.Parse()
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

	// What has been measured is printed even after a failure.
	var table figures.Table
	defer table.Print(os.Stdout, targets)

	// Latency comes before anything that frees gigabytes of memory, which stalls a virtual machine's disk for a while.
	for _, phases := range [][]int{{latencyPhase}, {1, 16, 1000}} {
		for range *runs {
			for _, b := range newBenches(&table) {
				if err := b.run(ctx, wanted, phases); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// newBenches returns a run of each system.
func newBenches(table *figures.Table) []*bench {
	return []*bench{
		{name: "Yarder", table: table, start: startYarder},
		{name: syncing, table: table, start: startKafka(map[string]string{"log.flush.interval.messages": "1"})},
		{name: stock, table: table, start: startKafka(nil)},
	}
}

// A phase is the number of partitions at which throughput is measured, or else latencyPhase.
const latencyPhase = 0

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

func (b *bench) run(ctx context.Context, wanted *regexp.Regexp, phases []int) error {
	defer func() {
		if b.instance != nil {
			b.close()
		}
	}()
	for _, partitions := range phases {
		topic := fmt.Sprint(partitions)
		if partitions == latencyPhase {
			topic = "latency"
		}
		if !wanted.MatchString(b.name + "/" + topic + "/") {
			continue
		}
		if err := b.phase(ctx, topic, partitions); err != nil {
			return fmt.Errorf("%s, topic %s: %w", b.name, topic, err)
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
	if b.peak > 0 && phases[0] != latencyPhase {
		b.add(memory, float64(b.peak)/1e6)
	}
	return nil
}

func (b *bench) phase(ctx context.Context, topic string, partitions int) error {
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

	if _, err := admin.CreateTopic(ctx, int32(max(1, partitions)), 1, nil, topic); err != nil {
		return err
	}
	awaitPartitions(ctx, admin, topic, partitions)
	if partitions == latencyPhase {
		return b.latency(ctx, admin, topic)
	}
	err = b.throughput(ctx, topic, partitions)
	_, deleteErr := admin.DeleteTopic(ctx, topic)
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

func (b *bench) latency(ctx context.Context, admin *kadm.Client, topic string) error {
	// Only Kafka has nothing to settle, and its JVM needs a longer warm-up after the start.
	if b.settle == nil {
		if _, err := admin.CreateTopic(ctx, 1, 1, nil, "warm-up"); err != nil {
			return err
		}
		if _, _, err := latency(ctx, b.address, "warm-up"); err != nil {
			return err
		}
	}
	acks, arrivals, err := latency(ctx, b.address, topic)
	b.addQuantiles("Acknowledgement", acks)
	b.addQuantiles("End to end", arrivals)
	return err
}

func (b *bench) addQuantiles(name string, millis []float64) {
	b.add(name+" p50, ms", figures.Quantile(millis, 0.5))
	b.add(name+" p99, ms", figures.Quantile(millis, 0.99))
}

func (b *bench) throughput(ctx context.Context, topic string, partitions int) error {
	cpuSoFar := func() time.Duration {
		// An error means that the broker has died, and then producing fails too.
		usage, _ := servers.UsageOf(b.PID())
		return usage.CPU
	}
	atStart := cpuSoFar()
	// atEdges gets the CPU time at the beginning and at the end of the measured window.
	var atEdges []time.Duration
	rate, total, err := produce(ctx, b.address, topic, partitions, func() { atEdges = append(atEdges, cpuSoFar()) })
	if err != nil {
		return err
	}
	b.add(writing(partitions), rate/1e6)
	if partitions != 16 {
		return nil
	}

	perByte := (atEdges[1] - atEdges[0]).Seconds() / (rate * measured.Seconds())
	if b.settle != nil {
		// The work that the broker has put off counts too, so its CPU is taken over the whole run.
		if err := b.settle(ctx); err != nil {
			return err
		}
		perByte = (cpuSoFar() - atStart).Seconds() / float64(total)
	}
	b.add(cpu, perByte*1e9)

	rate, err = consume(ctx, b.address, topic, total)
	b.add(reading, rate/1e6)
	return err
}
