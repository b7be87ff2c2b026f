package group

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// A Committer is who commits offsets. One from outside the group has no id and a negative generation.
type Committer struct {
	MemberID      string
	Instance      *string
	Generation    int32
	Transactional bool
	// PredatesEpochs says that the request has a version from before the consumer protocol.
	PredatesEpochs bool
}

// Commit stores offsets, if the committer may. The group's lock is not held while they are
// written, so the catalog is given the generation and the lease, and checks them again.
func (c *Coordinator) Commit(ctx context.Context, committer Committer, commit catalog.OffsetCommit) error {
	for {
		err := c.tryCommit(ctx, committer, commit)
		if !errors.Is(err, errEpochRose) {
			return err
		}
	}
}

// errEpochRose means that a group of the consumer protocol has changed during a commit. That may not concern the committer.
var errEpochRose = errors.New("the group's epoch has risen")

func (c *Coordinator) tryCommit(ctx context.Context, committer Committer, commit catalog.OffsetCommit) error {
	var leaseHolder *group
	isAtGroupsEpoch := false
	commit.Generation = committer.Generation
	err := c.withGroup(ctx, commit.Group, func(g *group) error {
		leaseHolder = g
		commit.Lease = g.lease
		if g.consumers != nil && committer.Generation >= 0 {
			// The catalog knows only the group's epoch, which rises whenever a member is removed.
			commit.Generation = g.Generation
			isAtGroupsEpoch = true
		}
		if err := g.checkCommitter(committer); err != nil {
			return err
		}
		return g.admitGroup(ctx)
	})
	if err != nil {
		return err
	}

	err = c.Catalog.CommitOffsets(ctx, commit)
	if isAtGroupsEpoch && errors.Is(err, kerr.IllegalGeneration) {
		return errEpochRose
	}
	if errors.Is(err, kerr.NotCoordinator) {
		_, _ = leaseHolder.runLocked(func() error {
			leaseHolder.unload()
			return nil
		})
	}
	return err
}

// checkCommitter fails unless the committer may store the group's offsets now. A member
// still may while a rebalance is being prepared, since that is when it saves its position.
func (g *group) checkCommitter(committer Committer) error {
	isOutsider := committer.Generation < 0 && committer.MemberID == "" && committer.Instance == nil
	switch {
	case committer.Generation < 0 && g.state == Empty:
		// The client assigns partitions itself, and uses the group only to keep its offsets.
		return nil
	case isOutsider && committer.Transactional:
		// Before KIP-447, a transactional producer did not say which member it commits for.
		return nil
	case !g.inCatalog && g.state == Empty:
		return kerr.GroupIDNotFound
	case g.consumers != nil:
		return g.checkConsumerCommitter(committer)
	}

	m, err := g.findCurrentMember(committer.MemberID, committer.Instance, committer.Generation)
	if err != nil || committer.Transactional {
		return err
	}
	g.renewSession(m)
	if g.state == Completing {
		return kerr.RebalanceInProgress
	}
	return nil
}

// subscribedTopics returns the topics that members consume, or nil if that cannot be told.
func (g *group) subscribedTopics() map[string]bool {
	if g.consumers != nil {
		return g.consumers.SubscribedTopics()
	}
	topics := map[string]bool{}
	for _, m := range g.members {
		for _, p := range m.protocols {
			// Every version of a consumer's subscription begins with the version and then the topics.
			subscription := kbin.Reader{Src: p.Metadata}
			subscription.Int16()
			for range subscription.ArrayLen() {
				topics[subscription.String()] = true
			}
			if !subscription.Ok() || g.ProtocolType != consumerProtocolType {
				return nil
			}
		}
	}
	return topics
}

// DeleteOffsets removes a group's offsets in partitions, which are listed by topic.
// It leaves out the topics that the group consumes, and returns those.
func (c *Coordinator) DeleteOffsets(
	ctx context.Context, id string, partitions map[string][]topic.Partition,
) (subscribed map[string]bool, err error) {
	err = c.withValidGroup(ctx, id, func(g *group) error {
		if !g.exists() {
			return kerr.GroupIDNotFound
		}
		subscribed = g.subscribedTopics()
		if subscribed == nil {
			return kerr.NonEmptyGroup
		}

		var unused []topic.Partition
		for name, ids := range partitions {
			if !subscribed[name] {
				unused = append(unused, ids...)
			}
		}
		return g.Catalog.DeleteOffsets(ctx, id, unused)
	})
	return subscribed, err
}

// Expire removes the offsets that have gone unused for longer than retention, and the groups that are left with nothing.
func (c *Coordinator) Expire(ctx context.Context, retention time.Duration) error {
	topics, err := c.Catalog.Topics(ctx)
	if err != nil {
		return err
	}
	topicNames := map[int64]string{}
	for _, t := range topics {
		topicNames[t.Number] = t.Name
	}

	groups, err := c.Catalog.Groups(ctx)
	if err != nil {
		return err
	}
	var failures int
	var firstFailure error
	for _, g := range groups {
		err := c.expireGroup(ctx, g.ID, retention, topicNames)
		switch {
		case err == nil, errors.Is(err, kerr.NotCoordinator):
			// It is done, or is for another broker to do.
		case ctx.Err() != nil, errors.Is(err, catalog.ErrUnreachable):
			return err
		default:
			// One group's failure must not hold back the others.
			failures++
			firstFailure = cmp.Or(firstFailure, fmt.Errorf("group %.200q: %w", g.ID, err))
		}
	}
	if failures > 0 {
		return fmt.Errorf("cannot expire the offsets of %d of %d groups; %w", failures, len(groups), firstFailure)
	}
	return nil
}

// expireGroup is Expire for one group. topicNames has the name of each topic's number.
func (c *Coordinator) expireGroup(ctx context.Context, id string, retention time.Duration, topicNames map[int64]string) error {
	return c.withAnyGroup(ctx, id, func(g *group) error {
		if g.isShare() {
			return g.noteIfEmpty()
		}
		var inUse func(topic.Partition) bool
		if g.hasMembers() {
			subscribed := g.subscribedTopics()
			inUse = func(p topic.Partition) bool { return subscribed == nil || subscribed[topicNames[p.Topic()]] }
		}
		return g.Catalog.ExpireOffsets(ctx, g.ID, g.lease, retention, inUse)
	})
}
