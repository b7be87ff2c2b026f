package console

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/panics"
)

const (
	// One page looks at up to searchBytes of records, for up to searchTime. Then it offers to search on.
	searchBytes = 64 << 20
	searchTime  = 5 * time.Second
	// partitionsAtOnce is how many partitions one request reads side by side.
	partitionsAtOnce = 8
)

// A cursor has an offset for each of some partitions, by their indexes. Its text is such as "0:17,2:5".
type cursor map[int32]int64

func parseCursor(text string) (cursor, error) {
	c := cursor{}
	for item := range strings.SplitSeq(text, ",") {
		indexText, offsetText, _ := strings.Cut(item, ":")
		index, indexErr := strconv.ParseInt(indexText, 10, 32)
		offset, offsetErr := strconv.ParseInt(offsetText, 10, 64)
		if indexErr != nil || offsetErr != nil {
			return nil, refuse(http.StatusBadRequest, "The place in the address is not a list such as 0:17,2:5.")
		}
		c[int32(index)] = offset
	}
	return c, nil
}

func cursorItem(id topic.Partition, offset int64) string { return fmt.Sprint(id.Index(), ":", offset) }

// A search is the scans of some partitions of one topic.
type search struct {
	query *query
	scans []*scan
}

// newSearch returns a search of all that the partitions hold.
func (v *visit) newSearch(q *query, ids []topic.Partition) (*search, error) {
	partitions, err := v.b.partitions(v.ctx, ids)
	if err != nil {
		return nil, err
	}
	// The logs must know of all that the catalog has just shown.
	if err := v.b.Server.Logs.RefreshOffsets(v.ctx, ids); err != nil {
		return nil, err
	}
	slices.SortFunc(partitions, func(a, b catalog.Partition) int { return cmp.Compare(a.ID, b.ID) })

	s := &search{query: q}
	for _, p := range partitions {
		s.scans = append(s.scans, &scan{
			query: q, logs: v.b.Server.Logs, id: p.ID,
			low: p.LogStartOffset, high: p.HighWatermark, stable: p.LastStableOffset,
		})
	}
	return s, nil
}

// resume narrows the search to what an earlier page left. It had finished the partitions that its cursor lacks.
func (s *search) resume(c cursor) {
	for _, each := range s.scans {
		offset, ok := c[each.id.Index()]
		switch {
		case !ok:
			each.low = each.high
		case s.query.backward:
			each.high = min(each.high, offset)
		default:
			each.low = max(each.low, offset)
		}
	}
}

// skipOlder narrows the search to the records from a time on.
func (s *search) skipOlder(ctx context.Context, since time.Time) error {
	var all errgroup.Group
	all.SetLimit(partitionsAtOnce)
	for _, each := range s.unfinished() {
		all.Go(func() error {
			return panics.Catch(func() error {
				first, err := each.logs.FirstSince(ctx, each.id, since.UnixMilli())
				if first.Offset < 0 {
					first.Offset = each.high
				}
				each.low = max(each.low, first.Offset)
				return err
			})
		})
	}
	return all.Wait()
}

func (s *search) unfinished() (scans []*scan) {
	for _, each := range s.scans {
		if each.low < each.high {
			scans = append(scans, each)
		}
	}
	return scans
}

// run returns a page of records. A partition that cannot be read has the err of its scan set, and stops no other.
func (s *search) run(ctx context.Context) []record {
	scans := s.unfinished()
	stopAt := time.Now().Add(searchTime)

	var all errgroup.Group
	all.SetLimit(partitionsAtOnce)
	for _, each := range scans {
		each.budget = searchBytes / int64(len(scans))
		each.stopAt = stopAt
		all.Go(func() error {
			each.err = panics.Catch(func() error { return each.run(ctx) })
			return nil
		})
	}
	_ = all.Wait()
	return s.merge()
}

// merge takes the scans' records in the order of their times, but never out of the order of their partition.
func (s *search) merge() (page []record) {
	for len(page) < s.query.count {
		var first *scan
		for _, each := range s.scans {
			if len(each.found) > 0 && (first == nil || s.precedes(each.found[0], first.found[0])) {
				first = each
			}
		}
		if first == nil {
			break
		}
		page = append(page, first.found[0])
		first.found = first.found[1:]
	}
	for _, each := range s.scans {
		each.putBack()
	}
	return page
}

func (s *search) precedes(a, b record) bool {
	if s.query.backward {
		return a.Time.After(b.Time)
	}
	return a.Time.Before(b.Time)
}

// rest returns the cursor of the next page, and how many offsets are left. The cursor is "" if there are none.
func (s *search) rest() (next string, offsets int64) {
	var items []string
	for _, each := range s.unfinished() {
		offsets += each.high - each.low
		if s.query.backward {
			items = append(items, cursorItem(each.id, each.high))
		} else {
			items = append(items, cursorItem(each.id, each.low))
		}
	}
	return strings.Join(items, ","), offsets
}

// ends returns the cursor of the offsets at which the scans' ranges end.
func (s *search) ends() string {
	var items []string
	for _, each := range s.scans {
		items = append(items, cursorItem(each.id, each.high))
	}
	return strings.Join(items, ",")
}
