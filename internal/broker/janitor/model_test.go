package janitor_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/janitor"
	"github.com/yarder-project/yarder/internal/broker/sequence"
	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/storage/archive"
	"github.com/yarder-project/yarder/internal/storage/pack"
	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/store/storetest"
	"github.com/yarder-project/yarder/test/workload"
)

var modelSeeds = flag.Uint64("model-seeds", 4, "how many seeds the janitor's model test runs")

const (
	modelSteps           = 300
	modelRetention       = 40 * time.Second
	modelDeleteRetention = 20 * time.Second
	modelMinLag          = 2 * time.Second
)

// A written is a record of the model's plain list.
type written struct {
	record
	at time.Time
	// transaction is nil for a record outside one.
	transaction *modelTransaction
}

type modelTransaction struct{ isCommitted bool }

func (w written) isCommitted() bool { return w.transaction == nil || w.transaction.isCommitted }

// A modelLog is all that has been written to a partition, whatever has become of it.
type modelLog struct {
	id                   topic.Partition
	name                 string
	isCompacted, expires bool
	records              []written
	// deletedBelow is the highest offset that DeleteRecords has been given.
	deletedBelow int64
}

type modelProducer struct {
	sequence.Identity
	name      string
	sequences map[topic.Partition]int32
	open      *modelTransaction
}

// A model drives a broker with two overlapping janitors, and a store that is slow and fails now and then.
type model struct {
	*harness
	random    *rand.Rand
	logs      []*modelLog
	producers []*modelProducer
	janitors  []*janitor.Janitor
	values    int
}

func TestCompactionMergingAndDeletionInAnyOrderFollowAPlainList(t *testing.T) {
	t.Parallel()
	for seed := range *modelSeeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			onLoneBroker(t, func(h *harness) {
				m := newModel(h, seed)
				// An action that is listed more often is chosen more often.
				actions := []func(){m.write, m.write, m.write, m.write, m.write, m.end, m.end, m.wait, m.wait, m.wait, m.check, m.disturb}
				for range modelSteps {
					actions[m.random.IntN(len(actions))]()
				}
				m.settle()
			})
		})
	}
}

func newModel(h *harness, seed uint64) *model {
	m := &model{harness: h, random: rand.New(rand.NewPCG(seed, 1))}
	h.policy.RollAge = time.Second
	h.compactionKeys = 6
	for i, policy := range []string{"delete", "delete", "compact", "compact", "compact,delete"} {
		log := &modelLog{name: fmt.Sprint("t", i), isCompacted: strings.Contains(policy, "compact"), expires: i == 1 || i == 4}
		settings := topic.Settings{
			"cleanup.policy":         policy,
			topic.RetentionMs:        "-1",
			topic.DeleteRetentionMs:  millis(modelDeleteRetention),
			topic.MinCompactionLagMs: millis(modelMinLag),
			topic.MaxCompactionLagMs: millis(time.Duration(3+4*i) * time.Second),
		}
		if log.expires {
			settings[topic.RetentionMs] = millis(modelRetention)
		}
		log.id = h.createWith(log.name, settings)
		m.logs = append(m.logs, log)
	}
	for i := range 2 {
		p := &modelProducer{name: fmt.Sprint("producer", i), sequences: map[topic.Partition]int32{}}
		var err error
		p.Identity, err = h.catalog.InitTransactions(h.Context(), p.name, sequence.Nobody, int32(time.Hour.Milliseconds()))
		require.NoError(h, err)
		m.producers = append(m.producers, p)
	}
	for range 2 {
		h.start()
		m.janitors = append(m.janitors, h.janitor)
	}
	h.bucket.SetFault(unreliablePacks(rand.New(rand.NewPCG(seed, 2))))
	return m
}

