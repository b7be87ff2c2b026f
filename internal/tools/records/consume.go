package records

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/internal/tools/admin"
)

const (
	// pollTime is how long a poll waits before the consumer looks for the reason that nothing came.
	pollTime = time.Second
	// fetchWait is short, because a fetch that waits for some partitions delays the first one of the others.
	fetchWait = 500 * time.Millisecond
)

// A Consumption says which records to read.
type Consumption struct {
	Topics []string
	// Partitions is empty for all.
	Partitions []int32
	// From is where to begin. With a Group it applies only to partitions in which the group has no offset.
	From  admin.Position
	Group string
	// Count is the most records, or -1 for no limit.
	Count int64
	// Follow waits for new records. Otherwise each partition is read up to the end that it had at first.
	Follow bool
	// Committed leaves out the records of transactions that were aborted or are still open.
	Committed bool
}

// An Output takes what a consumer reads.
type Output interface {
	Print(*kgo.Record) error
	// Flush returns once all that was printed has been written.
	Flush() error
	// Warn tells of trouble that the consumer outlasts. It is called from any goroutine.
	Warn(message string)
}

type partitionKey struct {
	topic     string
	partition int32
}

// A cursor is the next offset to read in a partition, and the end that the partition had at first.
type cursor struct{ next, end int64 }

type consumer struct {
	Consumption
	cluster *admin.Client
	client  *kgo.Client
	out     Output
	// unfinished holds the partitions that have not been read to their ends. It is not used with Follow.
	unfinished map[partitionKey]*cursor
}

// Consume prints records until it has enough or ctx ends. With Follow, the end of ctx is the usual way to stop, and no error.
func Consume(ctx context.Context, cluster *admin.Client, consumption Consumption, out Output) error {
	c := &consumer{Consumption: consumption, cluster: cluster, out: out, unfinished: map[partitionKey]*cursor{}}
	starts, err := c.locate(ctx)
	if err != nil || c.done() {
		return err
	}
	c.client, err = cluster.NewClient(c.options(starts)...)
	if err != nil {
		return err
	}
	defer c.client.CloseAllowingRebalance()

	err = c.read(ctx)
	if c.Follow && errors.Is(err, context.Canceled) {
		err = nil
	}
	return errors.Join(err, c.commit(context.WithoutCancel(ctx)))
}

func (c *consumer) done() bool { return c.Count == 0 || !c.Follow && len(c.unfinished) == 0 }

func (c *consumer) read(ctx context.Context) error {
	lastProgress := time.Now()
	for !c.done() {
		fetches := c.poll(ctx)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err := c.print(fetches); err != nil {
			return err
		}
		c.client.AllowRebalance()
		if err := c.failure(fetches); err != nil {
			return err
		}

		switch {
		case c.Follow, fetches.NumRecords() > 0:
			lastProgress = time.Now()
		case time.Since(lastProgress) > c.cluster.Timeout:
			return fmt.Errorf("no record came within --timeout, and %d of the partitions have not been read to the end", len(c.unfinished))
		case c.skipUnreadable(ctx):
			lastProgress = time.Now()
		}
	}
	return nil
}

func (c *consumer) poll(ctx context.Context) kgo.Fetches {
	ctx, cancel := context.WithTimeout(ctx, pollTime)
	defer cancel()
	return c.client.PollFetches(ctx)
}

// print marks records for the group's next commit only after they have been written.
func (c *consumer) print(fetches kgo.Fetches) error {
	var passed []*kgo.Record
	for record := range fetches.RecordsAll() {
		// A transaction's marker is passed even after the last record that was asked for, so that it does not count as lag.
		isMarker := record.Attrs.IsControl()
		if c.Count == 0 && !isMarker {
			break
		}
		if !c.advance(record) {
			continue
		}
		passed = append(passed, record)
		if isMarker {
			continue
		}
		if err := c.out.Print(record); err != nil {
			return err
		}
		if c.Count > 0 {
			c.Count--
		}
	}
	if err := c.out.Flush(); err != nil {
		return err
	}
	c.client.MarkCommitRecords(passed...)
	return nil
}

// advance moves a partition's cursor past a record, and reports whether the record is before the end.
func (c *consumer) advance(record *kgo.Record) bool {
	if c.Follow {
		return true
	}
	key := partitionKey{record.Topic, record.Partition}
	at, ok := c.unfinished[key]
	if !ok {
		return false
	}
	c.moveTo(key, record.Offset+1)
	return record.Offset < at.end
}

func (c *consumer) moveTo(key partitionKey, offset int64) {
	at := c.unfinished[key]
	at.next = offset
	if at.next >= at.end {
		delete(c.unfinished, key)
		c.client.PauseFetchPartitions(map[string][]int32{key.topic: {key.partition}})
	}
}

// failure returns the first error of a poll that the client will not get over, and warns of the others.
func (c *consumer) failure(fetches kgo.Fetches) error {
	for _, failed := range fetches.Errors() {
		_, lostData := errors.AsType[*kgo.ErrDataLoss](failed.Err)
		_, lostSession := errors.AsType[*kgo.ErrGroupSession](failed.Err)
		switch {
		case errors.Is(failed.Err, context.DeadlineExceeded):
			// The poll was empty.
		case lostData, lostSession && canRejoin(failed.Err):
			c.out.Warn(failed.Err.Error())
		case failed.Topic == "":
			return fmt.Errorf("group %s: %w", c.Group, admin.Explain(failed.Err))
		default:
			return fmt.Errorf("partition %d of %s: %w", failed.Partition, failed.Topic, admin.Explain(failed.Err))
		}
	}
	return nil
}

// canRejoin is false if the broker has refused the member for good, as it does one that lacks a right.
func canRejoin(err error) bool {
	code, refused := errors.AsType[*kerr.Error](err)
	return !refused || code.Retriable || code == kerr.UnknownMemberID || code == kerr.IllegalGeneration
}

func (c *consumer) commit(ctx context.Context) error {
	if c.Group == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, c.cluster.Timeout)
	defer cancel()
	if err := c.client.CommitMarkedOffsets(ctx); err != nil {
		return fmt.Errorf("commit the offsets of group %s, which may get these records again: %w", c.Group, admin.Explain(err))
	}
	return nil
}
