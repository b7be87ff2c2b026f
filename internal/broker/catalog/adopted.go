package catalog

// Adopted segments
//
// A segment that another cluster has tiered stays in that cluster's bucket, which has a row in adopted_stores. Each extent in
// such a segment has an object of its own, of the kind Adopted, whose key names the store and the segment.
//
// The invariant is that such an object never becomes garbage. It is Stored from the transaction that adds its extent, and the
// transaction that takes the extent away deletes its row. So the janitor, which deletes only garbage, never learns of it.

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/yarder-project/yarder/internal/kafka/topic"
)

const adoptedKeyPrefix = "adopted/"

// AdoptedKey returns the Key of an object in an adopted store. segment is what the keys of its three objects begin with there.
func AdoptedKey(store int64, segment string) string {
	return fmt.Sprint(adoptedKeyPrefix, store, "/", segment)
}

// ParseAdoptedKey reverses AdoptedKey.
func ParseAdoptedKey(key string) (store int64, segment string) {
	id, segment, _ := strings.Cut(strings.TrimPrefix(key, adoptedKeyPrefix), "/")
	store, _ = strconv.ParseInt(id, 10, 64) // No store has the id 0.
	return store, segment
}

// Adopt is Import for extents in adopted segments, which have their Key and no Object yet.
func (c *Catalog) Adopt(ctx context.Context, adopted *Import) error {
	return c.write(ctx, func(t *tx) error {
		objects := t.newAdoptedObjects(adopted.Extents)
		if err := t.applyImports(nil, []*Import{adopted}); err != nil {
			return err
		}
		if adopted.Applied {
			t.insertObjects(objects...)
		}
		return nil
	})
}

// newAdoptedObjects gives each extent an object, and returns the rows to insert for them.
func (t *tx) newAdoptedObjects(extents []Extent) []Object {
	count := int64(len(extents))
	firstID := t.addToCounter("object", count) - count + 1
	objects := make([]Object, len(extents))
	for i := range extents {
		e := &extents[i]
		e.Object = firstID + int64(i)
		e.Kind = Adopted
		e.State = Stored
		objects[i] = Object{ID: e.Object, Kind: Adopted, State: Stored, Key: e.Key, Size: e.Size, Since: t.now}
	}
	return objects
}

// A Cut parts an adopted extent in two, between two batches.
type Cut struct {
	// Offset is the first of the second part.
	Offset int64
	// HeadSize and RestSize are the sizes of the parts.
	HeadSize, RestSize int64
}

// CutAdopted applies a cut, and returns the two parts. The second keeps the extent's object.
// It returns none if the extent has been replaced, cut or deleted meanwhile.
func (c *Catalog) CutAdopted(ctx context.Context, e Extent, cut Cut) (parts []Extent, err error) {
	err = c.write(ctx, func(t *tx) error {
		const isExtent = " WHERE partition_id = ? AND end_offset = ? AND base_offset = ? AND object = ?"
		extent := []any{int64(e.Partition), e.End, e.Base, e.Object}
		parts = []Extent{e, e}
		head, rest := &parts[0], &parts[1]
		head.End = cut.Offset
		head.Size = cut.HeadSize
		rest.Base = cut.Offset
		rest.Size = cut.RestSize

		objects := t.newAdoptedObjects(parts[:1])
		p := t.lockPartition(e.Partition)
		if p == nil || e.End <= p.LogStartOffset || !t.exists("SELECT 1 FROM extents"+isExtent, extent...) {
			parts = nil
			t.unchanged = true
			return nil
		}

		t.exec("UPDATE extents SET base_offset = ?, size = ?"+isExtent, append([]any{rest.Base, rest.Size}, extent...)...)
		t.exec("UPDATE objects SET size = ? WHERE id = ?", rest.Size, rest.Object)
		p.Size += rest.Size - e.Size
		// A first part that has been deleted already gets no row.
		if head.End > p.LogStartOffset {
			t.insertObjects(objects...)
			t.saveExtents(*head)
			p.Size += head.Size
		}
		t.savePartitions(p)
		return nil
	})
	return parts, err
}

// AdoptedExtents returns up to limit adopted extents whose objects have ids above afterID, in order of those ids.
func (c *Catalog) AdoptedExtents(ctx context.Context, afterID int64, limit int) (extents []Extent, err error) {
	const clauses = `WHERE e.object IN (
			SELECT id FROM objects WHERE state = 'stored' AND kind = 'adopted' AND id > ? ORDER BY id LIMIT ?)
		ORDER BY e.object`
	err = c.read(ctx, func(t *tx) error {
		extents = queryAll(t, (*Extent).fields, selectExtents+clauses, afterID, limit)
		return nil
	})
	return extents, err
}

// AdoptedBytes returns the size of the adopted extents of each topic that has any, by the topic's number.
func (c *Catalog) AdoptedBytes(ctx context.Context) (bytes map[int64]int64, err error) {
	const query = `SELECT e.partition_id, CAST(SUM(e.size) AS BIGINT) FROM objects o CROSS JOIN extents e
		WHERE o.state = 'stored' AND o.kind = 'adopted' AND e.object = o.id GROUP BY e.partition_id`
	err = c.read(ctx, func(t *tx) error {
		bytes = map[int64]int64{}
		var id topic.Partition
		var size int64
		t.scanEach(query, nil, []any{(*int64)(&id), &size}, func() { bytes[id.Topic()] += size })
		return nil
	})
	return bytes, err
}

// AdoptedEnds returns the offset after the last adopted extent of each partition that has any.
func (c *Catalog) AdoptedEnds(ctx context.Context) (ends map[topic.Partition]int64, err error) {
	const query = `SELECT e.partition_id, MAX(e.end_offset) FROM objects o CROSS JOIN extents e
		WHERE o.state = 'stored' AND o.kind = 'adopted' AND e.object = o.id GROUP BY e.partition_id`
	err = c.read(ctx, func(t *tx) error {
		ends = map[topic.Partition]int64{}
		var id topic.Partition
		var end int64
		t.scanEach(query, nil, []any{(*int64)(&id), &end}, func() { ends[id] = end })
		return nil
	})
	return ends, err
}
