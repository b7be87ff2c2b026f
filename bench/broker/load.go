package main

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/test/workload"
)

const (
	recordSize = 1 << 10
	warmUp     = 4 * time.Second
	measured   = 4 * time.Second
	// latencyRate is the records a second at which latency is measured.
	latencyRate = 2000
)

var values = sync.OnceValue(func() (values [][]byte) {
	for seed := range uint64(1024) {
		values = append(values, workload.Value(seed, recordSize))
	}
	return values
})

func producer(address, topic string, linger time.Duration) (*kgo.Client, error) {
	return kgo.NewClient(
		kgo.SeedBrokers(address),
		kgo.DefaultProduceTopic(topic),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.ProducerLinger(linger),
		kgo.MaxBufferedRecords(32768),
		kgo.MetadataMinAge(100*time.Millisecond),
	)
}

// window calls mark as the measured time begins and as it ends, and returns how much count grew each second in it.
func window(ctx context.Context, count *atomic.Int64, mark func()) float64 {
	wait := func(d time.Duration) (int64, time.Time) {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
		mark()
		return count.Load(), time.Now()
	}
	before, from := wait(warmUp)
	after, to := wait(measured)
	return float64(after-before) / to.Sub(from).Seconds()
}

// produce deals records to the partitions in turn. It returns the bytes a second that were acknowledged, and all bytes.
func produce(ctx context.Context, address, topic string, partitions int, mark func()) (rate float64, total int64, err error) {
	client, err := producer(address, topic, 10*time.Millisecond)
	if err != nil {
		return 0, 0, err
	}
	defer client.Close()
	var acknowledged atomic.Int64
	var failure atomic.Pointer[error]
	var over atomic.Bool
	promise := func(_ *kgo.Record, err error) {
		if err == nil {
			acknowledged.Add(recordSize)
		} else {
			failure.Store(new(err))
		}
	}
	go func() {
		rate = window(ctx, &acknowledged, mark)
		over.Store(true)
	}()

	values := values()
	for i := 0; !over.Load(); i++ {
		client.Produce(ctx, &kgo.Record{Partition: int32(i % partitions), Value: values[i%len(values)]}, promise)
	}
	err = client.Flush(ctx)
	if failure.Load() != nil {
		err = *failure.Load()
	}
	return rate, acknowledged.Load(), err
}

// consume reads a topic of so many bytes from its start, again and again, and returns the bytes a second.
func consume(ctx context.Context, address, topic string, size int64) (rate float64, err error) {
	var consumed atomic.Int64
	reading, stop := context.WithCancel(ctx)
	defer stop()
	rates := make(chan float64, 1)
	go func() {
		rates <- window(ctx, &consumed, func() {})
		stop()
	}()

	for reading.Err() == nil {
		err := consumeOnce(reading, address, topic, size, &consumed)
		if err != nil && reading.Err() == nil {
			return 0, err
		}
	}
	return <-rates, ctx.Err()
}

// consumeOnce reads a topic of so many bytes from its start, and adds them to consumed as they come.
func consumeOnce(ctx context.Context, address, topic string, size int64, consumed *atomic.Int64) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(address), kgo.ConsumeTopics(topic), kgo.FetchMaxWait(10*time.Millisecond))
	if err != nil {
		return err
	}
	defer client.Close()

	end := consumed.Load() + size
	for consumed.Load() < end {
		fetches := client.PollFetches(ctx)
		consumed.Add(int64(fetches.NumRecords()) * recordSize)
		if err := fetches.Err(); err != nil {
			return err
		}
	}
	return nil
}

// latency returns the milliseconds from when each record was due until it was acknowledged, and until it was consumed.
func latency(ctx context.Context, address, topic string) (acks, arrivals []float64, err error) {
	client, err := producer(address, topic, 0)
	if err != nil {
		return nil, nil, err
	}
	defer client.Close()
	consumer, err := kgo.NewClient(kgo.SeedBrokers(address), kgo.ConsumeTopics(topic))
	if err != nil {
		return nil, nil, err
	}
	defer consumer.Close()

	const (
		count = int64((warmUp + measured) / time.Second * latencyRate)
		// The records of the warm-up are not measured.
		skipped = int64(warmUp / time.Second * latencyRate)
	)
	start := time.Now()
	due := func(offset int64) time.Time { return start.Add(time.Duration(offset) * time.Second / latencyRate) }
	note := func(into *[]float64, r *kgo.Record) {
		if r.Offset >= skipped {
			*into = append(*into, time.Since(due(r.Offset)).Seconds()*1000)
		}
	}

	var consumeErr, produceErr error
	var reader sync.WaitGroup
	reader.Go(func() {
		for len(arrivals) < int(count-skipped) && consumeErr == nil {
			fetches := consumer.PollFetches(ctx)
			fetches.EachRecord(func(r *kgo.Record) { note(&arrivals, r) })
			consumeErr = fetches.Err()
		}
	})

	for i := range count {
		time.Sleep(time.Until(due(i)))
		client.Produce(ctx, &kgo.Record{Value: values()[i%1024]}, func(r *kgo.Record, err error) {
			produceErr = errors.Join(produceErr, err)
			note(&acks, r)
		})
	}
	err = client.Flush(ctx)
	reader.Wait()
	return acks, arrivals, errors.Join(err, consumeErr, produceErr)
}
