package torture

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/internal/deadline"
)

// tableSettings have TableTopic compacted all the time.
var tableSettings = map[string]*string{
	"cleanup.policy":        new("compact"),
	"max.compaction.lag.ms": new("1000"),
	"delete.retention.ms":   new("5000"),
}

// update is the transactionalWrite of TableTopic. Half of the updates go to a few keys,
// and the others to so many that most of those stay as they are through many passes.
func (c clients) update(ctx context.Context, client *kgo.Client, random *rand.Rand, write Write, done func(error)) {
	key := random.Int32N(20)
	if random.IntN(2) == 0 {
		key = random.Int32N(2000)
	}
	write.Partition = Partition{Topic: TableTopic, Index: key % partitions}
	update := Update{Write: write, Key: fmt.Sprint(write.Producer, "/key", key), IsTombstone: random.IntN(5) == 0}
	var position int
	c.locked(func() {
		position = len(c.Updates)
		c.Updates = append(c.Updates, update)
	})

	record := &kgo.Record{Topic: TableTopic, Partition: write.Index, Key: []byte(update.Key)}
	record.Headers = []kgo.RecordHeader{{Key: "value", Value: []byte(write.Value)}}
	if !update.IsTombstone {
		record.Value = []byte(write.Value)
	}
	client.Produce(ctx, record, func(sent *kgo.Record, err error) {
		if err == nil {
			c.locked(func() { c.Updates[position].Offset = sent.Offset })
		}
		done(err)
	})
}

// readTable reads TableTopic from its start up to its high watermarks, as an application that restores its state does.
func (c clients) readTable(ctx context.Context) (records []TableRecord, complete bool) {
	// Compaction may leave no record at a partition's end. So a record that nothing supersedes is put there to be read up to.
	client := c.connect(kgo.ConsumeTopics(TableTopic))
	defer client.Close()
	const endKey = "end"
	unread := map[int32]int64{}
	for index := range int32(partitions) {
		end, err := client.ProduceSync(ctx, &kgo.Record{Topic: TableTopic, Partition: index, Key: []byte(endKey), Value: []byte{}}).First()
		if err != nil {
			return nil, false
		}
		unread[index] = end.Offset
	}

	for len(unread) > 0 && ctx.Err() == nil {
		for r := range client.PollFetches(ctx).RecordsAll() {
			if r.Offset >= unread[r.Partition] {
				delete(unread, r.Partition)
			}
			if string(r.Key) != endKey {
				record := Record{Place: Place{Partition: partitionOf(r), Offset: r.Offset}, Value: string(r.Headers[0].Value)}
				records = append(records, TableRecord{Record: record, Key: string(r.Key)})
			}
		}
	}
	return records, len(unread) == 0
}

// rereadTable reads TableTopic again and again until ctx ends, so that reads meet compaction at every stage.
func (c clients) rereadTable(ctx context.Context) {
	seen := map[TableRecord]bool{}
	for deadline.Sleep(ctx, 500*time.Millisecond) == nil {
		records, _ := c.readTable(ctx)
		c.locked(func() {
			for _, record := range records {
				if !seen[record] {
					seen[record] = true
					c.TableReads = append(c.TableReads, record)
				}
			}
		})
	}
}

func TestTheCheckOfTheTableFindsEachAnomaly(t *testing.T) {
	update := func(number int, transaction string, isTombstone bool) Update {
		write := newWrite("app", number, Partition{Topic: TableTopic})
		write.Offset = int64(number)
		write.Transaction = transaction
		return Update{Write: write, Key: "key", IsTombstone: isTombstone}
	}
	old, aborted, last, tombstone := update(1, "", false), update(2, "aborted", false), update(3, "", false), update(4, "", true)
	cases := map[string]struct {
		written, final []Update
		want           []string
	}{
		"compacted":         {written: []Update{old, aborted, last}, final: []Update{last}},
		"deleted":           {written: []Update{last, tombstone}},
		"not compacted":     {written: []Update{old, last}, final: []Update{old, last}, want: []string{Uncompacted}},
		"gone":              {written: []Update{old, last}, want: []string{Lost}},
		"back from deleted": {written: []Update{last, tombstone}, final: []Update{last}, want: []string{Lost}},
		"aborted":           {written: []Update{old, aborted}, final: []Update{aborted}, want: []string{AbortedRead}},
	}
	for name, c := range cases {
		history := NewHistory()
		history.Updates = c.written
		for _, u := range c.final {
			history.FinalTable = append(history.FinalTable, TableRecord{Record: u.Record, Key: u.Key})
		}
		assert.ElementsMatch(t, c.want, slices.Collect(maps.Keys(Check(history))), name)
	}
}
