package adopt_test

import (
	"bytes"
	"io"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker/adopt"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/migration"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/store/dir"
	"github.com/yarder-project/yarder/internal/storage/upload"
	"github.com/yarder-project/yarder/test/tiered"
)

const (
	prefix   = "tiered/"
	sourceID = "kafka"
)

var quiet = slog.New(slog.DiscardHandler)

// A harness is a directory that a partition is tiered to, and a catalog with a topic that follows that partition.
type harness struct {
	*testing.T
	log    *tiered.Log
	tiered *migration.Tiered
	engine *upload.Engine
	format segment.Format

	catalog   *catalog.Catalog
	history   *adopt.History
	topic     *topic.Topic
	partition topic.Partition

	closeCatalog func()
}

func newHarness(t *testing.T) *harness {
	return newHarnessAt(t, filepath.Join(t.TempDir(), "catalog.sqlite"))
}

func newHarnessAt(t *testing.T, catalogFile string) *harness {
	root := t.TempDir()
	h := &harness{
		T:      t,
		log:    tiered.NewLog("orders"),
		tiered: &migration.Tiered{Bucket: migration.TieredBucket{Kind: migration.Directory, Name: root, Prefix: prefix}},
	}
	bucket, err := dir.Open(root)
	require.NoError(t, err)
	h.engine = upload.New(bucket, upload.Options{Log: quiet})
	t.Cleanup(h.engine.Close)

	h.catalog, err = catalog.OpenSQLite(t.Context(), catalogFile)
	require.NoError(t, err)
	h.closeCatalog = sync.OnceFunc(func() { require.NoError(t, h.catalog.Close()) })
	t.Cleanup(h.closeCatalog)
	h.history = adopt.New(adopt.Options{Catalog: h.catalog, Log: quiet})
	t.Cleanup(h.history.Close)
	h.addTopic()
	return h
}

func (h *harness) addTopic() {
	source := catalog.Source{ID: sourceID, Settings: []byte("{}")}
	require.NoError(h, h.catalog.AlterSource(h.Context(), sourceID, func(s *catalog.Source) error {
		s.Settings = source.Settings
		return nil
	}))
	id, _ := topic.ParseID(h.log.TopicID)
	wanted := &catalog.MigratedTopic{
		Topic: topic.Topic{ID: id, Name: h.log.Topic, Partitions: 1, EpochBase: 1 << 20},
		State: migration.Adopting,
	}
	errs, err := h.catalog.AddMigratedTopics(h.Context(), source, []*catalog.MigratedTopic{wanted}, math.MaxInt32)
	require.NoError(h, err)
	require.NoError(h, errs[0])

	topics, err := h.catalog.MigratedTopics(h.Context(), sourceID)
	require.NoError(h, err)
	h.topic = &topics[0].Topic
	h.partition = h.topic.Partition(0)
}

func (h *harness) appendRecords(count int, producer int64) {
	for range count {
		h.log.Append(producer)
	}
}

func (h *harness) endTransaction(producer int64, commit bool) {
	h.log.Entries = append(h.log.Entries, tiered.Entry{Producer: producer, Commit: commit})
}

func (h *harness) tier(from, to int64) segment.Name {
	meta, err := h.log.Tier(h.Context(), segment.NewWriter(h.engine, h.format, nil), prefix, from, to)
	require.NoError(h, err)
	return meta.Name(prefix)
}

// tierBatches writes a segment of any batches, under the leader epoch 0.
func (h *harness) tierBatches(from, to int64, batches []batch.Batch, producers ...batch.SnapshotProducer) {
	meta := segment.Meta{
		Topic:          h.log.Topic,
		TopicID:        h.log.TopicID,
		ID:             tiered.NewID(),
		StartOffset:    from,
		EndOffset:      to - 1,
		MaxTimestampMs: batches[len(batches)-1].MaxTimestamp(),
		LeaderEpochs:   map[int32]int64{0: from},
	}
	var log []byte
	indexer := batch.NewIndexer(from)
	for _, b := range batches {
		indexer.Add(b)
		log = append(log, b...)
	}
	offsets, times := indexer.Finish()
	section := func(data []byte) *io.SectionReader {
		return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))
	}

	_, err := segment.NewWriter(h.engine, h.format, nil).Write(h.Context(), quiet, segment.Input{
		Name: meta.Name(prefix),
		Meta: meta,
		Log:  section(log),
		Indexes: [segment.IndexCount]*io.SectionReader{
			segment.OffsetIndex:      section(offsets),
			segment.TimeIndex:        section(times),
			segment.ProducerSnapshot: section(batch.EncodeProducerSnapshot(producers)),
			segment.LeaderEpochIndex: section(batch.OneEpoch.Checkpoint()),
		},
	})
	require.NoError(h, err)
}

func (h *harness) path(key string) string { return filepath.Join(h.tiered.Bucket.Name, key) }

func (h *harness) remove(name segment.Name) {
	for _, key := range []string{name.Manifest(), name.Log(), name.Indexes()} {
		require.NoError(h, os.Remove(h.path(key)))
	}
}

// adopt takes the source's log start offset, or nothing if no Kafka is left.
func (h *harness) adopt(sourceStart ...int64) error {
	storeID, err := h.history.Register(h.Context(), h.tiered, false)
	require.NoError(h, err)
	return h.history.Adopt(h.Context(), storeID, []adopt.Topic{{Topic: h.topic, SourceStarts: sourceStart}})[0]
}

func (h *harness) state() *catalog.ImportedPartition {
	found, err := h.catalog.ImportedPartitions(h.Context(), []topic.Partition{h.partition})
	require.NoError(h, err)
	return found[h.partition]
}

func (h *harness) extents() []catalog.Extent {
	extents, err := h.catalog.ExtentsFrom(h.Context(), h.partition, 0)
	require.NoError(h, err)
	return extents
}

// readExtent returns the batches of an extent from an offset on, as far as they can be read.
func (h *harness) readExtent(e catalog.Extent, offset int64) (batches []batch.Batch, err error) {
	for offset < e.End {
		found, err := h.history.ReadBatches(h.Context(), &e, segment.BatchQuery{Offset: offset, End: e.End, MaxBytes: 1000, AtLeastOne: true})
		if err != nil {
			return batches, err
		}
		require.Greater(h, found.Next, offset)
		for _, data := range found.Data {
			batches = append(batches, data)
		}
		offset = found.Next
	}
	return batches, nil
}

// values returns the values of the partition's records, as far as they can be read.
func (h *harness) values() (values []string, err error) {
	start := h.state().LogStartOffset
	for _, e := range h.extents() {
		batches, err := h.readExtent(e, max(e.Base, start))
		for _, b := range batches {
			require.NoError(h, b.Records(func(r batch.Record) error {
				if !b.Control() {
					values = append(values, string(r.Value))
				}
				return nil
			}))
		}
		if err != nil {
			return values, err
		}
	}
	return values, nil
}

// requireValues checks that the partition has the records that the leader has between two offsets, and no others.
func (h *harness) requireValues(from, to int64) {
	h.Helper()
	var want []string
	for _, entry := range h.log.Entries[from:to] {
		if entry.Value != "" {
			want = append(want, entry.Value)
		}
	}
	got, err := h.values()
	require.NoError(h, err)
	require.Equal(h, want, got)
	require.Equal(h, to, h.state().HighWatermark)
}
