// Package records produces lines to a running cluster, and consumes records from it.
//
// A line counts as produced only once all replicas in sync have it. A group's offset moves only past records that have been printed.
package records

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/internal/tools/admin"
)

const (
	// defaultBatchBytes is Kafka's default max.message.bytes, for a user who may not read the topic's own.
	defaultBatchBytes = 1<<20 + 12
	// leastBatchBytes is the least that franz-go takes.
	leastBatchBytes = 512
	mostBatchBytes  = 64 << 20
	// maxLineBytes leaves room for the largest record in base64.
	maxLineBytes     = 96 << 20
	maxBufferedBytes = 2 * mostBatchBytes
)

// Codecs are the kinds of compression, by name.
var Codecs = map[string]kgo.CompressionCodec{
	"none":   kgo.NoCompression(),
	"gzip":   kgo.GzipCompression(),
	"snappy": kgo.SnappyCompression(),
	"lz4":    kgo.Lz4Compression(),
	"zstd":   kgo.ZstdCompression(),
}

// A Production says where lines go.
type Production struct {
	Input
	Topic string
	// Partition is -1 to choose by the key's hash, as Java's producer does.
	Partition int32
	Codec     kgo.CompressionCodec
}

// Produced counts the records that were acknowledged, and those that were sent and were not.
type Produced struct {
	Topic   string `json:"topic"`
	Records int64  `json:"records"`
	Failed  int64  `json:"failed"`
}

// Produce makes a record of each line. It stops reading at the first failure or when ctx ends, and then waits for what it has sent.
func Produce(ctx context.Context, cluster *admin.Client, p Production, input io.Reader) (*Produced, error) {
	options, err := p.options(ctx, cluster)
	if err != nil {
		return nil, fmt.Errorf("topic %s: %w", p.Topic, err)
	}
	client, err := cluster.NewClient(options...)
	if err != nil {
		return nil, err
	}
	defer client.Close()

	reading, stopReading := context.WithCancel(ctx)
	defer stopReading()
	// What has been read is still delivered after an interrupt. The delivery timeout bounds that wait.
	sending := context.WithoutCancel(ctx)
	results := &acknowledgements{Produced: Produced{Topic: p.Topic}, onFailure: stopReading}
	readErr := eachLine(reading, input, func(number int64, line []byte) error {
		record, err := p.record(line)
		if err != nil {
			return err
		}
		record.Partition = p.Partition
		results.pending.Add(1)
		client.Produce(sending, record, func(_ *kgo.Record, err error) { results.note(number, err) })
		return nil
	})
	flushErr := client.Flush(sending)
	results.pending.Wait()

	if results.firstErr != nil && errors.Is(readErr, context.Canceled) {
		readErr = nil
	}
	return &results.Produced, errors.Join(results.firstErr, readErr, flushErr)
}

func (p Production) options(ctx context.Context, cluster *admin.Client) ([]kgo.Opt, error) {
	ctx, cancel := context.WithTimeout(ctx, cluster.Timeout)
	defer cancel()
	topic, err := cluster.Topic(ctx, p.Topic)
	if err != nil {
		return nil, err
	}
	options := []kgo.Opt{
		kgo.DefaultProduceTopic(p.Topic),
		kgo.ProducerBatchCompression(p.Codec),
		kgo.ProducerBatchMaxBytes(batchBytes(ctx, cluster, p.Topic)),
		kgo.MaxBufferedBytes(maxBufferedBytes),
		kgo.RecordDeliveryTimeout(cluster.Timeout),
		// Without this, a record whose answer was lost would be tried again for as long as the broker is away.
		kgo.AllowIdempotentProduceCancellation(),
	}
	if p.Partition < 0 {
		return options, nil
	}
	return append(options, kgo.RecordPartitioner(kgo.ManualPartitioner())), admin.CheckPartition(topic, p.Partition)
}

// batchBytes returns the size of the largest batch that a topic takes.
func batchBytes(ctx context.Context, cluster *admin.Client, topic string) int32 {
	// A producer need not have the right to read settings.
	settings, _ := cluster.Settings(ctx, topic)
	for _, setting := range settings {
		if size, err := strconv.Atoi(setting.Value); err == nil && setting.Name == "max.message.bytes" {
			return int32(min(max(size, leastBatchBytes), mostBatchBytes))
		}
	}
	return defaultBatchBytes
}

// acknowledgements counts the answers to records.
type acknowledgements struct {
	pending   sync.WaitGroup
	onFailure func()

	mu sync.Mutex
	Produced
	// firstErr is that of firstLine, the earliest line that has failed.
	firstErr  error
	firstLine int64
}

func (a *acknowledgements) note(line int64, err error) {
	defer a.pending.Done()
	a.mu.Lock()
	defer a.mu.Unlock()
	if err == nil {
		a.Records++
		return
	}

	a.Failed++
	a.onFailure()
	if a.firstErr == nil || line < a.firstLine {
		a.firstLine = line
		a.firstErr = fmt.Errorf("line %d: %w", line, explainDelivery(err))
	}
}

// explainDelivery says that a record may have been written, unless it was refused for good. The client reports only
// the error of its last attempt, and the answer to an earlier one may have been lost.
func explainDelivery(err error) error {
	if code, refused := errors.AsType[*kerr.Error](err); refused && !code.Retriable {
		return admin.Explain(err)
	}
	return fmt.Errorf("it was not acknowledged, and may or may not have been written: %w", admin.Explain(err))
}

// eachLine visits the lines of input until ctx ends. A read of a terminal or a pipe cannot be interrupted, so it is left to a goroutine.
func eachLine(ctx context.Context, input io.Reader, visit func(number int64, line []byte) error) error {
	scanner := bufio.NewScanner(input)
	scanner.Buffer(nil, maxLineBytes)
	lines := make(chan []byte)
	go func() {
		defer close(lines)
		for scanner.Scan() {
			select {
			case lines <- bytes.Clone(scanner.Bytes()):
			case <-ctx.Done():
				return
			}
		}
	}()

	for number := int64(1); ; number++ {
		var line []byte
		var more bool
		select {
		case line, more = <-lines:
		case <-ctx.Done():
		}
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case !more && errors.Is(scanner.Err(), bufio.ErrTooLong):
			return fmt.Errorf("line %d is longer than the limit of 96 MiB", number)
		case !more:
			return scanner.Err()
		}
		if err := visit(number, line); err != nil {
			return fmt.Errorf("line %d: %w", number, err)
		}
	}
}
