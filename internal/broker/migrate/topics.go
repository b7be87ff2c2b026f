package migrate

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/yarder-project/yarder/internal/broker/adopt"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/migrate/survey"
	"github.com/yarder-project/yarder/internal/kafka/migration"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// epochStep is how far a topic's own leader epochs begin above the source's, at least.
// Clients that come from the source ignore metadata with a lower epoch than the last that they saw there.
const epochStep = 1_000_000

// A view is the source's topics beside their copies.
type view struct {
	source sourceTopics
	copies []*catalog.MigratedTopic
}

// hasEnded reports whether the migration has topics, and follows none of them any more.
func (v view) hasEnded() bool { return len(v.copies) > 0 && !slices.ContainsFunc(v.copies, isFollowed) }

// look reads the catalog first, so that no copy is newer than what the source says.
func (r *runner) look(ctx context.Context) (v view, err error) {
	v.copies, err = r.Catalog.MigratedTopics(ctx, r.stored.ID)
	if err != nil || r.source == nil {
		return v, errors.Join(err, r.err)
	}
	v.source, _, err = r.source.topics(ctx, nil)
	return v, err
}

// uncopied returns the names of the source's topics that have no copy, and for which the last command was c.
func (r *runner) uncopied(v view, c command) (names []string) {
	isCopied := map[string]bool{}
	for _, m := range v.copies {
		isCopied[m.Name] = true
	}
	for _, name := range slices.Sorted(maps.Keys(v.source)) {
		if !isCopied[name] && r.settings.commandFor(name) == c {
			names = append(names, name)
		}
	}
	return names
}

// addTopics begins to follow the source's new topics. It reports whether there were any, and names each that it could not add.
func (r *runner) addTopics(ctx context.Context, v view) (found bool, err error) {
	names := r.uncopied(v, started)
	if len(names) == 0 {
		return false, nil
	}
	settings, settingsErr := survey.Settings(ctx, r.source.Client, names, r.Server.TopicDefaults())

	var wanted []*catalog.MigratedTopic
	for _, name := range names {
		if own, ok := settings[name]; ok {
			wanted = append(wanted, r.newCopy(v.source[name], own))
		}
	}
	return true, errors.Join(settingsErr, r.create(ctx, wanted))
}

func (r *runner) newCopy(t *sourceTopic, settings topic.Settings) *catalog.MigratedTopic {
	var epoch int32
	for _, p := range t.partitions {
		epoch = max(epoch, p.leaderEpoch)
	}
	m := &catalog.MigratedTopic{
		Topic:          topic.Topic{ID: t.id, Name: t.name, Partitions: int32(len(t.partitions)), Settings: settings},
		SourceID:       t.id,
		SourceSettings: settings,
		State:          migration.Following,
	}
	m.EpochBase = (epoch/epochStep + 2) * epochStep
	if m.ID == (topic.ID{}) {
		m.ID = topic.NewID()
	}
	if r.settings.Store != 0 {
		m.State = migration.Adopting
	}
	return m
}

func (r *runner) create(ctx context.Context, wanted []*catalog.MigratedTopic) error {
	if len(wanted) == 0 {
		return nil
	}
	refusals, err := r.Catalog.AddMigratedTopics(ctx, r.stored, wanted, r.MaxPartitions)
	if err != nil {
		return errors.Join(err, r.Server.Reload(ctx))
	}
	// Another broker may have added a topic at the same moment, which is no failure.
	copies, err := r.Catalog.MigratedTopics(ctx, r.stored.ID)
	errs := []error{err}
	for i, m := range wanted {
		switch {
		case refusals[i] == nil:
			r.log.Info("following a topic", "topic", m.Name, "partitions", m.Partitions, "settings", m.Settings)
		case !slices.ContainsFunc(copies, func(other *catalog.MigratedTopic) bool { return other.Name == m.Name }):
			errs = append(errs, fmt.Errorf("%s is not copied: %w", m.Name, refusals[i]))
		}
	}
	if slices.Contains(refusals, nil) {
		errs = append(errs, r.Server.Reload(ctx))
	}
	return errors.Join(errs...)
}

// isFollowed reports whether a topic is still being copied, or about to be.
func isFollowed(m *catalog.MigratedTopic) bool {
	return !m.Deleted && (m.State == migration.Adopting || m.State == migration.Following)
}

// updateTopics gives the copies the partitions that the source has added and, with withSettings, the settings that it has changed.
func (r *runner) updateTopics(ctx context.Context, v view, withSettings bool) error {
	var errs []error
	var followed []*catalog.MigratedTopic
	var names []string
	for _, m := range v.copies {
		switch in := v.source[m.Name]; {
		case in == nil || !isFollowed(m):
		case in.wasMadeAnew(m.SourceID):
			// The topic's own problem says so.
			_ = r.stopIfDiverged(ctx, m, errMadeAnew)
		default:
			followed = append(followed, m)
			names = append(names, m.Name)
		}
	}

	var settings map[string]topic.Settings
	if withSettings && len(names) > 0 {
		var err error
		settings, err = survey.Settings(ctx, r.source.Client, names, r.Server.TopicDefaults())
		errs = append(errs, err)
	}
	for _, m := range followed {
		partitions := int32(len(v.source[m.Name].partitions))
		now, isKnown := settings[m.Name]
		hasChanged := isKnown && !maps.Equal(now, m.SourceSettings)
		if partitions <= m.Partitions && !hasChanged {
			continue
		}
		errs = append(errs, r.alter(ctx, m, func(m *catalog.MigratedTopic) {
			m.Partitions = max(m.Partitions, partitions)
			if hasChanged {
				copyChangedSettings(m, now, r.settings.Store != 0)
			}
		}))
	}
	return errors.Join(errs...)
}

