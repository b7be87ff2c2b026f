package migrate

import (
	"cmp"
	"context"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/migration"
)

// Statuses describes every migration. It asks only the catalog, where the coordinators leave their findings every few seconds.
func (s *Service) Statuses(ctx context.Context) ([]migration.Status, error) {
	return s.status(ctx, migration.Selection{Topics: ".*"})
}

func (s *Service) status(ctx context.Context, selection migration.Selection) ([]migration.Status, error) {
	pattern, err := selection.Pattern()
	if err != nil {
		return nil, refusal{err}
	}
	sources, err := s.Catalog.Sources(ctx)
	if err != nil {
		return nil, err
	}

	var statuses []migration.Status
	for _, stored := range sources {
		copies, err := s.Catalog.MigratedTopics(ctx, stored.ID)
		if err != nil {
			return nil, err
		}
		var selected []*catalog.MigratedTopic
		for _, m := range copies {
			if !m.Deleted && pattern.MatchString(m.Name) {
				selected = append(selected, m)
			}
		}
		statuses = append(statuses, describe(stored, selected))
	}
	return statuses, nil
}

// describe joins a source's last report with the current state of its topics.
func describe(stored catalog.Source, copies []*catalog.MigratedTopic) migration.Status {
	status := decodeReport(stored.Report).Status
	status.Source = stored.ID
	status.Problems = append([]string{}, status.Problems...)
	settings, err := decodeSettings(stored.Settings)
	if err != nil {
		status.Problems = append(status.Problems, err.Error())
	}
	status.Brokers = append([]string{}, settings.Brokers...)
	status.BytesPerSecond = settings.BytesPerSecond

	reported := map[string]migration.TopicStatus{}
	for _, t := range status.Topics {
		reported[t.Name] = t
	}
	status.Topics = []migration.TopicStatus{}
	for _, m := range copies {
		t, isReported := reported[m.Name]
		if !isReported && isFollowed(m) && len(settings.Brokers) > 0 && len(status.Problems) == 0 {
			// Its lag is not known until the coordinator's round ends, and 0 would say that it has been copied.
			// With a problem that may take long, and the topic is listed all the same.
			continue
		}
		t.Name = m.Name
		t.State = m.State
		t.Partitions = m.Partitions
		t.Problem = cmp.Or(m.Problem, t.Problem)
		t.Warning = cmp.Or(t.Warning, m.Warning)
		if m.State == migration.CutOver {
			t.Lag = 0
			t.SecondsLeft = nil
		}
		status.Topics = append(status.Topics, t)
	}
	return status
}