// unreliablePacks delays the uploads of packs, which lets one job overtake another. It fails some, before or after they land.
func unreliablePacks(random *rand.Rand) storetest.Fault {
	var mu sync.Mutex
	return func(ctx context.Context, call storetest.Call, do func() error) error {
		if !strings.HasPrefix(call.Key, pack.Prefix) {
			return do()
		}
		mu.Lock()
		delay := time.Duration(random.IntN(2000)) * time.Millisecond
		fate := random.IntN(20)
		mu.Unlock()
		if call.Op != "Put" {
			delay /= 10
		}
		if err := deadline.Sleep(ctx, delay); err != nil {
			return &store.Error{Class: store.Transient, Err: err}
		}
		switch {
		case call.Op == "Put" && fate == 0:
			return store.Errorf(store.Permanent, "refused")
		case call.Op == "Put" && fate == 1:
			return errors.Join(store.Errorf(store.Transient, "the reply was lost"), do())
		default:
			return do()
		}
	}
}

func pick[T any](m *model, among []T) T { return among[m.random.IntN(len(among))] }

func (m *model) write() {
	log := pick(m, m.logs)
	var records []record
	for range 1 + m.random.IntN(4) {
		m.values++
		r := record{key: fmt.Sprint("key", m.random.IntN(10)), value: fmt.Sprintf("<value %d>", m.values)}
		switch m.random.IntN(20) {
		case 0:
			// The last release accepted such records for compacted topics.
			r.key = ""
		case 1, 2, 3:
			r.value = ""
		}
		records = append(records, r)
	}
	b := keyed(records...)
	// The decoders of zstd are pooled and have channels, which cannot be shared among synctest's bubbles. Package batch tests that codec.
	b.Codec = workload.Codecs[pick(m, []string{"none", "gzip", "snappy", "lz4"})]

	a := &catalog.Append{Partition: log.id}
	var transaction *modelTransaction
	if m.random.IntN(2) == 0 {
		p := pick(m, m.producers)
		if p.open == nil {
			p.open = &modelTransaction{}
		}
		transaction = p.open
		b.Transactional = true
		b.Producer = p.Producer
		b.Epoch = p.Epoch
		b.Sequence = p.sequences[log.id]
		p.sequences[log.id] += int32(len(records))
		a.TransactionalID = p.name
		a.Enlists = true
	}
	a.Batch = b.Bytes()
	offset := m.send(a)
	for i, r := range records {
		r.offset = offset + int64(i)
		log.records = append(log.records, written{record: r, at: time.Now(), transaction: transaction})
	}
}

func (m *model) end() { m.endTransaction(pick(m, m.producers)) }

func (m *model) endTransaction(p *modelProducer) {
	if p.open == nil {
		return
	}
	p.open.isCommitted = m.random.IntN(3) > 0
	var err error
	p.Identity, err = m.catalog.EndTransaction(m.Context(), p.name, p.Identity, p.open.isCommitted, true)
	require.NoError(m, err)
	p.open = nil
	clear(p.sequences)
}

func (m *model) wait() { time.Sleep(time.Duration(m.random.IntN(3000)) * time.Millisecond) }

// disturb deletes records, or stops a janitor wherever it is and starts another.
func (m *model) disturb() {
	if m.random.IntN(3) > 0 {
		i := m.random.IntN(len(m.janitors))
		m.janitors[i].Close()
		m.start()
		m.janitors[i] = m.janitor
		return
	}
	log := pick(m, m.logs)
	offset := m.random.Int64N(m.state(log.id).HighWatermark/2 + 1)
	_, err := m.catalog.AdvanceLogStartOffset(m.Context(), log.id, offset)
	require.NoError(m, err)
	log.deletedBelow = max(log.deletedBelow, offset)
}

// check reads a log in small fetches, while the janitors go on, and holds what it gets against the list.
func (m *model) check() {
	log := pick(m, m.logs)
	p := m.state(log.id)
	read := map[int64]record{}
	for offset := p.LogStartOffset; offset < p.LastStableOffset; {
		records, next, err := m.fetch(log.id, offset, int64(1+m.random.IntN(1000)))
		if errors.Is(err, kerr.OffsetOutOfRange) && log.expires {
			return
		}
		require.NoError(m, err)
		for _, r := range records {
			read[r.offset] = r
		}
		offset = next
	}

	for i, w := range log.records {
		got, isRead := read[w.offset]
		delete(read, w.offset)
		switch {
		case w.offset < log.deletedBelow:
			require.False(m, isRead, "%s still has the deleted %v", log.name, w.record)
		case w.offset < p.LogStartOffset:
			require.True(m, log.expires && time.Since(w.at) >= modelRetention, "%s has lost %v too early", log.name, w.record)
		case !w.isCommitted():
			require.False(m, isRead, "%s shows the uncommitted %v", log.name, w.record)
		case isRead:
			require.Equal(m, w.record, got)
		case w.offset < p.LastStableOffset:
			require.True(m, log.mayLack(i), "%s has lost %v", log.name, w.record)
		}
	}
	require.Empty(m, read, "%s has records that were never written", log.name)
}

