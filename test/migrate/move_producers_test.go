package migrate_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/workload"
)

// stepInterval keeps the clusters busy without taking the processors from them.
const stepInterval = 50 * time.Millisecond

// A loop repeats a step in the background.
type loop struct {
	stopping atomic.Bool
	ended    chan struct{}
	// err is why the loop ended early. It may be read once ended is closed.
	err error
}

func startLoop(t *testing.T, step func(context.Context) error) *loop {
	l := &loop{ended: make(chan struct{})}
	go func() {
		defer close(l.ended)
		for l.err == nil && !l.stopping.Load() && t.Context().Err() == nil {
			l.err = step(t.Context())
			time.Sleep(stepInterval)
		}
	}()
	t.Cleanup(func() {
		select {
		case <-l.ended:
			if t.Failed() && l.err != nil {
				t.Logf("a loop ended with: %v", l.err)
			}
		default:
		}
	})
	return l
}

// stop ends the loop after its present step.
func (l *loop) stop(t *testing.T) {
	t.Helper()
	l.stopping.Store(true)
	rig.Await(t, l.ended)
	require.NoError(t, l.err)
}

// A writer is an idempotent producer that keeps writing to one topic.
type writer struct {
	*loop
	// acknowledged has every record that was written, with its offset. It may be read once the writer has stopped.
	acknowledged []*kgo.Record
}

// startWriter writes the records that next gives for the numbers from 0 upwards.
func startWriter(t *testing.T, brokers, topic, codec string, next func(number int) *kgo.Record) *writer {
	const recordsPerStep = 5
	client := connect(t, brokers,
		kgo.DefaultProduceTopic(topic),
		kgo.ProducerBatchCompression(workload.Codecs[codec]),
		// The writer soon finds partitions that are added.
		kgo.MetadataMaxAge(time.Second),
	)
	w := &writer{}
	w.loop = startLoop(t, func(ctx context.Context) error {
		var records []*kgo.Record
		for i := range recordsPerStep {
			records = append(records, next(len(w.acknowledged)+i))
		}
		w.acknowledged = append(w.acknowledged, records...)
		return client.ProduceSync(ctx, records...).FirstErr()
	})
	return w
}

func numberRecord(number int) *kgo.Record {
	return kgo.KeyStringRecord(strconv.Itoa(number), strconv.Itoa(number))
}

func textRecord(number int) *kgo.Record {
	return &kgo.Record{
		Key:     []byte(strconv.Itoa(number)),
		Value:   workload.Value(uint64(number), 1000),
		Headers: []kgo.RecordHeader{{Key: "trace", Value: []byte{0, byte(number)}}},
	}
}

// updateRecord mostly overwrites one of a few keys, and now and then deletes one. Some keys are written only once,
// so that cleaning leaves batches with holes in them.
func updateRecord(number int) *kgo.Record {
	record := kgo.KeyStringRecord(fmt.Sprint("account-", number%30), strconv.Itoa(number))
	switch {
	case number%17 == 0:
		record.Key = fmt.Append(nil, "once-", number)
	case number%23 == 0:
		record.Value = nil
	}
	return record
}

// assertAcknowledgedAreIn checks that logs have each of the writer's records, at the offset that Kafka gave it.
func (w *writer) assertAcknowledgedAreIn(t *testing.T, logs map[partition]partitionLog) {
	t.Helper()
	require.NotEmpty(t, w.acknowledged)
	for _, written := range w.acknowledged {
		p := partition{topic: written.Topic, number: written.Partition}
		require.Equal(t, string(written.Value), logs[p].committed.records[written.Offset].Value, "%v at %d", p, written.Offset)
	}
}

