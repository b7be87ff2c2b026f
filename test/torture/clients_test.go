package torture

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/yarder-project/yarder/internal/deadline"
)

const (
	partitions = 4
	// bulkTopic gets bursts that need multipart uploads.
	bulkTopic = "bulk"
	// looseTopic has a producer that is not idempotent.
	looseTopic = "loose"
	// giveUp is how long an application waits for a transaction before it makes a new client.
	giveUp = 30 * time.Second
)

var topics = append([]string{CopyTopic, bulkTopic, looseTopic}, Sources...)

// clients runs the applications, which note what they do in the History. Each makes a new client when one has failed for good.
type clients struct {
	*testing.T
	*History
	brokers []string
	// mayLoseRecords says that some brokers have --wal catalog, so that a restore may leave a gap in a producer's sequence.
	mayLoseRecords bool
}

func (c clients) options(more ...kgo.Opt) []kgo.Opt {
	common := []kgo.Opt{
		kgo.SeedBrokers(c.brokers...),
		kgo.MetadataMinAge(200 * time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 100 * time.Millisecond }),
		kgo.RequestTimeoutOverhead(2 * time.Second),
		kgo.DialTimeout(2 * time.Second),
		kgo.RequestRetries(200),

		kgo.ProduceRequestTimeout(2 * time.Second),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerLinger(0),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.TransactionTimeout(10 * time.Second),

		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.FetchMaxWait(time.Second),
		kgo.ConsumeStartOffset(kgo.NewOffset().At(0)),
		kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		kgo.SessionTimeout(6 * time.Second),
		kgo.RebalanceTimeout(6 * time.Second),
		kgo.HeartbeatInterval(500 * time.Millisecond),
	}
	return append(common, more...)
}

func (c clients) connect(more ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(c.options(more...)...)
	require.NoError(c, err)
	return client
}

// beforeKIP890 makes a client that adds partitions itself, and keeps its epoch from one transaction to the next.
func beforeKIP890() kgo.Opt { return kgo.MaxVersions(kversion.V3_7_0()) }

// newWrite returns a producer's next write, which goes to a partition and has yet to be acknowledged.
func newWrite(producer string, number int, partition Partition) Write {
	record := Record{Place: Place{Partition: partition, Offset: unacknowledged}, Value: fmt.Sprint(producer, "/", number)}
	return Write{Record: record, Producer: producer, Number: number}
}

// send notes a write in the history, sends it with padding spaces after its value, and notes its offset if it is acknowledged.
func (c clients) send(ctx context.Context, client *kgo.Client, write Write, padding int, done func(error)) {
	var position int
	c.locked(func() {
		position = len(c.Writes)
		c.Writes = append(c.Writes, write)
	})

	record := &kgo.Record{Topic: write.Topic, Partition: write.Index, Value: []byte(write.Value + strings.Repeat(" ", padding))}
	client.Produce(ctx, record, func(sent *kgo.Record, err error) {
		if err == nil {
			c.locked(func() {
				c.Writes[position].Offset = sent.Offset
				c.Writes[position].AcknowledgedAt = time.Now()
			})
		}
		done(err)
	})
}

// A load is what a producer sends: after each pause, a burst of records to one partition of a topic.
type load struct {
	topic   string
	burst   int
	padding int
	pause   time.Duration
	// mayRepeat turns idempotence off.
	mayRepeat bool
}

var (
	steadyLoad = load{topic: "plain", burst: 2, pause: 10 * time.Millisecond}
	looseLoad  = load{topic: looseTopic, burst: 1, pause: 20 * time.Millisecond, mayRepeat: true}
	bulkLoad   = load{topic: bulkTopic, burst: 20, padding: 512 << 10, pause: 8 * time.Second}
)

// produce sends a load until ctx ends, and only then waits for the acknowledgements.
func (c clients) produce(ctx context.Context, random *rand.Rand, name string, load load) {
	number := 0
	for ctx.Err() == nil {
		c.produceUntilFailure(ctx, random, name, load, &number)
	}
}

