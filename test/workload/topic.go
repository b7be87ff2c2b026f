package workload

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/test/servers"
)

// RecordSize is the size of every value that a Topic produces.
const RecordSize = 10 << 10

// A Topic is a tiered topic whose records are known from their offsets.
type Topic struct {
	Name  string
	Admin *kadm.Client

	broker *servers.Kafka
	client *kgo.Client
	// ends has the offset of each partition's next record.
	ends []int64
	// firstTimestamp is that of the records at offset 0.
	firstTimestamp time.Time
}

// NewTopic creates a topic whose closed segments leave the disk as soon as they are tiered.
func NewTopic(ctx context.Context, broker *servers.Kafka, name string, partitions, segmentBytes int) (*Topic, error) {
	return newTopic(ctx, broker, name, partitions, map[string]*string{
		"remote.storage.enable": new("true"),
		"segment.bytes":         new(strconv.Itoa(segmentBytes)),
		"local.retention.bytes": new("1"),
		"file.delete.delay.ms":  new("100"),
	})
}

// NewUntieredTopic creates a topic of one partition, for which tiering is off.
func NewUntieredTopic(ctx context.Context, broker *servers.Kafka, name string, segmentBytes int) (*Topic, error) {
	return newTopic(ctx, broker, name, 1, map[string]*string{"segment.bytes": new(strconv.Itoa(segmentBytes))})
}

func newTopic(ctx context.Context, broker *servers.Kafka, name string, partitions int, configs map[string]*string) (*Topic, error) {
	client, err := kgo.NewClient(
		kgo.SeedBrokers(broker.Address),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.ProducerBatchMaxBytes(128<<10),
		kgo.MetadataMinAge(100*time.Millisecond),
	)
	if err != nil {
		return nil, err
	}

	t := &Topic{
		Name:           name,
		Admin:          kadm.NewClient(client),
		broker:         broker,
		client:         client,
		ends:           make([]int64, partitions),
		firstTimestamp: time.Now().Add(-time.Hour).Truncate(time.Second),
	}
	_, err = t.Admin.CreateTopic(ctx, int32(partitions), 1, configs, name)
	if err != nil {
		client.Close()
		return nil, fmt.Errorf("create topic %s: %w", name, err)
	}
	return t, nil
}

// Close ends the topic's connections.
func (t *Topic) Close() { t.client.Close() }

// Record returns the record that belongs at an offset.
func (t *Topic) Record(partition int32, offset int64) *kgo.Record {
	return &kgo.Record{
		Topic:     t.Name,
		Partition: partition,
		Timestamp: t.firstTimestamp.Add(time.Duration(offset) * 10 * time.Millisecond),
		Value:     Value(uint64(partition)<<40+uint64(offset), RecordSize),
	}
}

// End returns the offset of a partition's next record.
func (t *Topic) End(partition int32) int64 { return t.ends[partition] }

// Produce adds about size bytes to each partition.
func (t *Topic) Produce(ctx context.Context, size int) error {
	var records []*kgo.Record
	for partition := range t.ends {
		for range size / RecordSize {
			records = append(records, t.Record(int32(partition), t.ends[partition]))
			t.ends[partition]++
		}
	}
	return t.client.ProduceSync(ctx, records...).FirstErr()
}

// LocalSegments returns the first offsets of a partition's segments on a broker's disk.
func (t *Topic) LocalSegments(broker *servers.Kafka, partition int) []int64 {
	// Glob only fails on a bad pattern.
	files, _ := filepath.Glob(filepath.Join(broker.DataDir, fmt.Sprint(t.Name, "-", partition), "*.log"))
	var offsets []int64
	for _, file := range files {
		offset, _ := strconv.ParseInt(strings.TrimSuffix(filepath.Base(file), ".log"), 10, 64)
		offsets = append(offsets, offset)
	}
	return offsets
}

// AwaitTiered waits until every closed segment has left the disk, which Kafka
// allows only once it is in the bucket.
func (t *Topic) AwaitTiered(ctx context.Context) error {
	for partition := range t.ends {
		if err := t.awaitPartitionTiered(ctx, partition); err != nil {
			return err
		}
	}
	return nil
}

func (t *Topic) awaitPartitionTiered(ctx context.Context, partition int) error {
	for {
		local := t.LocalSegments(t.broker, partition)
		if len(local) == 1 && local[0] > 0 {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("partition %d still has the segments %v on disk: %w", partition, local, ctx.Err())
		case <-time.After(100 * time.Millisecond):
		}
	}
}

// Verify consumes every partition from offset 0, and fails at any gap, repeat or
// wrong value. It calls each of during after each fetch.
func (t *Topic) Verify(ctx context.Context, during ...func()) error {
	consumer, err := kgo.NewClient(
		kgo.SeedBrokers(t.broker.Address),
		kgo.ConsumeTopics(t.Name),
		kgo.ConsumeStartOffset(kgo.NewOffset().At(0)),
		kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		kgo.FetchMaxWait(500*time.Millisecond),
		kgo.MetadataMinAge(100*time.Millisecond),
	)
	if err != nil {
		return err
	}
	defer consumer.Close()

	next := make([]int64, len(t.ends))
	// A consumer goes on after a failed fetch, so the error is only reported if the time runs out.
	var lastFetchErr error
	for !slices.Equal(next, t.ends) {
		fetches := consumer.PollFetches(ctx)
		if ctx.Err() != nil {
			return fmt.Errorf("read up to %v of %v: %w", next, t.ends, errors.Join(ctx.Err(), lastFetchErr))
		}
		if err := fetches.Err(); err != nil {
			lastFetchErr = err
		}
		for record := range fetches.RecordsAll() {
			if err := t.checkRecord(record, next[record.Partition]); err != nil {
				return err
			}
			next[record.Partition]++
		}
		for _, callback := range during {
			callback()
		}
	}
	return nil
}

// checkRecord fails unless record is the one that was produced at offset.
func (t *Topic) checkRecord(record *kgo.Record, offset int64) error {
	if record.Offset == offset && bytes.Equal(record.Value, t.Record(record.Partition, offset).Value) {
		return nil
	}
	return fmt.Errorf("partition %d: the record at offset %d is not the one produced at %d", record.Partition, record.Offset, offset)
}