// startTransactions keeps running transactions on a topic, and aborts a third of them. Each lasts long enough for those of another
// producer to fall into it, and for some to span the end of a segment.
func startTransactions(t *testing.T, brokers, topic, id string) *loop {
	newProducer := func() *kgo.Client {
		return connect(t, brokers, kgo.TransactionalID(id), kgo.DefaultProduceTopic(topic), kgo.TransactionTimeout(rig.Patience))
	}
	client := newProducer()
	return startLoop(t, func(ctx context.Context) error {
		// A kill can leave a transaction's outcome unknown. A new producer with the same id ends it.
		for transact(ctx, client) != nil && ctx.Err() == nil {
			client.Close()
			client = newProducer()
			time.Sleep(stepInterval)
		}
		return ctx.Err()
	})
}

func transact(ctx context.Context, client *kgo.Client) error {
	if err := client.BeginTransaction(); err != nil {
		return err
	}
	for range 1 + rand.IntN(6) {
		if err := client.ProduceSync(ctx, textRecord(rand.Int()), textRecord(rand.Int())).FirstErr(); err != nil {
			return err
		}
		time.Sleep(stepInterval)
	}
	return client.EndTransaction(ctx, rand.IntN(3) > 0)
}

// A repeater is an idempotent producer of partition 0 that did not hear the answer to its last batch, and so sends it again.
type repeater struct {
	topic string
	last  workload.Batch
	// offset is where Kafka put the last batch.
	offset int64
}

func startRepeater(t *testing.T, brokers, topic string) *repeater {
	t.Helper()
	client := connect(t, brokers)
	r := &repeater{topic: topic, last: workload.Batch{Values: workload.Numbers(0, 3), Timestamp: time.Now().UnixMilli()}}
	r.last.Producer = newProducerID(t, client)
	r.send(t, client, r.last)
	r.last.Sequence = int32(len(r.last.Values))
	r.offset = r.send(t, client, r.last)
	return r
}

func newProducerID(t *testing.T, client *kgo.Client) int64 {
	t.Helper()
	var id int64
	rig.Eventually(t, func(c *assert.CollectT) {
		response, err := kmsg.NewPtrInitProducerIDRequest().RequestWith(t.Context(), client)
		require.NoError(c, err)
		require.NoError(c, kerr.ErrorForCode(response.ErrorCode))
		id = response.ProducerID
	})
	return id
}

// send repeats a batch until it is acknowledged, and returns its offset.
func (r *repeater) send(t *testing.T, client *kgo.Client, batch workload.Batch) int64 {
	t.Helper()
	var offset int64
	rig.Eventually(t, func(c *assert.CollectT) {
		answer := produceOnce(t.Context(), c, client, r.topic, batch)
		require.NoError(c, kerr.ErrorForCode(answer.ErrorCode))
		offset = answer.BaseOffset
	})
	return offset
}

// assertGoesOn checks that the last batch is known for a duplicate, and that the next in sequence is appended.
func (r *repeater) assertGoesOn(t *testing.T, brokers string) {
	t.Helper()
	client := connect(t, brokers)
	end := highWatermarks(t.Context(), t, kadm.NewClient(client), r.topic)[partition{topic: r.topic}]
	assert.Equal(t, r.offset, r.send(t, client, r.last), "the offset of the repeated batch in %s", r.topic)
	next := r.last
	next.Sequence += int32(len(r.last.Values))
	assert.Equal(t, end, r.send(t, client, next), "the offset of the next batch in %s", r.topic)
}

// produceOnce sends a batch to the leader of partition 0, and does not retry.
func produceOnce(
	ctx context.Context, t require.TestingT, client *kgo.Client, topic string, batch workload.Batch,
) kmsg.ProduceResponseTopicPartition {
	topics, err := kadm.NewClient(client).ListTopics(ctx, topic)
	require.NoError(t, err)
	require.NoError(t, topics.Error())
	request := kmsg.NewPtrProduceRequest()
	request.Acks = -1
	request.Topics = []kmsg.ProduceRequestTopic{{
		Topic:      topic,
		TopicID:    topics[topic].ID,
		Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batch.Bytes()}},
	}}
	response, err := request.RequestWith(ctx, client.Broker(int(topics[topic].Partitions[0].Leader)))
	require.NoError(t, err)
	return response.Topics[0].Partitions[0]
}
