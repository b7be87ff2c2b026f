package migrate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// quietTopics remembers, from one attempt to the next, since when each topic's ends have been the same in the source.
// Ends only rise, so equal ends at two times prove that nothing was written in between. No more depends on this memory:
// a broker that lacks it waits for quietTime itself.
type quietTopics struct {
	mu     sync.Mutex
	topics map[int64]*quietTopic
}

type quietTopic struct {
	ends  []int64
	since time.Time
	// journal is nil until the copy has reached the ends.
	journal *journalWait
}

// A journalWait ends once the bucket's journal has all that was committed before it began.
type journalWait struct {
	done chan struct{}
	err  error
}

func (s *Service) beginJournalWait() *journalWait {
	w := &journalWait{done: make(chan struct{})}
	go func() {
		defer close(w.done)
		ctx, cancel := context.WithTimeoutCause(s.ctx, journalTimeout, errJournalTimeout)
		defer cancel()
		w.err = s.Catalog.AwaitJournal(ctx)
	}()
	return w
}

func (q *quietTopics) forget(number int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	delete(q.topics, number)
}

// checkQuiet gives an obstacle to each candidate that is still written to, or whose copy is not complete and in the journal.
func (r *runner) checkQuiet(ctx context.Context, v view, candidates []*candidate) error {
	var keys []partitionKey
	var ids []topic.Partition
	for _, c := range candidates {
		c.in = v.source[c.Name]
		if c.in != nil {
			keys = append(keys, c.in.keys()...)
		}
		ids = append(ids, c.PartitionIDs()...)
	}
	asked := time.Now()
	ends, endsErr := r.source.offsets(ctx, keys, highWatermark)
	answered := time.Now()
	copies, err := r.Catalog.ImportedPartitions(ctx, ids)
	if err != nil {
		return err
	}

	r.quiet.mu.Lock()
	defer r.quiet.mu.Unlock()
	if r.quiet.topics == nil {
		r.quiet.topics = map[int64]*quietTopic{}
	}
	sharedWait := sync.OnceValue(r.beginJournalWait)
	for _, c := range candidates {
		for _, id := range c.PartitionIDs() {
			c.copies = append(c.copies, copies[id])
		}
		c.obstacle = c.takeEnds(ends, endsErr)
		if c.obstacle != nil {
			continue
		}
		known := r.quiet.topics[c.Number]
		if known == nil || !slices.Equal(known.ends, c.ends) {
			known = &quietTopic{ends: c.ends, since: answered}
			r.quiet.topics[c.Number] = known
		}
		c.obstacle = c.checkComplete(known, asked, sharedWait)
	}
	return nil
}

// takeEnds sets c.ends, if the source has answered for all of the topic.
func (c *candidate) takeEnds(ends map[partitionKey]int64, endsErr error) error {
	switch {
	case c.in == nil:
		return fmt.Errorf("%w; use --force to keep what is here", errTopicGone(c.Name))
	case c.in.wasMadeAnew(c.SourceID):
		return errMadeAnew
	case len(c.in.partitions) != int(c.Partitions), slices.Contains(c.copies, nil):
		return fmt.Errorf("it has %d partitions in the source, and %d here", len(c.in.partitions), c.Partitions)
	}
	for _, key := range c.in.keys() {
		end, isKnown := ends[key]
		if !isKnown {
			return errors.Join(endsErr, fmt.Errorf("the end of %s is not known", key))
		}
		c.ends = append(c.ends, end)
	}
	return nil
}

func (c *candidate) checkComplete(known *quietTopic, now time.Time, beginJournalWait func() *journalWait) error {
	var lag int64
	isCopied := true
	for index, p := range c.copies {
		lag += max(c.ends[index]-p.HighWatermark, 0)
		isCopied = isCopied && p.HighWatermark == c.ends[index]
	}
	if isCopied && known.journal == nil {
		known.journal = beginJournalWait()
	}

	switch {
	case now.Sub(known.since) < quietTime:
		c.isBusy = true
		return fmt.Errorf("the source has not been quiet for %s", quietTime)
	case lag > 0:
		return fmt.Errorf("%d offsets have yet to be copied", lag)
	case !isCopied:
		// The copy is ahead of the source, which the last checks will explain.
		return nil
	}
	select {
	case <-known.journal.done:
		if known.journal.err == nil {
			return nil
		}
		known.journal = nil
	default:
	}
	return errJournalTimeout
}
