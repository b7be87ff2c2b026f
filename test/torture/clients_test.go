package torture

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/yarder-project/yarder/internal/deadline"
)

const (
	partitions = 4
	// bulkTopic gets bursts that need multipart uploads.
	bulkTopic = "bulk"
	// giveUp is when an application makes a new client.
	giveUp = 30 * time.Second
)

var topics = append([]string{CopyTopic, bulkTopic}, Sources...)

// clients are applications that make a new client when one has failed for good.
type clients struct {
	*testing.T
	*History
	brokers []string
}

func (c clients) options(more ...kgo.Opt) []kgo.Opt {
	return append([]kgo.Opt{
		kgo.SeedBrokers(c.brokers...), kgo.MetadataMinAge(200 * time.Millisecond), kgo.RetryBackoffFn(func(int) time.Duration { return 100 * time.Millisecond }),
		kgo.RequestTimeoutOverhead(2 * time.Second), kgo.ProduceRequestTimeout(2 * time.Second), kgo.DialTimeout(2 * time.Second), kgo.RequestRetries(200),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0), kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.TransactionTimeout(10 * time.Second),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxWait(time.Second), kgo.ConsumeStartOffset(kgo.NewOffset().At(0)), kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		kgo.SessionTimeout(6 * time.Second), kgo.RebalanceTimeout(6 * time.Second), kgo.HeartbeatInterval(500 * time.Millisecond),
	}, more...)
}

func (c clients) connect(more ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(c.options(more...)...)
	require.NoError(c, err)
	return client
}

// beforeKIP890 makes a client that adds partitions itself, and keeps its epoch from one transaction to the next.
func beforeKIP890() kgo.Opt { return kgo.MaxVersions(kversion.V3_7_0()) }

// send records a write, and then its acknowledgement.
func (c clients) send(ctx context.Context, client *kgo.Client, w Write, padding int, done func(error)) {
	w.Offset, w.Value = -1, fmt.Sprint(w.Producer, "/", w.Number)
	var i int
	c.with(func() { i, c.Writes = len(c.Writes), append(c.Writes, w) })
	client.Produce(ctx, &kgo.Record{Topic: w.Topic, Partition: w.Index, Value: []byte(w.Value + strings.Repeat(" ", padding))}, func(r *kgo.Record, err error) {
		if err == nil {
			c.with(func() { c.Writes[i].Offset = r.Offset })
		}
		done(err)
	})
}

// produce sends count records after each pause, and never waits for an answer until the end.
func (c clients) produce(ctx context.Context, random *rand.Rand, name, topic string, count, padding int, pause time.Duration) {
	client := c.connect(kgo.MaxBufferedBytes(32<<20), kgo.StopProducerOnDataLossDetected())
	defer client.Close()
	for number := 0; deadline.Sleep(ctx, pause) == nil; {
		index := random.Int32N(partitions)
		for range count {
			number++
			c.send(c.Context(), client, Write{Record: Record{Place: Place{Partition: Partition{topic, index}}}, Producer: name, Number: number}, padding, func(err error) {
				if err != nil && ctx.Err() == nil {
					c.Errorf("%s was given an error that it cannot retry: %v", name, err)
				}
			})
		}
	}
	patient, cancel := context.WithTimeout(c.Context(), 4*giveUp)
	defer cancel()
	if client.Flush(patient) != nil {
		c.Errorf("%s is stuck", name)
	}
}

func (c clients) transact(ctx context.Context, random *rand.Rand, name string, more ...kgo.Opt) {
	for number := 0; ctx.Err() == nil; {
		client := c.connect(append(more, kgo.TransactionalID(name))...)
		for goOn := true; goOn && deadline.Sleep(ctx, 20*time.Millisecond) == nil; {
			goOn = c.transaction(client, random, name, &number)
		}
		client.Close()
	}
}

