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
	stock   = "Kafka as it comes"

	startUp = "Start to first acknowledgement, s"
	cpu     = "CPU at 16 partitions, s/GB"
	reading = "Consume 16 partitions, MB/s"
	memory  = "Peak resident memory, MB"
)

func writing(partitions int) string { return fmt.Sprintf("Produce to %d, MB/s", partitions) }

var targets = map[string]figures.Target{
	writing(1): {Against: syncing, AtLeast: 1}, writing(16): {Against: syncing, AtLeast: 1}, writing(1000): {Against: syncing, AtLeast: 5},
	"Acknowledgement p50, ms": {Against: syncing, AtMost: 0.5}, "Acknowledgement p99, ms": {Against: syncing, AtMost: 1},
	"End to end p50, ms": {Against: syncing, AtMost: 0.5}, "End to end p99, ms": {Against: syncing, AtMost: 1},
	cpu: {Against: syncing, AtMost: 1.5}, reading: {Against: stock, AtLeast: 0.8}, memory: {Against: stock, AtMost: 0.4}, startUp: {Against: stock, AtMost: 0.2},
}

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := measureAll(ctx)
	if stop(); err != nil {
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
	var table figures.Table
	// Latency comes before anything that frees gigabytes of memory, which stalls a virtual machine's disk for a while.
	for _, phases := range [][]int{{latencyPhase}, {1, 16, 1000}} {
		for range *runs {
			for _, b := range []*bench{
				{name: "Yarder", start: startYarder},
				{name: syncing, start: startKafka(map[string]string{"log.flush.interval.messages": "1"})},
				{name: stock, start: startKafka(nil)},
			} {
				if b.table = &table; err == nil {
					err = b.run(ctx, wanted, phases)
				}
			}
		}
	}
	table.Print(os.Stdout, targets)
	return err
}

// latencyPhase stands in place of a number of partitions.
const latencyPhase = 0

// A bench is one run of one system.
type bench struct {
	name  string
	start func(context.Context, *instance) error
	table *figures.Table
	*instance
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
		topic := map[bool]string{true: "latency", false: fmt.Sprint(partitions)}[partitions == latencyPhase]
		if !wanted.MatchString(b.name + "/" + topic + "/") {
			continue
		}
		if err := b.phase(ctx, topic, partitions); err != nil {
			return fmt.Errorf("%s, topic %s: %w", b.name, topic, err)
		}
		usage, err := servers.UsageOf(b.PID())
		if b.peak = max(b.peak, usage.PeakResident); err != nil {
			return err
		}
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
	syscall.Sync() // so that no phase pays for the writes and deletes of the one before
	time.Sleep(3 * time.Second)
	started, first := time.Now(), b.peak == 0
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
	for ctx.Err() == nil { // until every partition is served
		if ends, err := admin.ListEndOffsets(ctx, topic); err == nil && ends.Error() == nil && len(ends[topic]) >= partitions {
			break
		}
		time.Sleep(100 * time.Millisecond)
	}
	if partitions == latencyPhase {
		return b.latency(ctx, admin, topic)
	}
	err = b.throughput(ctx, topic, partitions)
	_, deleteErr := admin.DeleteTopic(ctx, topic)
	return errors.Join(err, deleteErr)
}

func (b *bench) latency(ctx context.Context, admin *kadm.Client, topic string) error {
	if b.settle == nil { // a JVM that has just started needs a longer warm-up
		if _, err := admin.CreateTopic(ctx, 1, 1, nil, "warm-up"); err != nil {
			return err
		}
		if _, _, err := latency(ctx, b.address, "warm-up"); err != nil {
			return err
		}
	}
	acks, arrivals, err := latency(ctx, b.address, topic)
	for i, values := range [][]float64{acks, arrivals} {
		name := []string{"Acknowledgement", "End to end"}[i]
		b.add(name+" p50, ms", figures.Quantile(values, 0.5))
		b.add(name+" p99, ms", figures.Quantile(values, 0.99))
	}
	return err
}

func (b *bench) throughput(ctx context.Context, topic string, partitions int) error {
	var marks []time.Duration
	mark := func() {
		usage, _ := servers.UsageOf(b.PID()) // if it has died, producing fails
		marks = append(marks, usage.CPU)
	}
	mark()
	rate, total, err := produce(ctx, b.address, topic, partitions, mark)
	if err != nil {
		return err
	}
	if b.add(writing(partitions), rate/1e6); partitions != 16 {
		return nil
	}
	perByte := (marks[2] - marks[1]).Seconds() / (rate * measured.Seconds())
	if b.settle != nil { // all of its work counts, also what it put off
		if err := b.settle(ctx); err != nil {
			return err
		}
		mark()
		perByte = (marks[3] - marks[0]).Seconds() / float64(total)
	}
	b.add(cpu, perByte*1e9)
	rate, err = consume(ctx, b.address, topic, total)
	b.add(reading, rate/1e6)
	return err
}