// copyChangedSettings applies what the source has changed since the last time. So a setting that was made here stays until then.
//
// An operator ends the source's retention to keep it from deleting segments that have been adopted. That is not meant for the copy.
func copyChangedSettings(m *catalog.MigratedTopic, now topic.Settings, adoptsSegments bool) {
	for name := range m.SourceSettings {
		if _, isSet := now[name]; !isSet {
			delete(m.Settings, name)
		}
	}
	for name, value := range now {
		endsRetention := (name == topic.RetentionMs || name == topic.RetentionBytes) && value == "-1"
		keepsSegments := endsRetention && adoptsSegments && now["remote.storage.enable"] == "true"
		if before, wasSet := m.SourceSettings[name]; (!wasSet || before != value) && !keepsSegments {
			m.Settings[name] = value
		}
	}
	m.SourceSettings = now
}

// alter changes a topic that still follows, in the catalog and then in this broker's caches.
func (r *runner) alter(ctx context.Context, m *catalog.MigratedTopic, change func(*catalog.MigratedTopic)) error {
	if err := r.Catalog.AlterMigratedTopic(ctx, m.Number, r.MaxPartitions, change); err != nil {
		return fmt.Errorf("change %s: %w", m.Name, err)
	}
	return r.Server.Reload(ctx)
}

// stopIfDiverged stops a topic for good if err is a divergence. It returns err, with any failure to do so.
func (r *runner) stopIfDiverged(ctx context.Context, m *catalog.MigratedTopic, err error) error {
	if _, hasDiverged := errors.AsType[divergence](err); !hasDiverged {
		return err
	}
	problem := err.Error() + "; run `yarder migrate abort` and `start` to copy it anew, or `finish --force` to keep what is here"
	wasStopped := false
	stopErr := r.alter(ctx, m, func(m *catalog.MigratedTopic) {
		wasStopped = m.State == migration.Stopped
		if !wasStopped {
			m.State = migration.Stopped
			m.Problem = problem
		}
	})
	if stopErr == nil && !wasStopped {
		r.log.Error("stopped following a topic", "topic", m.Name, "cause", problem)
	}
	return errors.Join(err, stopErr)
}

// warn logs something that has happened to a topic, and keeps the first such warning for its status.
func (r *runner) warn(ctx context.Context, m *catalog.MigratedTopic, warning string) {
	if _, isKnown := r.warned.LoadOrStore(m.Name+warning, true); isKnown {
		return
	}
	r.log.Warn("a migrated topic may differ from what its consumers expect", "topic", m.Name, "cause", warning)
	err := r.alter(ctx, m, func(m *catalog.MigratedTopic) {
		if m.Warning == "" {
			m.Warning = warning
		}
	})
	if err != nil {
		r.warned.Delete(m.Name + warning)
	}
}

// adoptHistories has the topics that wait for it take over their tiered segments, and then follow the source from there on.
func (r *runner) adoptHistories(ctx context.Context, v view) error {
	var waiting []*catalog.MigratedTopic
	var topics []adopt.Topic
	var errs []error
	for _, m := range v.copies {
		if m.Deleted || m.State != migration.Adopting {
			continue
		}
		wanted, err := r.toAdopt(ctx, m, v)
		if err != nil {
			errs = append(errs, err)
			continue
		}
		waiting = append(waiting, m)
		topics = append(topics, wanted)
	}
	if len(topics) == 0 {
		return errors.Join(errs...)
	}

	for i, err := range r.History.Adopt(ctx, r.settings.Store, topics) {
		if err != nil {
			errs = append(errs, fmt.Errorf("adopt the history of %s: %w", waiting[i].Name, err))
			continue
		}
		errs = append(errs, r.alter(ctx, waiting[i], func(m *catalog.MigratedTopic) {
			if m.State == migration.Adopting {
				m.State = migration.Following
			}
		}))
	}
	return errors.Join(errs...)
}

func (r *runner) toAdopt(ctx context.Context, m *catalog.MigratedTopic, v view) (adopt.Topic, error) {
	wanted := adopt.Topic{Topic: &m.Topic}
	if r.source == nil {
		return wanted, nil
	}
	in := v.source[m.Name]
	if in == nil || in.wasMadeAnew(m.SourceID) || len(in.partitions) < int(m.Partitions) {
		return wanted, errTopicGone(m.Name)
	}
	keys := in.keys()[:m.Partitions]
	starts, err := r.source.offsets(ctx, keys, logStartOffset)
	wanted.Source = r.source.Client
	for _, key := range keys {
		wanted.SourceStarts = append(wanted.SourceStarts, starts[key])
	}
	return wanted, err
}
