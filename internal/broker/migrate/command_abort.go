package migrate

import (
	"context"
	"errors"
	"slices"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/migration"
)

// abort removes the selected topics that have not been cut over, and returns their names. It does not need the source.
func (s *Service) abort(ctx context.Context, selection migration.Selection) (removed []string, err error) {
	pattern, err := selection.Pattern()
	if err != nil {
		return nil, refusal{err}
	}
	sources, err := s.Catalog.Sources(ctx)
	if err != nil {
		return nil, err
	}
	if len(sources) == 0 {
		return nil, refusef("there is no migration")
	}

	for _, stored := range sources {
		// The rule comes first, so that no coordinator adds the topics again.
		if err := s.addRule(ctx, stored.ID, selection, aborted); err != nil {
			return removed, err
		}
		copies, err := s.Catalog.MigratedTopics(ctx, stored.ID)
		if err != nil {
			return removed, err
		}
		for _, m := range copies {
			if !m.Following || !pattern.MatchString(m.Name) {
				continue
			}
			wasRemoved, err := s.Catalog.RemoveMigratedTopic(ctx, m)
			if err != nil {
				return removed, errors.Join(err, s.Server.Reload(ctx))
			}
			if wasRemoved {
				s.Log.Info("gave up a migrated topic, and deleted its copy", "source", stored.ID, "topic", m.Name)
				removed = append(removed, m.Name)
			}
		}
	}
	return removed, s.Server.Reload(ctx)
}

func (s *Service) addRule(ctx context.Context, id string, selection migration.Selection, c command) error {
	return s.alterSettings(ctx, id, func(current *settings, _ *catalog.Source) error { return current.addRule(selection, c) })
}

// forget stops watching a source, and erases its secrets. The migration stays in the status for as long as it has adopted segments.
func (s *Service) forget(ctx context.Context, id string) error {
	stored, err := s.chooseSource(ctx, id)
	if err != nil {
		return err
	}
	copies, err := s.Catalog.MigratedTopics(ctx, stored.ID)
	if err != nil {
		return err
	}
	adoptedBytes, err := s.History.AdoptedBytes(ctx)
	if err != nil {
		return err
	}

	var following []string
	for _, m := range copies {
		if m.Following {
			following = append(following, m.Name)
		}
	}
	if len(following) > 0 {
		return refusef("these topics have not been cut over: %s; run `yarder migrate finish` or `abort` first", listSome(following, ", "))
	}

	if slices.ContainsFunc(copies, func(m *catalog.MigratedTopic) bool { return adoptedBytes[m.Number] > 0 }) {
		err = s.alterSettings(ctx, stored.ID, func(current *settings, stored *catalog.Source) error {
			*current = settings{Version: settingsVersion, Store: current.Store}
			stored.Secrets = nil
			return nil
		})
	} else {
		err = s.Catalog.DeleteSource(ctx, stored.ID)
	}
	if err != nil {
		return err
	}
	s.Log.Info("stopped watching a source, and erased its secrets", "source", stored.ID)
	return s.refresh(ctx)
}

// chooseSource returns the source with an id, or the only one if id is empty.
func (s *Service) chooseSource(ctx context.Context, id string) (catalog.Source, error) {
	sources, err := s.Catalog.Sources(ctx)
	if err != nil {
		return catalog.Source{}, err
	}
	var ids []string
	for _, stored := range sources {
		if stored.ID == id || (id == "" && len(sources) == 1) {
			return stored, nil
		}
		ids = append(ids, stored.ID)
	}
	if len(ids) == 0 {
		return catalog.Source{}, refusef("there is no migration")
	}
	return catalog.Source{}, refusef("name one of these sources with --source-id: %s", listSome(ids, ", "))
}
