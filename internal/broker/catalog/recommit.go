package catalog

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// A Recommit is batches in WAL files that a restore appends to their partitions. Package recovery has chosen and ordered them.
type Recommit struct {
	// Topics are to be created, or to be given more partitions. A new one takes the place of any with its name.
	Topics  []*topic.Topic
	Batches []LaterBatch
}

// A LaterBatch is a batch in a WAL file. It is in no transaction.
type LaterBatch struct {
	Partition topic.Partition
	// Header is the batch without its records.
	Header batch.Batch
	// Key names the file, of which FileSize bytes are whole frames.
	Key                string
	FileSize, Position int64
}

// A Progress is how far a catalog has come in the things that WAL frames refer to.
type Progress struct {
	// LastFrames has the number of each writer's last committed frame.
	LastFrames            map[int64]int64
	LastTopic, LastObject int64
	// LastForgotten is the highest id of a producer that may have lost any state.
	LastForgotten int64
}

// Progress tells a restore which WAL frames the catalog lacks.
func (c *Catalog) Progress(ctx context.Context) (p Progress, err error) {
	err = c.read(ctx, func(t *tx) error {
		p = Progress{LastFrames: map[int64]int64{}}
		t.counterLater("topic", &p.LastTopic)
		t.counterLater("object", &p.LastObject)
		t.counterLater("forgotten", &p.LastForgotten)
		var last FrameID
		t.scanLater("SELECT id, last_frame FROM wal_writers", nil, []any{&last.Writer, &last.Number}, func() {
			p.LastFrames[last.Writer] = last.Number
		})
		return nil
	})
	return p, err
}

func (t *tx) recommit(r Recommit) error {
	for _, wanted := range r.Topics {
		if err := t.recreateTopic(wanted); err != nil {
			return err
		}
	}

	if err := t.cutOverForRecommit(r.Batches); err != nil {
		return err
	}
	files := t.adoptWALFiles(r.Batches)
	for step := range slices.Chunk(r.Batches, maxRowsPerStep) {
		if err := t.appendLaterBatches(step, files); err != nil {
			return err
		}
	}
	for _, file := range files {
		t.exec("UPDATE objects SET extents = extents + ? WHERE id = ?", file.Extents, file.ID)
	}
	return nil
}

func (t *tx) recreateTopic(wanted *topic.Topic) error {
	if found := t.loadTopics("WHERE number = ?", wanted.Number); len(found) > 0 {
		oldCount := found[0].Partitions
		found[0].Partitions = wanted.Partitions
		return t.saveTopic(found[0], oldCount)
	}

	// Two topics never have one name at a time, so the older one had been deleted.
	family := FamilyOf(wanted.Name)
	t.deleteTopics(t.loadTopics("WHERE family = ?", family))
	t.exec("INSERT INTO topics VALUES (?, ?, ?, ?, 0, '{}', 0, 0)", wanted.Number, wanted.ID[:], wanted.Name, family)
	return t.saveTopic(wanted, 0)
}

// adoptWALFiles puts the batches' files to use, and returns them by key with no extents counted.
// Each has a row by now: that of a file whose earlier frames were committed, or else one as garbage.
func (t *tx) adoptWALFiles(batches []LaterBatch) map[string]*Object {
	files := map[string]*Object{}
	for _, b := range batches {
		if files[b.Key] == nil {
			files[b.Key] = &Object{Key: b.Key, Size: b.FileSize}
		}
	}
	if len(files) == 0 {
		return nil
	}

	isWanted, keys := inList(t, slices.Collect(maps.Keys(files)))
	var id int64
	var key string
	t.scanEach("SELECT id, key FROM objects WHERE kind = 'wal' AND key"+isWanted, []any{keys}, []any{&id, &key}, func() {
		files[key].ID = id
	})
	for _, file := range files {
		t.exec("UPDATE objects SET state = 'stored', size = ?, since = ?, released_in = 0 WHERE id = ?", file.Size, t.now, file.ID)
	}
	return files
}

func (t *tx) appendLaterBatches(batches []LaterBatch, files map[string]*Object) error {
	appends := make([]*Append, len(batches))
	for i, b := range batches {
		appends[i] = &Append{Partition: b.Partition, Batch: b.Header}
	}
	s := newSequencer(t)
	s.loadForAppendsLater(appends)
	t.await()

	for _, b := range batches {
		p := s.partitions[b.Partition]
		if p == nil {
			return fmt.Errorf("%s has a batch of partition %d, which the catalog lacks", b.Key, b.Partition)
		}
		if state := s.producers[producerKey{producer: b.Header.Producer(), partition: p.ID}]; state != nil {
			state.Record(WriteOf(b.Header), p.HighWatermark, b.Header.MaxTimestamp())
			s.markChanged(state)
		}

		file := files[b.Key]
		extentsBefore := len(s.extents)
		s.appendRecords(p, b.Header, Extent{Object: file.ID, Position: b.Position})
		file.Extents += int64(len(s.extents) - extentsBefore)
	}
	s.save()
	return nil
}
