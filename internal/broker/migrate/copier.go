package migrate

// Copying records
//
// A broker copies in sessions. A session begins from what the catalog and the source's metadata say, and has a fetcher for each
// of the source's leaders. Whatever then changes or fails, it ends, and the next one finds out how things stand. So there is one
// way to recover, and it is the same as after a crash.
//
// A partition that fails is left out for the rest of its session, which goes on for a while for the sake of the others.

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/kafka/migration"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/panics"
)

const (
	// A session that has had a failure ends after a pause, which doubles for as long as each session has one.
	minRetryPause = 200 * time.Millisecond
	maxRetryPause = 5 * time.Second
)

// A copier is what lasts from one session to the next.
type copier struct {
	*runner
	// topics are those that follow the source, as of cacheChanges.
	topics       []*catalog.MigratedTopic
	cacheChanges int64
	limiter      *rate.Limiter
	retryPause   time.Duration
	// verified has the source's leader epoch at which each partition was last verified, unless it has failed since.
	verified sync.Map
	failures rate.Sometimes
}

// copyRecords copies the partitions that this broker leads, until ctx ends.
func (r *runner) copyRecords(ctx context.Context) {
	c := &copier{runner: r, cacheChanges: -1, limiter: rate.NewLimiter(rate.Inf, 0), failures: rate.Sometimes{Interval: 10 * time.Second}}
	for ctx.Err() == nil {
		began := time.Now()
		err := c.runSession(ctx)
		if err == nil || time.Since(began) > 2*maxRetryPause {
			c.retryPause = 0
		} else {
			c.retryPause = min(max(2*c.retryPause, minRetryPause), maxRetryPause)
		}
		if err != nil && ctx.Err() == nil && !errors.Is(err, errOvertaken) {
			c.failures.Do(func() { c.log.Warn("copying records has failed, and is tried again", "cause", err) })
		}
		_ = deadline.Sleep(ctx, max(changePoll, c.retryPause)-time.Since(began))
	}
}

// share returns the partitions that this broker is to copy, and how many all brokers together are.
func (c *copier) share(ctx context.Context) (ids []topic.Partition, total int, err error) {
	if changes := c.Server.CacheChanges(); changes != c.cacheChanges {
		all, err := c.Catalog.MigratedTopics(ctx, c.stored.ID)
		if err != nil {
			return nil, 0, err
		}
		c.topics = slices.DeleteFunc(all, func(m *catalog.MigratedTopic) bool { return m.Deleted || m.State != migration.Following })
		c.cacheChanges = changes
	}
	for _, m := range c.topics {
		total += int(m.Partitions)
		ids = append(ids, slices.DeleteFunc(m.PartitionIDs(), func(id topic.Partition) bool { return !c.Cluster.Leads(id) })...)
	}
	return ids, total, nil
}

// runSession returns the session's first failure, or nil if it ended because this broker's share changed.
func (c *copier) runSession(ctx context.Context) error {
	ids, total, err := c.share(ctx)
	if err != nil || len(ids) == 0 {
		return err
	}
	c.limitRate(len(ids), total)

	failures := make(chan error, 1)
	report := func(err error) {
		select {
		case failures <- err:
		default:
		}
	}
	byLeader, err := c.plan(ctx, ids, report)
	if err != nil {
		return err
	}

	fetching, stopFetching := context.WithCancel(ctx)
	imports := newImporter(ctx, c.runner, func(err error) {
		report(err)
		stopFetching()
	})
	var fetchers sync.WaitGroup
	for leader, partitions := range byLeader {
		f := &fetcher{copier: c, imports: imports, leader: leader, partitions: partitions, report: report}
		f.maxBytes = c.fetchSize(len(byLeader))
		fetchers.Go(func() {
			if err := panics.Catch(func() error { return f.run(fetching) }); err != nil && fetching.Err() == nil {
				report(err)
			}
		})
	}

	err = c.awaitChange(ctx, ids, failures)
	stopFetching()
	fetchers.Wait()
	imports.close()
	return err
}

// awaitChange returns once this broker's share is no longer ids, or some time after a failure.
func (c *copier) awaitChange(ctx context.Context, ids []topic.Partition, failures <-chan error) error {
	poll := time.NewTicker(changePoll)
	defer poll.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case err := <-failures:
			_ = deadline.Sleep(ctx, c.retryPause)
			return err
		case <-poll.C:
			now, total, err := c.share(ctx)
			if err != nil || !slices.Equal(now, ids) {
				return err
			}
			c.limitRate(len(ids), total)
		}
	}
}

// limitRate gives this broker as much of the migration's rate as it has of its partitions.
func (c *copier) limitRate(own, total int) {
	if c.settings.BytesPerSecond > 0 {
		share := max(float64(c.settings.BytesPerSecond)*float64(own)/float64(total), 1)
		c.limiter.SetLimit(rate.Limit(share))
		c.limiter.SetBurst(max(int(share/4), minFetchBytes))
	}
}

// fetchSize returns how much each of the fetchers may ask for at a time.
func (c *copier) fetchSize(fetchers int) int32 {
	size := min(flushBytes/fetchers, maxFetchBytes)
	if c.settings.BytesPerSecond > 0 {
		size = min(size, c.limiter.Burst()/fetchers)
	}
	return int32(max(size, minFetchBytes))
}

// plan returns the partitions that can be fetched, by their leaders in the source. It reports why the others cannot.
func (c *copier) plan(ctx context.Context, ids []topic.Partition, report func(error)) (map[int32][]*followed, error) {
	copies, err := c.Catalog.ImportedPartitions(ctx, ids)
	if err != nil {
		return nil, err
	}
	names := make([]string, len(c.topics))
	for i, m := range c.topics {
		names[i] = m.Name
	}
	described, _, err := c.source.topics(ctx, names)
	if err != nil {
		return nil, err
	}

	byLeader := map[int32][]*followed{}
	for _, m := range c.topics {
		for _, id := range m.PartitionIDs() {
			if copies[id] == nil {
				continue
			}
			p, err := follow(m, copies[id], described[m.Name])
			if err != nil {
				report(c.stopIfDiverged(ctx, m, err))
				continue
			}
			byLeader[p.leader] = append(byLeader[p.leader], p)
		}
	}
	return byLeader, nil
}