// produceUntilFailure is produce for one client. number counts the producer's writes.
func (c clients) produceUntilFailure(ctx context.Context, random *rand.Rand, name string, load load, number *int) {
	options := []kgo.Opt{kgo.MaxBufferedBytes(32 << 20), kgo.StopProducerOnDataLossDetected()}
	if load.mayRepeat {
		options = append(options, kgo.DisableIdempotentWrite())
	}
	client := c.connect(options...)
	defer client.Close()

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	done := func(err error) {
		if err == nil || ctx.Err() != nil {
			return
		}
		stop()
		if !c.mayLoseRecords || !errors.Is(err, kerr.OutOfOrderSequenceNumber) {
			c.Errorf("%s was given an error that it cannot retry: %v", name, err)
		}
	}
	for deadline.Sleep(ctx, load.pause) == nil {
		partition := Partition{Topic: load.topic, Index: random.Int32N(partitions)}
		for range load.burst {
			*number++
			write := newWrite(name, *number, partition)
			write.MayRepeat = load.mayRepeat
			c.send(c.Context(), client, write, load.padding, done)
		}
	}

	flushCtx, cancel := context.WithTimeout(c.Context(), 4*giveUp)
	defer cancel()
	if err := client.Flush(flushCtx); err != nil {
		c.Errorf("%s is stuck", name)
	}
}

// A transactionalWrite chooses a place for one write of a transaction, and sends it.
type transactionalWrite func(ctx context.Context, client *kgo.Client, random *rand.Rand, write Write, done func(error))

// insert is the transactionalWrite of the topic "transactions".
func (c clients) insert(ctx context.Context, client *kgo.Client, random *rand.Rand, write Write, done func(error)) {
	write.Partition = Partition{Topic: "transactions", Index: random.Int32N(partitions)}
	c.send(ctx, client, write, 0, done)
}

// transact runs one transaction after another until ctx ends.
func (c clients) transact(ctx context.Context, random *rand.Rand, name string, send transactionalWrite, more ...kgo.Opt) {
	number := 0
	for ctx.Err() == nil {
		client := c.connect(append(more, kgo.TransactionalID(name))...)
		for deadline.Sleep(ctx, 20*time.Millisecond) == nil {
			if err := c.transaction(client, random, name, send, &number); err != nil {
				break
			}
		}
		client.Close()
	}
}

// transaction writes one to six records, and commits them three times out of four. number counts the producer's writes.
// After an error the client must be replaced.
func (c clients) transaction(client *kgo.Client, random *rand.Rand, name string, send transactionalWrite, number *int) error {
	ctx, cancel := context.WithTimeout(c.Context(), giveUp)
	defer cancel()
	// Closing the client also fails the records that it would otherwise go on retrying.
	stop := context.AfterFunc(ctx, func() {
		if errors.Is(context.Cause(ctx), context.DeadlineExceeded) {
			client.Close()
		}
	})
	defer stop()

	if err := client.BeginTransaction(); err != nil {
		return err
	}
	id := fmt.Sprint(name, "#", *number)
	size := 1 + random.IntN(6)
	results := make(chan error, size)
	for range size {
		*number++
		write := newWrite(name, *number, Partition{})
		write.Transaction = id
		send(ctx, client, random, write, func(err error) { results <- err })
	}

	commit := random.IntN(4) > 0
	for range size {
		if err := <-results; err != nil {
			commit = false
		}
	}
	err := client.EndTransaction(ctx, kgo.TransactionEndTry(commit))
	if commit {
		outcome := Committed
		if err != nil {
			outcome = Unknown
		}
		c.locked(func() {
			c.Outcomes[id] = outcome
			c.EndedAt[id] = time.Now()
		})
	}
	return err
}

// recordsOf returns the fetched records without their padding, and leaves out control records.
func recordsOf(fetches kgo.Fetches) []Record {
	var records []Record
	for record := range fetches.RecordsAll() {
		if !record.Attrs.IsControl() {
			records = append(records, recordOf(record))
		}
	}
	return records
}

func recordOf(record *kgo.Record) Record {
	// The clone lets the padding be freed.
	value := strings.Clone(strings.TrimRight(string(record.Value), " "))
	return Record{Place: Place{Partition: partitionOf(record), Offset: record.Offset}, Value: value}
}

func partitionOf(record *kgo.Record) Partition {
	return Partition{Topic: record.Topic, Index: record.Partition}
}

