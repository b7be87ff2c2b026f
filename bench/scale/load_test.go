package scale_test

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/bench/figures"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/workload"
)

const (
	recordSize = 1000
	// A producer may fall this far behind before it stops sending on time.
	bufferedTime = 4 * time.Second
)

// A load is idempotent producers that send records at a steady rate, each to a partition drawn at random, as keys would.
type load struct {
	producers int
	// rate is the records a second of all producers together.
	rate       int
	recordSize int
	// The records that are due in the warm-up are sent but not timed.
	warmUp, measured time.Duration
	// If transactionInterval is set, each producer begins to commit that often, or as soon as its last commit has ended.
	transactionInterval time.Duration
	// busyPartitions, if set, is how many of the partitions get records.
	busyPartitions int
	// options are added to the producers' own.
	options []kgo.Opt
}

func (l load) records() int { return int((l.warmUp + l.measured).Seconds() * float64(l.rate)) }

// An outcome is what the producers of a load saw.
type outcome struct {
	mu sync.Mutex
	// latencies are the milliseconds from when each record was due until it was acknowledged. So they include the time
	// for which a record waits while its producer commits a transaction, or is behind.
	latencies    []float64
	transactions int
	took         time.Duration
}

func (o *outcome) quantile(q float64) float64 { return figures.Quantile(o.latencies, q) }

// produce returns once every record of the load is acknowledged.
func (d *deployment) produce(l load) *outcome {
	result := &outcome{}
	producers := make([]*producer, l.producers)
	var connecting sync.WaitGroup
	for i := range producers {
		p := d.newProducer(l, i, result)
		defer p.client.Close()
		producers[i] = p
		connecting.Go(func() {
			_, _, err := p.client.ProducerID(rig.Patient(d))
			assert.NoError(d, err)
		})
	}
	connecting.Wait()

	started := time.Now()
	var sending sync.WaitGroup
	for _, p := range producers {
		sending.Go(func() { assert.NoError(d, p.send(d.Context(), started)) })
	}
	sending.Wait()
	result.took = time.Since(started)
	require.False(d, d.Failed())
	return result
}

type producer struct {
	load
	index      int
	partitions int32
	client     *kgo.Client
	outcome    *outcome
	// failure is the first error of a record. The outcome's lock guards it.
	failure error
}

func (d *deployment) newProducer(l load, index int, result *outcome) *producer {
	opts := []kgo.Opt{
		kgo.DefaultProduceTopic(topic),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.MaxBufferedRecords(int(bufferedTime.Seconds()) * l.rate),
	}
	opts = append(opts, l.options...)
	if l.transactionInterval > 0 {
		opts = append(opts, kgo.TransactionalID(fmt.Sprint("producer-", index)))
	}
	partitions := int32(cmp.Or(l.busyPartitions, d.partitions))
	return &producer{load: l, index: index, partitions: partitions, client: d.client(opts...), outcome: result}
}

// send sends this producer's share of the records. The producers take turns, so the whole load is even.
func (p *producer) send(ctx context.Context, started time.Time) error {
	value := workload.Value(uint64(p.index), p.recordSize)
	random := rand.New(rand.NewPCG(uint64(p.index), 0))
	dueAfter := func(record int) time.Duration { return time.Duration(record) * time.Second / time.Duration(p.rate) }

	// The producers' commits are spread over the interval.
	commitAt := started.Add(p.transactionInterval * time.Duration(p.index+1) / time.Duration(p.producers))
	inTransaction := false
	for record := p.index; record < p.records(); record += p.producers {
		due := started.Add(dueAfter(record))
		// The records that became due during the last commit all go into this transaction.
		if inTransaction && due.After(commitAt) && due.After(time.Now()) {
			time.Sleep(time.Until(commitAt))
			commitAt = time.Now().Add(p.transactionInterval)
			if err := p.commit(ctx); err != nil {
				return err
			}
			inTransaction = false
		}
		if p.transactionInterval > 0 && !inTransaction {
			if err := p.client.BeginTransaction(); err != nil {
				return err
			}
			inTransaction = true
		}

		time.Sleep(time.Until(due))
		timed := dueAfter(record) >= p.warmUp
		p.client.Produce(ctx, &kgo.Record{Partition: random.Int32N(p.partitions), Value: value}, func(_ *kgo.Record, err error) {
			p.acknowledged(due, timed, err)
		})
	}
	if inTransaction {
		return p.commit(ctx)
	}
	return p.flush(ctx)
}

func (p *producer) acknowledged(due time.Time, timed bool, err error) {
	p.outcome.mu.Lock()
	defer p.outcome.mu.Unlock()
	if p.failure == nil {
		p.failure = err
	}
	if timed {
		p.outcome.latencies = append(p.outcome.latencies, time.Since(due).Seconds()*1000)
	}
}

func (p *producer) flush(ctx context.Context) error {
	if err := p.client.Flush(ctx); err != nil {
		return err
	}
	p.outcome.mu.Lock()
	defer p.outcome.mu.Unlock()
	return p.failure
}

func (p *producer) commit(ctx context.Context) error {
	if err := p.flush(ctx); err != nil {
		return err
	}
	if err := p.client.EndTransaction(ctx, kgo.TryCommit); err != nil {
		return err
	}
	p.outcome.mu.Lock()
	defer p.outcome.mu.Unlock()
	p.outcome.transactions++
	return nil
}

// consume reads the topic from its start, on franz-go's defaults, and returns the records that it has read.
// Only the last release may stop short, after a minute.
func (d *deployment) consume(records int) (read int) {
	client := d.client(kgo.ConsumeTopics(topic))
	defer client.Close()
	ctx, cancel := context.WithTimeout(d.Context(), time.Minute)
	defer cancel()

	for read < records {
		fetches := client.PollFetches(ctx)
		if ctx.Err() != nil {
			break
		}
		require.NoError(d, fetches.Err())
		read += fetches.NumRecords()
	}
	if d.system == yarder {
		require.Equal(d, records, read, "records read")
	}
	return read
}
