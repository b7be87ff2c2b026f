package migrate

// Groups' offsets
//
// The coordinator copies all groups' offsets every few seconds, and so does a cut-over. That alone would send a group that has just
// left the source back by those seconds. So a group's offsets are also copied at the moment when it asks for them here.
// The catalog decides which of them to store: see its import_offsets.go.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/migration"
)

const (
	// groupsPerStep bounds the groups of one request to the source, and of one transaction of the catalog.
	groupsPerStep = 100
	// onDemandTimeout is how long a group that asks for its offsets waits for the source. It then gets those of the last copy.
	onDemandTimeout = 2 * time.Second
	// onDemandPause is how long the source is not asked on demand after it has failed to answer.
	onDemandPause = 15 * time.Second
)

// A groupCopier is what a runner remembers for copying offsets on demand.
type groupCopier struct {
	mu sync.Mutex
	// hasGroups says that the source has listed a group. Until then, asking for a coordinator could make it create __consumer_offsets.
	hasGroups   bool
	pausedUntil time.Time
	// topics are the source's copies by name, as of cacheChanges.
	topics       map[string]*catalog.MigratedTopic
	cacheChanges int64
}

// CopyOffsetsOf brings one group's offsets up to date from every source. If a source does not answer, they stay as they are.
func (s *Service) CopyOffsetsOf(ctx context.Context, group string) {
	for _, r := range *s.runners.Load() {
		if r.source == nil {
			continue
		}
		if err := r.copyOnDemand(ctx, group); err != nil && ctx.Err() == nil {
			r.groups.pause()
			r.log.Warn("a group gets the offsets that were last copied, since the source does not answer; "+
				"if the source is gone for good, run `yarder migrate forget`", "group", group, "cause", err)
		}
	}
}

func (g *groupCopier) pause() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.pausedUntil = time.Now().Add(onDemandPause)
}

func (r *runner) copyOnDemand(ctx context.Context, group string) error {
	r.groups.mu.Lock()
	isPaused := time.Now().Before(r.groups.pausedUntil)
	hasGroups := r.groups.hasGroups
	r.groups.mu.Unlock()
	if isPaused {
		return nil
	}

	ctx, cancel := context.WithTimeoutCause(ctx, onDemandTimeout, fmt.Errorf("no answer within %s", onDemandTimeout))
	defer cancel()
	if !hasGroups {
		if groups, err := r.listGroups(ctx); len(groups) == 0 {
			return err
		}
	}
	_, err := r.copyGroups(ctx, []string{group})
	return err
}

// copyAllGroups returns whether each group that has offsets in the copies has moved here.
func (r *runner) copyAllGroups(ctx context.Context) (moved map[string]bool, err error) {
	groups, err := r.listGroups(ctx)
	moved = map[string]bool{}
	for step := range slices.Chunk(groups, groupsPerStep) {
		some, stepErr := r.copyGroups(ctx, step)
		maps.Copy(moved, some)
		err = cmp.Or(err, stepErr)
	}
	return moved, err
}

// listGroups returns the groups of the brokers that answer, and the error of one that does not.
func (r *runner) listGroups(ctx context.Context) (groups []string, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, sourceTimeout, errSourceTimeout)
	defer cancel()
	for _, shard := range r.source.RequestSharded(ctx, kmsg.NewPtrListGroupsRequest()) {
		failure := shard.Err
		if failure == nil {
			response := shard.Resp.(*kmsg.ListGroupsResponse)
			failure = kerr.ErrorForCode(response.ErrorCode)
			for _, g := range response.Groups {
				if g.GroupType != string(catalog.ShareGroup) {
					groups = append(groups, g.Group)
				}
			}
		}
		if failure != nil {
			err = fmt.Errorf("list the source's groups: %w", cmp.Or(context.Cause(ctx), failure))
		}
	}

	r.groups.mu.Lock()
	defer r.groups.mu.Unlock()
	r.groups.hasGroups = r.groups.hasGroups || len(groups) > 0
	slices.Sort(groups)
	return slices.Compact(groups), err
}

