package migrate

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/migrate/survey"
	"github.com/yarder-project/yarder/internal/kafka/migration"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// start checks a migration, records it, and creates its topics. Repeating it does no harm.
func (s *Service) start(ctx context.Context, request migration.Start) (*migration.Plan, error) {
	pattern, err := request.Pattern()
	if err != nil {
		return nil, refusal{err}
	}
	if err := s.checkStart(ctx, request); err != nil {
		return nil, err
	}

	var plan migration.Plan
	var tiered []topic.Topic
	if request.Source != nil {
		plan, err = s.planFromSource(ctx, request, pattern)
	} else {
		plan, tiered, err = s.planFromBucket(ctx, request, pattern)
	}
	if err != nil {
		return nil, refusal{err}
	}
	if request.DryRun || slices.ContainsFunc(plan.Findings, func(f migration.Finding) bool { return f.Blocks }) {
		return &plan, nil
	}

	if err := s.record(ctx, plan.Source, request, pattern); err != nil {
		return &plan, err
	}
	s.Log.Info("started a migration", "source", plan.Source, "topics", request.Topics)
	return &plan, s.createTopics(ctx, plan.Source, tiered)
}

func (s *Service) checkStart(ctx context.Context, request migration.Start) error {
	switch {
	case request.Source == nil && request.Tiered == nil, request.Source != nil && len(request.Source.Brokers) == 0:
		return refusef("name the source with --source, or its bucket with --kafka-config")
	case request.Source == nil && (request.ACLs || request.Registry != nil):
		return refusef("ACLs and schemas are copied only with --source")
	case request.CopyHistory && request.Tiered == nil:
		return refusef("--copy-history needs --kafka-config")
	case request.BytesPerSecond < 0:
		return refusef("--rate-limit cannot be negative")
	}
	upgraded, err := s.Catalog.IsUpgraded(ctx)
	if err == nil && !upgraded {
		// A new cluster takes a moment to find that it has no such broker, so the command is repeated.
		return errors.New("a migration can start only once no broker of an earlier release is running")
	}
	return err
}

func (s *Service) planFromSource(ctx context.Context, request migration.Start, pattern *regexp.Regexp) (plan migration.Plan, err error) {
	source, err := connect("", request.Source.Brokers, request.Source.Properties)
	if err != nil {
		return plan, err
	}
	defer source.Close()
	described, clusterID, err := source.topics(ctx, nil)
	if err != nil {
		return plan, fmt.Errorf("%w; the brokers, and not this command, connect to --source", err)
	}
	if request.Tiered != nil {
		if _, err := s.History.Check(ctx, request.Tiered); err != nil {
			return plan, err
		}
	}

	names := slices.DeleteFunc(slices.Sorted(maps.Keys(described)), func(name string) bool { return !pattern.MatchString(name) })
	plan, err = survey.Plan(ctx, survey.Options{
		Source:          source.Client,
		Start:           request,
		Topics:          names,
		Catalog:         s.Catalog,
		Defaults:        s.Server.TopicDefaults(),
		MaxPartitions:   s.MaxPartitions,
		MaxRequestBytes: s.MaxRequestBytes,
		EnforcesACLs:    s.EnforcesACLs,
	})
	plan.Source = clusterID
	return plan, err
}