// read consumes every topic until ctx ends, and notes the records under the reader's name.
func (c clients) read(ctx context.Context, name string, more ...kgo.Opt) {
	client := c.connect(append(more, kgo.ConsumeTopics(topics...))...)
	defer client.Close()
	for ctx.Err() == nil {
		records := recordsOf(client.PollFetches(ctx))
		c.locked(func() { c.addReads(name, records, time.Now()) })
	}
}

// copy is a read-process-write loop from Sources to CopyTopic, which runs until ctx ends.
func (c clients) copy(ctx context.Context, random *rand.Rand, name string, more ...kgo.Opt) {
	copier := []kgo.Opt{kgo.TransactionalID(name), kgo.ConsumerGroup("copiers"), kgo.ConsumeTopics(Sources...)}
	for ctx.Err() == nil {
		session, err := kgo.NewGroupTransactSession(c.options(slices.Concat(more, copier)...)...)
		require.NoError(c, err)
		copyUntilFailure(ctx, random, session)
	}
}

// copyUntilFailure copies until ctx ends or a transaction fails or takes longer than giveUp. Then it closes the session.
func copyUntilFailure(ctx context.Context, random *rand.Rand, session *kgo.GroupTransactSession) {
	closeSession := sync.OnceFunc(session.Close)
	defer closeSession()
	for ctx.Err() == nil {
		records := session.PollRecords(ctx, 2000).Records()
		if len(records) == 0 {
			continue
		}
		timeout := time.AfterFunc(giveUp, closeSession)
		err := copyInTransaction(ctx, random, session, records)
		inTime := timeout.Stop()
		if err != nil || !inTime {
			return
		}
	}
}

// copyInTransaction aborts if a write fails, and otherwise one time in ten.
func copyInTransaction(ctx context.Context, random *rand.Rand, session *kgo.GroupTransactSession, records []*kgo.Record) error {
	if err := session.Begin(); err != nil {
		return err
	}
	copies := make([]*kgo.Record, len(records))
	for i, record := range records {
		copies[i] = &kgo.Record{Topic: CopyTopic, Partition: record.Partition, Value: record.Value}
	}
	written := session.ProduceSync(ctx, copies...).FirstErr() == nil
	commit := written && random.IntN(10) > 0
	_, err := session.End(ctx, kgo.TransactionEndTry(commit))
	return err
}

// readFinalLog reads every partition up to its high watermark. It cannot get there while a transaction is open.
func (c clients) readFinalLog(ctx context.Context) (records []Record, complete bool) {
	// Control records are kept, because the last offset of a partition may be one.
	client := c.connect(kgo.ConsumeTopics(topics...), kgo.KeepControlRecords())
	defer client.Close()
	unread, err := highWatermarks(ctx, client)
	if err != nil {
		return nil, false
	}

	for len(unread) > 0 && ctx.Err() == nil {
		fetches := client.PollFetches(ctx)
		for record := range fetches.RecordsAll() {
			partition := partitionOf(record)
			if end := unread[partition]; end > 0 && record.Offset+1 >= end {
				delete(unread, partition)
			}
		}
		records = append(records, recordsOf(fetches)...)
	}
	return records, len(unread) == 0
}

// highWatermarks leaves out the partitions that are empty.
func highWatermarks(ctx context.Context, client *kgo.Client) (map[Partition]int64, error) {
	request := kmsg.NewPtrListOffsetsRequest()
	for _, topic := range topics {
		wanted := kmsg.ListOffsetsRequestTopic{Topic: topic}
		for index := range int32(partitions) {
			latest := kmsg.ListOffsetsRequestTopicPartition{Partition: index, CurrentLeaderEpoch: -1, Timestamp: -1}
			wanted.Partitions = append(wanted.Partitions, latest)
		}
		request.Topics = append(request.Topics, wanted)
	}
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return nil, err
	}

	ends := map[Partition]int64{}
	for _, topic := range response.Topics {
		for _, partition := range topic.Partitions {
			if partition.Offset != 0 {
				ends[Partition{Topic: topic.Topic, Index: partition.Partition}] = partition.Offset
			}
		}
	}
	return ends, nil
}
