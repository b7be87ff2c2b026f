package protocol

import (
	"cmp"
	"context"
	"maps"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/group"
	"github.com/yarder-project/yarder/internal/broker/quota"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// A settingsCache is a copy of the catalog's settings. It is never changed; a reload replaces it.
type settingsCache struct {
	all catalog.Settings
	// alteredDefaults are the defaults of topics' settings that administrators have set.
	// defaults has those, and the flags' for the rest.
	alteredDefaults, defaults topic.Settings
	quotas                    quota.Rates
}

// reloadSettings follows every attempt to change them, even one that failed, since that may have been committed all the same.
func (s *Server) reloadSettings(ctx context.Context) error {
	s.settingsReloadMu.Lock()
	defer s.settingsReloadMu.Unlock()

	all, err := s.Catalog.Settings(ctx)
	if err != nil {
		return err
	}
	altered := topic.Settings(all[catalog.TopicDefaults][""])
	s.settings.Store(&settingsCache{
		all:             all,
		alteredDefaults: altered,
		defaults:        altered.Over(s.Defaults),
		quotas:          quota.ParseRates(all[catalog.Quotas]),
	})
	return nil
}

// defaults returns the values of the settings that a topic does not set itself.
func (s *Server) defaults() topic.Settings { return s.settings.Load().defaults }

// settingsOf returns a topic's settings with the defaults that administrators have set.
func (s *Server) settingsOf(t *topic.Topic) topic.Settings {
	return t.Settings.Over(s.settings.Load().alteredDefaults)
}

// alterSettings applies a change to an entity's settings. If the request only validates, it is tried on a copy instead.
func (c *call) alterSettings(kind catalog.SettingsKind, entity string, validateOnly bool, change func(map[string]string) error) error {
	if validateOnly {
		trial := map[string]string{}
		maps.Copy(trial, c.settings.Load().all[kind][entity])
		return change(trial)
	}

	// A broker of an earlier release would ignore them, and delete records by the retention of its flags.
	isUpgraded, err := c.Catalog.IsUpgraded(c.ctx)
	if err != nil {
		return err
	}
	if !isUpgraded {
		return kafkaerr.New(kerr.InvalidRequest, "this can be set once every broker has been upgraded")
	}
	err = c.Catalog.AlterSettings(c.ctx, kind, entity, change)
	if err == nil {
		c.Log.Info("altered settings", "kind", kind, "entity", truncate(entity, maxLoggedName), "client", c.clientID)
	}
	return cmp.Or(err, c.reloadSettings(c.ctx))
}

// groupsView implements group.Cluster with a Server's caches.
type groupsView struct{ *Server }

func (v groupsView) Version() int64 { return v.cacheChanges.Load() }

func (v groupsView) All() []*topic.Topic { return v.topics.all() }

func (v groupsView) Named(name string) *topic.Topic {
	t, _ := v.topics.byName(name) // The error only says that there is none.
	return t
}

func (v groupsView) WithID(id topic.ID) *topic.Topic {
	t, _ := v.topics.find("", id) // The error only says that there is none.
	return t
}

func (v groupsView) SettingsOf(id string) group.Settings {
	return v.settings.Load().all[catalog.GroupSettings][id]
}
