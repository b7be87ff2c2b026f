package catalog

import (
	"context"
	"encoding/json"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/broker/sequence"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// This file has the reads of many partitions at once. Their round trips do not grow with the partitions.

// maxPageRows keeps the pages of ExtentsOfMany small when there are many partitions.
const maxPageRows = 16_384

// An ExtentQuery has the arguments of Extents for one partition.
type ExtentQuery struct {
	Partition         topic.Partition
	Offset, End, Size int64
}

// FoundExtents answers an ExtentQuery.
type FoundExtents struct {
	Extents []Extent
	Err     error // a refusal that concerns this partition alone
}

// An extentSearch is an ExtentQuery under way.
type extentSearch struct {
	ExtentQuery
	*FoundExtents
	size int64 // of the extents found
	done bool
}

// add takes the partition's next extent by the rule of Extents, and reports whether more are wanted.
func (s *extentSearch) add(e Extent) bool {
	fits := e.Kind != Segment && s.size+e.Size <= s.Size
	if s.done || len(s.Extents) > 0 && !fits {
		s.done = true
		return false
	}
	s.Extents = append(s.Extents, e)
	s.size += e.Size
	s.Offset = e.End
	s.done = s.size >= s.Size || e.End >= s.End || e.Kind == Segment || len(s.Extents) >= maxExtents
	return !s.done
}

// ExtentsOfMany is Extents for many partitions. Once the answers to earlier queries add up to room bytes,
// later ones may get fewer extents than they asked for, or none.
func (c *Catalog) ExtentsOfMany(ctx context.Context, queries []ExtentQuery, room int64) (found []FoundExtents, err error) {
	ids := make([]topic.Partition, len(queries))
	for i, q := range queries {
		ids[i] = q.Partition
	}
	err = c.read(ctx, func(t *tx) error {
		found = make([]FoundExtents, len(queries))
		partitions := t.partitions("", ids...)
		var searches []*extentSearch
		for i, q := range queries {
			switch p := partitions[q.Partition]; {
			case p == nil:
				found[i].Err = ErrNoTopic
			case q.Offset < p.LogStartOffset:
				found[i].Err = kafkaerr.New(kerr.OffsetOutOfRange, "offset %d is before the partition's start at %d", q.Offset, p.LogStartOffset)
			default:
				searches = append(searches, &extentSearch{ExtentQuery: q, FoundExtents: &found[i]})
			}
		}
		if t.postgres {
			t.searchTogether(searches, room)
		} else {
			t.searchInTurn(searches, room)
		}
		return nil
	})
	return found, err
}

// searchInTurn is for SQLite, where a query costs no round trip.
func (t *tx) searchInTurn(searches []*extentSearch, room int64) {
	for _, s := range searches {
		if room <= 0 {
			return
		}
		t.walk(s.Partition, s.Offset, s.add)
		room -= min(s.size, s.Size)
	}
}

// searchTogether asks PostgreSQL for the next page of every partition in one query.
func (t *tx) searchTogether(searches []*extentSearch, room int64) {
	const query = `SELECT wanted.place, page.*
		FROM unnest(CAST(? AS BIGINT[]), CAST(? AS BIGINT[])) WITH ORDINALITY AS wanted (id, after, place),
		LATERAL (` + selectExtents + `WHERE e.partition_id = wanted.id AND e.end_offset > wanted.after ORDER BY e.end_offset LIMIT ?) AS page
		ORDER BY wanted.place, page.end_offset`
	const firstPage, pages = 16, 5
	page := firstPage
	for range pages {
		open := unfinished(searches, room)
		if len(open) == 0 {
			return
		}
		ids, offsets := make([]int64, len(open)), make([]int64, len(open))
		for i, s := range open {
			ids[i], offsets[i] = int64(s.Partition), s.Offset
		}
		var place int
		var e Extent
		limit := max(firstPage, min(page, maxPageRows/len(open)))
		t.each(query, []any{ids, offsets, limit}, append([]any{&place}, e.fields()...), func() { open[place-1].add(e) })
		page *= 4
	}
}

// unfinished returns the searches that want more extents, as far as earlier ones have left room.
func unfinished(searches []*extentSearch, room int64) (open []*extentSearch) {
	for _, s := range searches {
		if room <= 0 {
			break
		}
		if !s.done {
			open = append(open, s)
		}
		room -= min(s.size, s.Size)
	}
	return open
}

// among returns the end of a condition that a column has one of the values, and the one argument that it takes.
func among[T int64 | string](t *tx, values []T) (condition string, arg any) {
	if t.postgres {
		return " = ANY(?)", values
	}
	list, _ := json.Marshal(values) // Numbers and strings always encode.
	return " IN (SELECT value FROM json_each(?))", string(list)
}

func numbersOf(ids []topic.Partition) []int64 {
	numbers := make([]int64, len(ids))
	for i, id := range ids {
		numbers[i] = int64(id)
	}
	return numbers
}

// firstOpenOffsets returns where the oldest open transaction begins, for those of the partitions that have one.
func (t *tx) firstOpenOffsets(ids []topic.Partition) map[topic.Partition]int64 {
	found := map[topic.Partition]int64{}
	var id, first int64
	condition, arg := among(t, numbersOf(ids))
	query := "SELECT partition_id, MIN(first_offset) FROM open_partitions WHERE first_offset >= 0 AND partition_id" +
		condition + " GROUP BY partition_id"
	t.each(query, []any{arg}, []any{&id, &first}, func() { found[topic.Partition(id)] = first })
	return found
}

// ProducersOfMany returns the producers that each of the partitions remembers.
func (c *Catalog) ProducersOfMany(ctx context.Context, ids []topic.Partition) (found map[topic.Partition][]ActiveProducer, err error) {
	err = c.read(ctx, func(t *tx) error {
		found = map[topic.Partition][]ActiveProducer{}
		var id int64
		var p ActiveProducer
		var recent []byte
		condition, arg := among(t, numbersOf(ids))
		query := `SELECT partition_id, producer, epoch, recent, written_at, COALESCE(first_offset, -1)
			FROM producers LEFT JOIN open_partitions USING (producer, partition_id) WHERE partition_id` + condition + " ORDER BY producer"
		t.each(query, []any{arg}, []any{&id, &p.ID, &p.Epoch, &recent, &p.WrittenAt, &p.FirstOffset}, func() {
			p.Producer = sequence.Unpack(p.Epoch, recent)
			found[topic.Partition(id)] = append(found[topic.Partition(id)], p)
		})
		return nil
	})
	return found, err
}
