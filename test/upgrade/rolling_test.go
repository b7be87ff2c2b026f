package upgrade_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
	"github.com/yarder-project/yarder/test/workload"
)

const (
	partitions = 6
	// pause is between an application's rounds, and keeps the load light enough for a small machine.
	pause = 20 * time.Millisecond

	// events is written by an idempotent producer.
	events = "events"
	// payments is written in transactions, of which some abort.
	payments = "payments"
	// copies is written by a group that copies events exactly once.
	copies = "copies"
	// relay is written and read through each broker in turn.
	relay = "relay"
)

// This test stays for every release: servers.LastRelease names the one that it starts from.
func TestAClusterOfTheLastReleaseUpgradesOneBrokerAtATimeUnderLoad(t *testing.T) {
	t.Parallel()
	database := rig.NewDatabase(t)
	release, err := servers.LastReleaseBinary(t.Context())
	require.NoError(t, err)
	store := rig.NewStore(t, rig.Fake)
	var brokers []*servers.Yarder
	var addresses []string
	for range 3 {
		broker := rig.NewYarder(t, "--catalog", database, "--store", store.StoreURL(store.Proxy.URL, "kafka"),
			"--roll-age=1s", "--garbage-grace=3s", "--group-initial-delay=0s")
		broker.Binary = release
		require.NoError(t, broker.Start(t.Context()))
		brokers = append(brokers, broker)
		addresses = append(addresses, broker.Address)
	}
	options := optionsFor(addresses...)
	admin := kadm.NewClient(options.connect(t))
	created, err := admin.CreateTopics(rig.Patient(t), partitions, 1, nil, events, payments, copies, relay)
	require.NoError(t, err)
	require.NoError(t, created.Error())

	apps := startApplications(t, options)
	requireEachServesWhatTheOthersWrite(t, brokers)
	rig.Eventually(t, func(c *assert.CollectT) {
		assert.NotEmpty(c, store.Objects(t, faultproxy.KeyHas("/"+relay+"-"), faultproxy.KeyHas(".rsm-manifest")))
	})
	apps.awaitProgress()

	// Without a Binary of its own, a broker restarts as today's.
	for _, broker := range brokers {
		assert.Empty(t, store.Objects(t, faultproxy.KeyHas("/packs/")), "a broker that cannot read packs is still running")
		broker.Stop(rig.Patience)
		require.Zero(t, broker.ExitCode())
		broker.Binary = ""
		require.NoError(t, broker.Start(t.Context()))
		requireEachServesWhatTheOthersWrite(t, brokers)
		apps.awaitProgress()
	}
	apps.finish()

	// Once the last broker has been upgraded, the WAL files and the release's small segments all go into packs.
	rig.Eventually(t, func(c *assert.CollectT) {
		assert.Empty(c, store.Objects(t, faultproxy.KeyHas("/wal/")))
		assert.Empty(c, store.Objects(t, faultproxy.KeyHas(".rsm-manifest")))
	})

	assert.Equal(t, apps.events, valuesOf(options.readAll(t, kgo.ReadCommitted(), events)))
	assert.Equal(t, apps.payments, valuesOf(options.readAll(t, kgo.ReadCommitted(), payments)))
	assert.Equal(t, apps.events, valuesOf(options.readAll(t, kgo.ReadCommitted(), copies)))
	for _, broker := range brokers {
		assert.NotContains(t, broker.Log(), "stored records are damaged")
	}
}

// requireEachServesWhatTheOthersWrite writes and reads through every pair of brokers.
// Clients ask only a partition's leader, so they would not show that each version reads the other's WAL files.
func requireEachServesWhatTheOthersWrite(t *testing.T, brokers []*servers.Yarder) {
	t.Helper()
	for _, writer := range brokers {
		value := fmt.Sprint("through ", writer.Address, " at ", time.Now())
		batch := workload.Batch{Producer: -1, Timestamp: time.Now().UnixMilli(), Values: [][]byte{[]byte(value)}}
		var offset int64
		// A broker may not have heard of the topic yet.
		rig.Eventually(t, func(c *assert.CollectT) {
			wire := rig.Dial(t, writer.Address)
			defer wire.Close()
			answer := rig.Ask[*kmsg.ProduceResponse](c, wire, produceRequest(relay, 0, batch)).Topics[0].Partitions[0]
			require.NoError(c, kerr.ErrorForCode(answer.ErrorCode))
			offset = answer.BaseOffset
		})
		request := &kmsg.FetchRequest{Version: 12, ReplicaID: -1, MaxBytes: 1 << 20, SessionEpoch: -1, Topics: []kmsg.FetchRequestTopic{{
			Topic: relay,
			Partitions: []kmsg.FetchRequestTopicPartition{
				{FetchOffset: offset, CurrentLeaderEpoch: -1, LastFetchedEpoch: -1, PartitionMaxBytes: 1 << 20},
			},
		}}}
		for _, reader := range brokers {
			rig.Eventually(t, func(c *assert.CollectT) {
				wire := rig.Dial(t, reader.Address)
				defer wire.Close()
				answer := rig.Ask[*kmsg.FetchResponse](c, wire, request).Topics[0].Partitions[0]
				require.NoError(c, kerr.ErrorForCode(answer.ErrorCode))
				assert.Contains(c, string(answer.RecordBatches), value)
			})
		}
	}
}

