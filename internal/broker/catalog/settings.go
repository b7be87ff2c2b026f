package catalog

import (
	"context"

	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// A SettingsKind is a kind of thing, other than a topic, that has settings.
type SettingsKind string

// The kinds.
const (
	// TopicDefaults has one entity, whose name is empty. Its settings have the names of topics' settings.
	TopicDefaults SettingsKind = "defaults"
	// GroupSettings has an entity for each group's id. The group need not exist.
	GroupSettings SettingsKind = "group"
	// Quotas has the entities that package quota names.
	Quotas SettingsKind = "quota"
)

// Settings has values by kind, entity and name.
type Settings map[SettingsKind]map[string]map[string]string

// Settings returns every setting.
func (c *Catalog) Settings(ctx context.Context) (all Settings, err error) {
	err = c.read(ctx, func(t *tx) error {
		all = Settings{}
		var kind SettingsKind
		var entity, name, value string
		t.scanLater("SELECT kind, entity, name, value FROM settings", nil, []any{(*string)(&kind), &entity, &name, &value}, func() {
			if all[kind] == nil {
				all[kind] = map[string]map[string]string{}
			}
			if all[kind][entity] == nil {
				all[kind][entity] = map[string]string{}
			}
			all[kind][entity][name] = value
		})
		return nil
	})
	return all, err
}

func (t *tx) loadSettings(kind SettingsKind, entity string) map[string]string {
	settings := map[string]string{}
	var name, value string
	const query = "SELECT name, value FROM settings WHERE kind = ? AND entity = ?"
	t.scanEach(query, []any{string(kind), []byte(entity)}, []any{&name, &value}, func() { settings[name] = value })
	return settings
}

// AlterSettings lets change edit one entity's settings. change may be called more than once.
func (c *Catalog) AlterSettings(ctx context.Context, kind SettingsKind, entity string, change func(map[string]string) error) error {
	return c.write(ctx, func(t *tx) error {
		// This takes the lock that keeps two changes apart.
		t.markSettingsChanged()
		settings := t.loadSettings(kind, entity)
		if err := change(settings); err != nil {
			return err
		}

		const columns = 4
		var rows []any
		for name, value := range settings {
			rows = append(rows, string(kind), []byte(entity), name, value)
		}
		t.exec("DELETE FROM settings WHERE kind = ? AND entity = ?", string(kind), []byte(entity))
		t.insert("settings", columns, rows, "")
		return t.checkAccessRows("settings")
	})
}

// loadEffectiveTopics is loadTopics for the janitor. Each topic also has the defaults that administrators have set.
// They are read together, so that no broker's cache can make it delete by a retention that has been raised since.
func (t *tx) loadEffectiveTopics(clauses string, args ...any) []*topic.Topic {
	defaults := t.loadSettings(TopicDefaults, "")
	topics := t.loadTopics(clauses, args...)
	for _, each := range topics {
		each.Settings = each.Settings.Over(defaults)
	}
	return topics
}