// mayLack reports whether compaction may have removed the i-th record by now.
func (l *modelLog) mayLack(i int) bool {
	w := l.records[i]
	if !l.isCompacted || w.key == "" {
		return false
	}
	supersedes := func(later written) bool {
		return later.key == w.key && later.isCommitted() && time.Since(later.at) >= modelMinLag
	}
	isOldTombstone := w.value == "" && time.Since(w.at) >= modelDeleteRetention
	return isOldTombstone || slices.ContainsFunc(l.records[i+1:], supersedes)
}

// settled returns the records that are left once the janitor has done all that it can.
func (l *modelLog) settled() (records []record) {
	for i, w := range l.records {
		if !l.expires && w.offset >= l.deletedBelow && w.isCommitted() && !l.mayLack(i) {
			records = append(records, w.record)
		}
	}
	return records
}

// settle lets the janitors finish, and requires that exactly the right records are left, in the log and in the bucket.
func (m *model) settle() {
	for _, p := range m.producers {
		m.endTransaction(p)
	}
	m.bucket.SetFault(nil)
	m.janitors[0].Close()
	// This is long enough for every pass, for delete.retention.ms, and for the packs to be reclaimed.
	time.Sleep(4 * time.Minute)

	for _, log := range m.logs {
		assert.Equal(m, log.settled(), m.readAll(log.id), log.name)
	}
	assert.Empty(m, m.damageFound())
	assert.Empty(m, m.keys("wal/"))
	assert.Zero(m, m.count("SELECT COUNT(*) FROM packs WHERE live <> size"), "packs with dead runs")
	assert.Zero(m, m.count("SELECT COUNT(*) FROM packs WHERE live <> (SELECT SUM(size) FROM extents WHERE object = packs.id)"))
	assert.Zero(m, m.count("SELECT COUNT(*) FROM partitions p WHERE size <> (SELECT TOTAL(size) FROM extents WHERE partition_id = p.id)"))
	assert.Len(m, m.keys(pack.Prefix), m.count("SELECT COUNT(*) FROM packs"))
	m.checkBucketAlone()
}

// checkBucketAlone reads the packs as the tools do, with no catalog.
func (m *model) checkBucketAlone() {
	a := archive.Open(m.bucket, "", segment.ReaderOptions{}, quiet)
	defer a.Close()
	selection, err := a.SelectWithPacks(m.Context())
	require.NoError(m, err)

	found := map[string][]record{}
	for _, t := range archive.Topics(selection.Segments) {
		timeline, err := a.Timeline(m.Context(), t.Partitions[0])
		require.NoError(m, err)
		for offset := timeline.LogStartOffset; offset < timeline.HighWatermark; {
			run, err := timeline.Read(m.Context(), offset, 500, true)
			require.NoError(m, err)
			for _, b := range slices.DeleteFunc(run.Batches, func(b batch.Batch) bool { return b.Control() || run.Aborted(b) }) {
				require.NoError(m, b.Records(func(r batch.Record) error {
					found[t.Name] = append(found[t.Name], record{offset: r.Offset, key: string(r.Key), value: string(r.Value)})
					return nil
				}))
			}
			offset = run.Next
		}
	}
	for _, log := range m.logs {
		// A batch that the log's start cuts stays whole. It has at most three records below the start.
		records := slices.DeleteFunc(found[log.name], func(r record) bool { return r.offset < log.deletedBelow && r.offset+3 >= log.deletedBelow })
		assert.ElementsMatch(m, log.settled(), records, log.name)
	}
}
