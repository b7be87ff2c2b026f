package survey

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/migrate/carry"
	"github.com/yarder-project/yarder/internal/kafka/migration"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/panics"
)

// checkTimeout bounds each check. They run together, so one broker that hangs does not use up the command's time.
const checkTimeout = 20 * time.Second

// Catalog is what Plan needs of a catalog.Catalog, which documents the methods. It calls none that changes anything.
type Catalog interface {
	carry.SchemaCatalog
	Identity(ctx context.Context) (catalog.Identity, error)
	Topics(ctx context.Context) ([]*topic.Topic, error)
	MigratedTopics(ctx context.Context, source string) ([]*catalog.MigratedTopic, error)
	CollidingProducers(ctx context.Context, ids []int64) ([]int64, error)
}

// Options say what is to be moved, and into what.
type Options struct {
	Source *kgo.Client
	Start  migration.Start
	// Topics are the names of the source's topics that are selected.
	Topics []string

	Catalog Catalog
	// Defaults are Yarder's, for the settings that a topic does not set.
	Defaults topic.Settings
	// MaxPartitions and MaxRequestBytes are the broker's limits. Zero is no limit.
	MaxPartitions, MaxRequestBytes int64
	// EnforcesACLs says that the broker authenticates its clients.
	EnforcesACLs bool
}

// A survey is what the checks of one Plan share. They do not change it.
type survey struct {
	Options
	cluster
	// apis has the keys of the APIs that the source serves.
	apis map[kmsg.Key]bool
	// inSource has all of the source's topics that the user may describe.
	inSource map[string]kmsg.MetadataResponseTopic
	// migrated has the topics that have come from this source already.
	migrated map[string]*catalog.MigratedTopic
	// toCopy are the selected topics that have not been cut over or deleted here, in order.
	toCopy []string
	// configs has the settings of those, and bounds their partitions' offsets.
	configs map[string]configs
	bounds  map[string]*topicBounds
}

// Plan lists the selected topics, and what would not carry over. The findings that block come first.
//
// It fails if the source does not answer at all, or if the catalog fails. What the source refuses to say is a finding.
func Plan(ctx context.Context, options Options) (migration.Plan, error) {
	s := &survey{Options: options}
	if err := s.describeSource(ctx); err != nil {
		return migration.Plan{}, err
	}
	plan := migration.Plan{Source: s.id, Topics: []migration.PlannedTopic{}}

	identity, err := s.Catalog.Identity(ctx)
	if err != nil {
		return plan, err
	}
	if identity.Cluster == s.id {
		var f findings
		f.block("the source", "It has the id of this very cluster. --source names the cluster to move from, and --brokers the one to move to.")
		plan.Findings = f.list()
		return plan, nil
	}

	selected := slices.Compact(slices.Sorted(slices.Values(s.Topics)))
	if err := s.describeTopics(ctx, selected); err != nil {
		return plan, err
	}
	for _, name := range selected {
		plan.Topics = append(plan.Topics, migration.PlannedTopic{
			Name:       name,
			Partitions: int32(len(s.inSource[name].Partitions)),
			Offsets:    s.bounds[name].offsets(),
		})
	}
	plan.Findings, err = s.runChecks(ctx)
	return plan, err
}

func (s *survey) describeSource(ctx context.Context) error {
	// Asking for all topics names none, so it cannot create any.
	metadata, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, s.Source)
	if err != nil {
		return fmt.Errorf("ask the source for its topics: %w", err)
	}
	s.cluster = clusterOf(metadata)
	s.inSource = map[string]kmsg.MetadataResponseTopic{}
	for _, t := range metadata.Topics {
		if t.Topic != nil {
			s.inSource[*t.Topic] = t
		}
	}

	versions, err := kmsg.NewPtrApiVersionsRequest().RequestWith(ctx, s.Source)
	if err != nil {
		return fmt.Errorf("ask the source for its APIs: %w", err)
	}
	s.apis = map[kmsg.Key]bool{}
	for _, api := range versions.ApiKeys {
		s.apis[kmsg.Key(api.ApiKey)] = true
	}
	return nil
}

func (s *survey) describeTopics(ctx context.Context, selected []string) error {
	migrated, err := s.Catalog.MigratedTopics(ctx, s.id)
	if err != nil {
		return err
	}
	s.migrated = map[string]*catalog.MigratedTopic{}
	for _, m := range migrated {
		s.migrated[m.Name] = m
	}
	for _, name := range selected {
		m := s.migrated[name]
		_, exists := s.inSource[name]
		if exists && (m == nil || (!m.Deleted && m.State != migration.CutOver)) {
			s.toCopy = append(s.toCopy, name)
		}
	}

	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	s.configs = describeTopicConfigs(ctx, s.Source, s.brokers, s.toCopy)
	s.bounds = s.listBounds(ctx, selected)
	return nil
}

// A check adds its findings. It fails only if the catalog does.
type check func(context.Context, *findings) error

func (s *survey) runChecks(ctx context.Context) ([]migration.Finding, error) {
	checks := []check{
		s.checkRoom,
		s.checkSettings,
		s.checkLogs,
		s.checkProducers,
		s.checkGroups,
		s.checkGroupSettings,
		s.checkTransactionalIDs,
		s.checkBrokerDefaults,
		s.checkQuotas,
		s.checkUsers,
		s.checkDelegationTokens,
		s.checkACLs,
		s.checkSchemas,
	}
	found := make([]findings, len(checks))
	failures := make([]error, len(checks))
	limited, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	var running sync.WaitGroup
	for i, check := range checks {
		running.Go(func() {
			failures[i] = panics.Catch(func() error { return check(limited, &found[i]) })
		})
	}
	running.Wait()

	var all findings
	for i := range checks {
		if failures[i] != nil {
			return nil, failures[i]
		}
		all = append(all, found[i]...)
	}
	return all.list(), ctx.Err()
}