func (c clients) transaction(client *kgo.Client, random *rand.Rand, name string, number *int) (goOn bool) {
	ctx, cancel := context.WithTimeout(c.Context(), giveUp)
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		if context.Cause(ctx) == context.DeadlineExceeded { //nolint:errorlint // it is not wrapped
			client.Close()
		}
	})()
	if client.BeginTransaction() != nil {
		return false
	}
	id, size := fmt.Sprint(name, "#", *number), 1+random.IntN(6)
	results := make(chan error, size)
	for range size {
		*number++
		w := Write{Record: Record{Place: Place{Partition: Partition{"transactions", random.Int32N(partitions)}}}, Producer: name, Number: *number, Transaction: id}
		c.send(ctx, client, w, 0, func(err error) { results <- err })
	}
	commit := random.IntN(4) > 0
	for range size {
		commit = <-results == nil && commit
	}
	err := client.EndTransaction(ctx, kgo.TransactionEndTry(commit))
	if commit {
		c.with(func() { c.Outcomes[id] = map[bool]Outcome{true: Committed, false: Unknown}[err == nil] })
	}
	return err == nil
}

func recordsOf(fetches kgo.Fetches) (records []Record) {
	for r := range fetches.RecordsAll() {
		if !r.Attrs.IsControl() {
			records = append(records, Record{Place{Partition{r.Topic, r.Partition}, r.Offset}, strings.Clone(strings.TrimRight(string(r.Value), " "))})
		}
	}
	return records
}

func (c clients) read(ctx context.Context, name string, more ...kgo.Opt) {
	client := c.connect(append(more, kgo.ConsumeTopics(topics...))...)
	defer client.Close()
	for ctx.Err() == nil {
		records := recordsOf(client.PollFetches(ctx))
		c.with(func() { c.Reads[name] = append(c.Reads[name], records...) })
	}
}

// copy is a read-process-write loop, which aborts now and then.
func (c clients) copy(ctx context.Context, random *rand.Rand, name string, more ...kgo.Opt) {
	for ctx.Err() == nil {
		session, err := kgo.NewGroupTransactSession(c.options(append(more, kgo.TransactionalID(name), kgo.ConsumerGroup("copiers"), kgo.ConsumeTopics(Sources...))...)...)
		require.NoError(c, err)
		closing := sync.OnceFunc(session.Close)
		for err == nil && ctx.Err() == nil {
			records := session.PollRecords(ctx, 2000).Records()
			if len(records) == 0 {
				continue
			}
			timer := time.AfterFunc(giveUp, closing)
			if err = session.Begin(); err == nil {
				copies := make([]*kgo.Record, len(records))
				for i, r := range records {
					copies[i] = &kgo.Record{Topic: CopyTopic, Partition: r.Partition, Value: r.Value}
				}
				_, err = session.End(ctx, session.ProduceSync(ctx, copies...).FirstErr() == nil && random.IntN(10) > 0)
			}
			if !timer.Stop() {
				break
			}
		}
		closing()
	}
}

// final reads every partition up to its end, and is false while a transaction is open.
func (c clients) final(ctx context.Context) (records []Record, ok bool) {
	client := c.connect(kgo.ConsumeTopics(topics...), kgo.KeepControlRecords())
	defer client.Close()
	request, unread := kmsg.NewPtrListOffsetsRequest(), map[Partition]int64{}
	for _, topic := range topics {
		wanted := kmsg.ListOffsetsRequestTopic{Topic: topic}
		for index := range int32(partitions) {
			wanted.Partitions = append(wanted.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: index, CurrentLeaderEpoch: -1, Timestamp: -1})
		}
		request.Topics = append(request.Topics, wanted)
	}
	ends, err := request.RequestWith(ctx, client)
	if err != nil {
		return nil, false
	}
	for _, t := range ends.Topics {
		for _, p := range t.Partitions {
			if p.Offset != 0 {
				unread[Partition{t.Topic, p.Partition}] = p.Offset
			}
		}
	}
	for len(unread) > 0 && ctx.Err() == nil {
		fetches := client.PollFetches(ctx)
		for r := range fetches.RecordsAll() {
			if end := unread[Partition{r.Topic, r.Partition}]; end > 0 && r.Offset+1 >= end {
				delete(unread, Partition{r.Topic, r.Partition})
			}
		}
		records = append(records, recordsOf(fetches)...)
	}
	return records, len(unread) == 0
}
