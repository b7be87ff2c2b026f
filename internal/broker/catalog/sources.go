package catalog

import (
	"context"
	"errors"
)

// A Source is a cluster from which topics are migrated. Package migrate encodes its fields.
type Source struct {
	// ID is its cluster id.
	ID       string
	Settings []byte
	// Secrets is nil after a restore from the bucket, whose journal never has them.
	Secrets []byte
	// Report is what its coordinator last found, or nil.
	Report []byte
}

// ErrNoSource refuses work on a migration that does not exist.
var ErrNoSource = errors.New("there is no such migration")

func secretName(source string) []byte { return []byte("source/" + source) }

// Sources returns every source, in order of id.
func (c *Catalog) Sources(ctx context.Context) (sources []Source, err error) {
	err = c.read(ctx, func(t *tx) error {
		fields := func(s *Source) []any { return []any{&s.ID, &s.Settings, &s.Report} }
		sources = queryAll(t, fields, "SELECT id, settings, data FROM sources LEFT JOIN migration_reports ON source = id ORDER BY id")
		for i := range sources {
			t.scanRow("SELECT data FROM migration_secrets WHERE name = ?", []any{secretName(sources[i].ID)}, &sources[i].Secrets)
		}
		return nil
	})
	return sources, err
}

// AlterSource lets change set a source's Settings and Secrets. Settings is nil for a source that does not exist yet.
// change may be called more than once.
func (c *Catalog) AlterSource(ctx context.Context, id string, change func(*Source) error) error {
	return c.write(ctx, func(t *tx) error {
		// This takes the lock that keeps two changes apart, and has every broker look at the sources again.
		t.markSettingsChanged()
		source := Source{ID: id}
		t.scanRow("SELECT settings FROM sources WHERE id = ?", []any{[]byte(id)}, &source.Settings)
		t.scanRow("SELECT data FROM migration_secrets WHERE name = ?", []any{secretName(id)}, &source.Secrets)
		if err := change(&source); err != nil {
			return err
		}

		t.insert("sources", 2, []any{[]byte(id), source.Settings}, onConflictUpdate("id", "settings"))
		t.exec("DELETE FROM migration_secrets WHERE name = ?", secretName(id))
		if source.Secrets != nil {
			t.insert("migration_secrets", 2, []any{secretName(id), source.Secrets}, "")
		}
		return nil
	})
}

// SaveSourceReport replaces a source's Report.
func (c *Catalog) SaveSourceReport(ctx context.Context, id string, report []byte) error {
	return c.writeUncounted(ctx, func(t *tx) error {
		t.idempotent = true
		t.exec("INSERT INTO migration_reports SELECT id, ? FROM sources WHERE id = ?"+onConflictUpdate("source", "data"), report, []byte(id))
		return nil
	})
}

// DeleteSource removes a source with its secrets, unless a topic still follows it. Its topics stay, with their leader epochs.
func (c *Catalog) DeleteSource(ctx context.Context, id string) error {
	const ofItsTopics = " WHERE (partition_id >> 20) IN (SELECT topic FROM migrated_topics WHERE source = ?)"
	return c.write(ctx, func(t *tx) error {
		t.markSettingsChanged()
		if t.exists("SELECT 1 FROM migrated_topics JOIN topics ON number = topic WHERE source = ? AND following = 1", []byte(id)) {
			return errors.New("a topic still follows this source")
		}
		t.exec("DELETE FROM migrated_offsets"+ofItsTopics, []byte(id))
		t.exec("DELETE FROM migrated_partitions"+ofItsTopics, []byte(id))
		t.exec("DELETE FROM migrated_topics WHERE source = ?", []byte(id))
		t.exec("DELETE FROM migration_reports WHERE source = ?", []byte(id))
		t.exec("DELETE FROM migration_secrets WHERE name = ?", secretName(id))
		t.exec("DELETE FROM sources WHERE id = ?", []byte(id))
		return nil
	})
}
