package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/migrate/survey"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// recentWrite is how lately a producer must have written to be named as one that still does.
const recentWrite = 30 * time.Second

// makeLastChecks gives an obstacle to each quiet candidate that cannot be cut over after all, and copies what else the others need.
func (r *runner) makeLastChecks(ctx context.Context, v view, candidates []*candidate) error {
	checks := []func(context.Context, []*candidate) error{
		r.checkTransactions, r.checkSameLogs, r.checkProducerIDs, r.checkAdoptedRetention,
		func(ctx context.Context, candidates []*candidate) error {
			block(candidates, r.copyTheRest(ctx, v, candidates))
			return nil
		},
		r.checkEndsAgain,
	}
	for _, check := range checks {
		candidates = unblocked(candidates)
		if len(candidates) == 0 {
			return nil
		}
		if err := check(ctx, candidates); err != nil {
			return err
		}
	}
	return nil
}

func keysOf(candidates []*candidate) (keys []partitionKey) {
	for _, c := range candidates {
		keys = append(keys, c.in.keys()...)
	}
	return keys
}

// checkTransactions finds the transactions that have records in a topic and no end.
func (r *runner) checkTransactions(ctx context.Context, candidates []*candidate) error {
	stable, err := r.source.offsets(ctx, keysOf(candidates), lastStableOffset)
	block(candidates, err)
	for _, c := range unblocked(candidates) {
		for index, key := range c.in.keys() {
			copied := c.copies[index].Position
			switch {
			case stable[key] < c.ends[index]:
				c.isBusy = true
				c.obstacle = fmt.Errorf("a transaction is open in the source, from offset %d of partition %d", stable[key], index)
			case len(copied.Open) > 0 && stable[key] == copied.End:
				err := divergedf("the source has removed the end of the transaction at offset %d of partition %d before it was copied",
					copied.LastStableOffset(), index)
				c.obstacle = r.stopIfDiverged(ctx, c.MigratedTopic, err)
			}
		}
	}
	return nil
}

// checkSameLogs compares both ends of each partition with the source's. It deletes the records that the source has deleted.
func (r *runner) checkSameLogs(ctx context.Context, candidates []*candidate) error {
	byLeader := map[int32][]*followed{}
	owners := map[*followed]*candidate{}
	for _, c := range candidates {
		for _, copied := range c.copies {
			p, err := follow(c.MigratedTopic, copied, c.in)
			if err != nil {
				c.obstacle = err
				break
			}
			byLeader[p.leader] = append(byLeader[p.leader], p)
			owners[p] = c
		}
	}

	var mu sync.Mutex
	findings := map[*followed]finding{}
	var leaders sync.WaitGroup
	for _, partitions := range byLeader {
		leaders.Go(func() {
			found := r.source.verify(ctx, partitions)
			mu.Lock()
			defer mu.Unlock()
			for i, p := range partitions {
				findings[p] = found[i]
			}
		})
	}
	leaders.Wait()

	var deletions []*catalog.Deletion
	for p, found := range findings {
		c := owners[p]
		switch {
		case found.err != nil && c.obstacle == nil:
			c.obstacle = r.stopIfDiverged(ctx, c.MigratedTopic, fmt.Errorf("%s: %w", p.key, found.err))
		case found.err == nil && found.logStartOffset > p.logStartOffset:
			deletions = append(deletions, &catalog.Deletion{Partition: p.id, Offset: min(found.logStartOffset, p.position.End)})
		}
	}
	r.Catalog.DeleteRecords(ctx, deletions)
	for _, d := range deletions {
		if d.Err != nil {
			return d.Err
		}
	}
	return nil
}

// checkProducerIDs refuses a topic that has a producer of the source whose id a producer here has too.
func (r *runner) checkProducerIDs(ctx context.Context, candidates []*candidate) error {
	var ids []topic.Partition
	for _, c := range candidates {
		ids = append(ids, c.PartitionIDs()...)
	}
	active, err := r.Catalog.ProducersOfMany(ctx, ids)
	if err != nil {
		return err
	}
	topicsOf := map[int64][]int64{}
	for id, producers := range active {
		for _, p := range producers {
			topicsOf[p.ID] = append(topicsOf[p.ID], id.Topic())
		}
	}
	colliding, err := r.Catalog.CollidingProducers(ctx, slices.Collect(maps.Keys(topicsOf)))
	for _, producer := range colliding {
		for _, c := range candidates {
			if slices.Contains(topicsOf[producer], c.Number) {
				c.obstacle = refusef("producer id %d is in use both in the source and here; restart the producer that has it here, "+
					"and wait until this cluster has forgotten the id, or use --force if it will never write to this topic", producer)
			}
		}
	}
	return err
}