// values has the values of each partition, in order.
type values [partitions][]string

func valuesOf(records []*kgo.Record) values {
	var all values
	all.add(records)
	return all
}

func (v *values) add(records []*kgo.Record) {
	for _, record := range records {
		v[record.Partition] = append(v[record.Partition], string(record.Value))
	}
}

// newRound returns two records for each partition.
func newRound(topic string, round int) []*kgo.Record {
	var records []*kgo.Record
	for i := range int32(2 * partitions) {
		records = append(records, &kgo.Record{Topic: topic, Partition: i % partitions, Value: fmt.Append(nil, round, ".", i)})
	}
	return records
}

// applications are clients that run throughout the upgrade. Any error that reaches one of them fails the test.
type applications struct {
	t *testing.T
	// ctx ends at the first error.
	ctx     context.Context
	group   *errgroup.Group
	closing atomic.Bool

	// These count the records that have been acknowledged or committed.
	produced, paid, copied atomic.Int64
	// producerDone says that produced is final.
	producerDone atomic.Bool
	// These may be read once the applications have finished.
	events, payments values
}

func startApplications(t *testing.T, options clientOptions) *applications {
	a := &applications{t: t}
	a.group, a.ctx = errgroup.WithContext(t.Context())
	producer := options.connect(t, kgo.StopProducerOnDataLossDetected())
	payer := options.connect(t, kgo.TransactionalID("payer"))
	copier, err := kgo.NewGroupTransactSession(options.with(
		kgo.TransactionalID("copier"),
		kgo.ConsumerGroup("copiers"),
		kgo.ConsumeTopics(events),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
	)...)
	require.NoError(t, err)
	t.Cleanup(copier.Close)
	a.group.Go(func() error { return a.produce(producer) })
	a.group.Go(func() error { return a.pay(payer) })
	a.group.Go(func() error { return a.copy(copier) })
	return a
}

func (a *applications) produce(client *kgo.Client) error {
	defer a.producerDone.Store(true)
	for round := 0; !a.closing.Load(); round++ {
		records := newRound(events, round)
		if err := client.ProduceSync(a.ctx, records...).FirstErr(); err != nil {
			return fmt.Errorf("produce events: %w", err)
		}
		a.events.add(records)
		a.produced.Add(int64(len(records)))
		time.Sleep(pause)
	}
	return nil
}

func (a *applications) pay(client *kgo.Client) error {
	for round := 0; !a.closing.Load(); round++ {
		if err := client.BeginTransaction(); err != nil {
			return fmt.Errorf("begin a payment: %w", err)
		}
		records := newRound(payments, round)
		if err := client.ProduceSync(a.ctx, records...).FirstErr(); err != nil {
			return fmt.Errorf("produce a payment: %w", err)
		}
		commit := round%3 != 0
		if err := client.EndTransaction(a.ctx, kgo.TransactionEndTry(commit)); err != nil {
			return fmt.Errorf("end a payment: %w", err)
		}
		if commit {
			a.payments.add(records)
			a.paid.Add(int64(len(records)))
		}
		time.Sleep(pause)
	}
	return nil
}

// copy goes on until it has copied as many records as the producer wrote.
func (a *applications) copy(session *kgo.GroupTransactSession) error {
	for !a.producerDone.Load() || a.copied.Load() < a.produced.Load() {
		poll, cancel := context.WithTimeout(a.ctx, time.Second)
		fetches := session.PollFetches(poll)
		cancel()
		if err := fetches.Err(); err != nil && !errors.Is(err, context.DeadlineExceeded) {
			return fmt.Errorf("read events: %w", err)
		}
		var records []*kgo.Record
		for event := range fetches.RecordsAll() {
			records = append(records, &kgo.Record{Topic: copies, Partition: event.Partition, Value: slices.Clone(event.Value)})
		}
		if len(records) == 0 {
			continue
		}
		if err := session.Begin(); err != nil {
			return fmt.Errorf("begin a copy: %w", err)
		}
		if err := session.ProduceSync(a.ctx, records...).FirstErr(); err != nil {
			return fmt.Errorf("produce a copy: %w", err)
		}
		// After a rebalance the session aborts, and reads the same events again.
		done, err := session.End(a.ctx, kgo.TryCommit)
		if err != nil {
			return fmt.Errorf("end a copy: %w", err)
		}
		if done {
			a.copied.Add(int64(len(records)))
		}
		time.Sleep(pause)
	}
	return nil
}

// awaitProgress waits until every application has done twenty more rounds.
func (a *applications) awaitProgress() {
	a.t.Helper()
	counters := []*atomic.Int64{&a.produced, &a.paid, &a.copied}
	var goals []int64
	for _, counter := range counters {
		goals = append(goals, counter.Load()+20*2*partitions)
	}
	rig.Eventually(a.t, func(c *assert.CollectT) {
		if a.ctx.Err() != nil {
			return
		}
		for i, counter := range counters {
			assert.GreaterOrEqual(c, counter.Load(), goals[i], "application %d is stuck", i)
		}
	})
	require.NoError(a.t, context.Cause(a.ctx))
}

// finish stops the producers, and waits until the group has copied everything.
func (a *applications) finish() {
	a.t.Helper()
	a.closing.Store(true)
	result := make(chan error, 1)
	go func() { result <- a.group.Wait() }()
	require.NoError(a.t, rig.Await(a.t, result))
}