func (r *runner) copyGroups(ctx context.Context, groups []string) (moved map[string]bool, err error) {
	topics, err := r.copiesByName(ctx)
	if err != nil || len(topics) == 0 {
		return nil, err
	}
	asking, cancel := context.WithTimeoutCause(ctx, sourceTimeout, errSourceTimeout)
	defer cancel()

	offsets := map[string][]catalog.Offset{}
	names := map[string]bool{}
	for group, answer := range kadm.NewClient(r.source.Client).FetchManyOffsets(asking, groups...) {
		if answer.Err != nil && !isNoGroupOfOurs(answer.Err) {
			err = fmt.Errorf("ask the source for the offsets of group %.200q: %w", group, cmp.Or(context.Cause(asking), answer.Err))
		}
		answer.Fetched.Each(func(o kadm.OffsetResponse) {
			m := topics[o.Topic]
			if m == nil || o.Err != nil || o.At < 0 || o.Partition < 0 || o.Partition >= m.Partitions {
				return
			}
			offset := catalog.Offset{Partition: m.Partition(o.Partition), Next: o.At, LeaderEpoch: o.LeaderEpoch, Metadata: o.Metadata}
			offsets[group] = append(offsets[group], offset)
			names[o.Topic] = true
		})
	}
	if len(offsets) == 0 {
		return nil, err
	}

	if err := r.dropOffsetsOfOtherLogs(ctx, offsets, topics, slices.Collect(maps.Keys(names))); err != nil {
		return nil, err
	}
	moved, importErr := r.Catalog.ImportOffsets(ctx, offsets)
	return moved, cmp.Or(importErr, err)
}

// isNoGroupOfOurs reports whether the source has no such group, or hides it. A group may have been made here, and never been there.
func isNoGroupOfOurs(err error) bool {
	return errors.Is(err, kerr.GroupIDNotFound) || errors.Is(err, kerr.GroupAuthorizationFailed) || errors.Is(err, kerr.InvalidGroupID)
}

// dropOffsetsOfOtherLogs makes sure that the offsets, which name topics, are of this source and of the topics that were copied.
func (r *runner) dropOffsetsOfOtherLogs(
	ctx context.Context, offsets map[string][]catalog.Offset, topics map[string]*catalog.MigratedTopic, names []string,
) error {
	described, _, err := r.source.topics(ctx, names)
	if err != nil {
		return err
	}
	isSame := map[int64]bool{}
	for name, in := range described {
		if m := topics[name]; m != nil {
			isSame[m.Number] = !in.wasMadeAnew(m.SourceID)
		}
	}
	for group, some := range offsets {
		offsets[group] = slices.DeleteFunc(some, func(o catalog.Offset) bool { return !isSame[o.Partition.Topic()] })
		if len(offsets[group]) == 0 {
			delete(offsets, group)
		}
	}
	return nil
}

// copiesByName returns the topics in which the source's offsets mean the same as here.
func (r *runner) copiesByName(ctx context.Context) (map[string]*catalog.MigratedTopic, error) {
	changes := r.Server.CacheChanges()
	r.groups.mu.Lock()
	topics := r.groups.topics
	isCurrent := topics != nil && r.groups.cacheChanges == changes
	r.groups.mu.Unlock()
	if isCurrent {
		return topics, nil
	}

	copies, err := r.Catalog.MigratedTopics(ctx, r.stored.ID)
	if err != nil {
		return nil, err
	}
	topics = map[string]*catalog.MigratedTopic{}
	for _, m := range copies {
		if !m.Deleted && m.State != migration.Stopped && !m.Forced {
			topics[m.Name] = m
		}
	}

	r.groups.mu.Lock()
	defer r.groups.mu.Unlock()
	r.groups.topics = topics
	r.groups.cacheChanges = changes
	return topics, nil
}