// planFromBucket is for a cluster of which only the bucket is left. It also returns the topics that are selected there.
func (s *Service) planFromBucket(
	ctx context.Context, request migration.Start, pattern *regexp.Regexp,
) (plan migration.Plan, selected []topic.Topic, err error) {
	plan.Source, err = s.History.Check(ctx, request.Tiered)
	if err != nil {
		return plan, nil, err
	}
	tiered, err := s.History.Topics(ctx, request.Tiered)
	if err != nil {
		return plan, nil, err
	}
	existing, existingErr := s.Catalog.Topics(ctx)
	copies, copiesErr := s.Catalog.MigratedTopics(ctx, plan.Source)
	if err := errors.Join(existingErr, copiesErr); err != nil {
		return plan, nil, err
	}

	plan.Findings = []migration.Finding{{
		Subject: "the bucket",
		Text: "It has no settings, no groups' offsets, and none of the records that Kafka had not tiered yet. " +
			"Each topic keeps its records for ever until you set its retention.ms.",
	}}
	for _, t := range tiered {
		if !pattern.MatchString(t.Name) || slices.Contains(internalTopics, t.Name) {
			continue
		}
		plan.Topics = append(plan.Topics, migration.PlannedTopic{Name: t.Name, Partitions: t.Partitions})
		switch {
		case slices.ContainsFunc(copies, func(m *catalog.MigratedTopic) bool { return m.Name == t.Name && !m.Deleted }):
		case slices.ContainsFunc(existing, func(other *topic.Topic) bool { return other.Name == t.Name }):
			finding := migration.Finding{Subject: "topic " + t.Name, Text: "A topic of that name exists here. Delete it, or leave it out.", Blocks: true}
			plan.Findings = append(plan.Findings, finding)
		default:
			selected = append(selected, t)
		}
	}
	if len(plan.Topics) == 0 {
		return plan, nil, fmt.Errorf("%s has no segment of a topic that --topics selects", plan.Source)
	}
	return plan, selected, nil
}

// record stores a migration, or changes the one that its source has.
func (s *Service) record(ctx context.Context, id string, request migration.Start, pattern *regexp.Regexp) (err error) {
	var store int64
	if request.Tiered != nil {
		if store, err = s.History.Register(ctx, request.Tiered, request.CopyHistory); err != nil {
			return err
		}
	}
	// A topic that has been deleted here is copied again only when it is selected again.
	copies, err := s.Catalog.MigratedTopics(ctx, id)
	for _, m := range copies {
		if err == nil && m.Deleted && pattern.MatchString(m.Name) {
			_, err = s.Catalog.RemoveMigratedTopic(ctx, m)
		}
	}
	if err != nil {
		return err
	}

	return s.Catalog.AlterSource(ctx, id, func(stored *catalog.Source) error {
		return editSettings(stored, func(current *settings, stored *catalog.Source) error {
			return applyStart(current, stored, request, store)
		})
	})
}

// applyStart replaces a source's settings and secrets. Its bucket stays without --kafka-config, since topics may be served from it.
func applyStart(current *settings, stored *catalog.Source, request migration.Start, store int64) (err error) {
	if store != 0 {
		current.Store = store
	}
	current.BytesPerSecond = request.BytesPerSecond
	current.ACLs = request.ACLs
	current.HasSecrets = false
	stored.Secrets = nil
	if request.Source != nil {
		current.Brokers = request.Source.Brokers
		current.HasSecrets = len(request.Source.Properties) > 0 || request.Registry != nil
	}
	if current.HasSecrets {
		stored.Secrets, err = json.Marshal(secrets{Version: settingsVersion, Properties: request.Source.Properties, Registry: request.Registry})
	}
	return errors.Join(err, current.addRule(request.Selection, started))
}

// createTopics does a migration's first round, so that its topics and their status are there when the command returns.
func (s *Service) createTopics(ctx context.Context, id string, tiered []topic.Topic) error {
	runners, err := s.currentRunners(ctx)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(runners, func(r *runner) bool { return r.stored.ID == id })
	if i < 0 {
		return refusal{catalog.ErrNoSource}
	}
	r := runners[i]

	var wanted []*catalog.MigratedTopic
	for _, t := range tiered {
		// The broker's default retention could delete the history as soon as the topic is cut over.
		forEver := topic.Settings{topic.RetentionMs: "-1", topic.RetentionBytes: "-1"}
		wanted = append(wanted, r.newCopy(&sourceTopic{name: t.Name, id: t.ID, partitions: make([]sourcePartition, t.Partitions)}, forEver))
	}
	if err := r.create(ctx, wanted); err != nil {
		return err
	}
	// The migration has been recorded. Whatever fails here is tried again by its coordinator, and shown by the status.
	_ = r.newCoordinator().watch(ctx)
	return s.Server.Reload(ctx)
}