// checkAdoptedRetention refuses a topic whose adopted segments the source's retention would go on to delete.
func (r *runner) checkAdoptedRetention(ctx context.Context, candidates []*candidate) error {
	if r.settings.Store == 0 {
		return nil
	}
	adoptedBytes, err := r.History.AdoptedBytes(ctx)
	if err != nil {
		return err
	}
	var adopted []*candidate
	var names []string
	for _, c := range candidates {
		if adoptedBytes[c.Number] > 0 {
			adopted = append(adopted, c)
			names = append(names, c.Name)
		}
	}
	if len(adopted) == 0 {
		return nil
	}

	settings, err := survey.Settings(ctx, r.source.Client, names, nil)
	block(adopted, err)
	for _, c := range unblocked(adopted) {
		own := settings[c.Name]
		if own.Expires() && (own.Number(topic.RetentionMs, nil) >= 0 || own.Number(topic.RetentionBytes, nil) >= 0) {
			c.obstacle = refusef("the source's retention would delete the tiered segments that have been adopted; set retention.ms=-1 and " +
				"retention.bytes=-1 on the topic there, or run `yarder migrate history --copy` and wait until it has no adopted bytes")
		}
	}
	return nil
}

// copyTheRest copies the candidates' settings, the groups' offsets, the ACLs and the schemas.
func (r *runner) copyTheRest(ctx context.Context, v view, candidates []*candidate) error {
	selected := view{source: v.source}
	for _, c := range candidates {
		selected.copies = append(selected.copies, c.MigratedTopic)
	}
	settingsErr := r.updateTopics(ctx, selected, true)
	_, groupsErr := r.copyAllGroups(ctx)
	_, extrasErr := r.copyExtras(ctx)
	return errors.Join(settingsErr, groupsErr, extrasErr)
}

// checkEndsAgain comes last, since the other checks take time in which a producer may have written.
func (r *runner) checkEndsAgain(ctx context.Context, candidates []*candidate) error {
	ends, err := r.source.offsets(ctx, keysOf(candidates), highWatermark)
	block(candidates, err)
	for _, c := range unblocked(candidates) {
		for index, key := range c.in.keys() {
			if ends[key] != c.ends[index] {
				c.isBusy = true
				c.obstacle = errors.New("the source has just been written to")
			}
		}
	}
	return nil
}

// nameProducers adds to each obstacle that is the source's producers who those are. What the source does not tell is left out.
func (r *runner) nameProducers(ctx context.Context, candidates []*candidate) {
	busy := slices.DeleteFunc(slices.Clone(candidates), func(c *candidate) bool { return !c.isBusy })
	if len(busy) == 0 {
		return
	}
	// This is only for a message, and must not put off the next attempt.
	ctx, cancel := context.WithTimeout(ctx, attemptTime)
	defer cancel()
	wanted := kadm.TopicsSet{}
	for _, key := range keysOf(busy) {
		wanted.Add(key.topic, key.index)
	}
	admin := kadm.NewClient(r.source.Client)
	described, _ := admin.DescribeProducers(ctx, wanted)

	// Kafka lists transactions from 3.0 on.
	transactionalIDs := map[int64]string{}
	transactions, _ := admin.ListTransactions(ctx, nil, nil)
	for _, t := range transactions {
		transactionalIDs[t.ProducerID] = t.TxnID
	}

	for _, c := range busy {
		if names := describeProducers(described[c.Name], transactionalIDs); len(names) > 0 {
			c.obstacle = fmt.Errorf("%w: %s", c.obstacle, listSome(names, "; "))
		}
	}
}

// describeProducers names a topic's producers that have a transaction open, or have written lately.
// Kafka knows of a producer only if it is idempotent.
func describeProducers(t kadm.DescribedProducersTopic, transactionalIDs map[int64]string) (names []string) {
	doing := map[int64]string{}
	for _, p := range t.Partitions.SortedProducers() {
		switch {
		case p.CurrentTxnStartOffset >= 0:
			doing[p.ProducerID] = fmt.Sprintf("has a transaction open in partition %d", p.Partition)
		case time.Since(time.UnixMilli(p.LastTimestamp)) < recentWrite:
			doing[p.ProducerID] = cmp.Or(doing[p.ProducerID], fmt.Sprintf("has lately written to partition %d", p.Partition))
		}
	}
	for _, id := range slices.Sorted(maps.Keys(doing)) {
		name := "producer " + strconv.FormatInt(id, 10)
		if transactionalID, ok := transactionalIDs[id]; ok {
			name += fmt.Sprintf(" (transactional id %.200q)", transactionalID)
		}
		names = append(names, name+" "+doing[id])
	}
	return names
}
