package catalog

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
)

// These bound the registry, which every snapshot of the catalog holds whole. Soft-deleted versions count.
const (
	maxSubjects           = 20_000
	maxVersionsPerSubject = 10_000
	maxSubjectVersions    = 100_000
	maxSchemaBytes        = 256 << 20
	maxSubjectConfigBytes = 16 << 20
)

// maxFollowedID is the highest imported id that the counter moves past. Otherwise one import could use up all 31 bits.
const maxFollowedID = 1 << 30

// A change of the registry that fails with one of these errors has had no effect.
var (
	// ErrSubjectChanged says that the subject, or a version that the schema refers to, is no longer as the caller saw it.
	ErrSubjectChanged = errors.New("the subject has changed meanwhile")
	ErrSchemaIDTaken  = errors.New("another schema has that id")
	ErrReferenced     = errors.New("another schema refers to it")
	ErrRegistryFull   = errors.New("the schema registry is full")
	ErrHasSubjects    = errors.New("there are subjects")
)

// changeSubject runs work under the registry's lock, if the subject is still as the caller saw it.
func (c *Catalog) changeSubject(ctx context.Context, seen Subject, work func(*tx) error) error {
	return c.writeForOffsets(ctx, func(t *tx) error {
		t.lockCounter("schema")
		now := t.loadSubject(seen.Name)
		if now.Own != seen.Own || now.Global != seen.Global || !slices.Equal(now.Versions, seen.Versions) {
			return ErrSubjectChanged
		}
		return work(t)
	})
}

// A NewVersion is a version to be added to a subject.
type NewVersion struct {
	Version int
	// Schema has an ID only if it is imported.
	Schema Schema
	// Referred are the versions that Schema refers to, as the caller saw them.
	Referred []SubjectVersion
	// Deleted is for the copy of a version that another registry has soft-deleted.
	Deleted bool
}

// AddVersion adds a version to a subject, and returns it. Unless it is imported, a schema that some subject has already keeps its id.
// A soft-deleted version of the same number is replaced, so the caller must make sure that this has the same schema.
func (c *Catalog) AddVersion(ctx context.Context, seen Subject, n NewVersion) (added SubjectVersion, err error) {
	err = c.changeSubject(ctx, seen, func(t *tx) error {
		for _, referred := range n.Referred {
			if now, found := t.findSubjectVersion(referred.Subject, referred.Version); !found || now != referred {
				return ErrSubjectChanged
			}
		}
		if err := t.checkRoomForVersion(seen); err != nil {
			return err
		}
		id, err := t.findOrAddSchema(n.Schema)
		if err != nil {
			return err
		}

		var deleted int64
		if n.Deleted {
			deleted = 1
		}
		row := []any{[]byte(seen.Name), int64(n.Version), int64(id), deleted, t.now}
		t.insert("subject_versions", len(row), row, onConflictUpdate("subject, version", "deleted"))

		// As in Confluent's registry, a schema that is registered again leaves no soft-deleted version behind, unless that is referred to.
		t.exec(`DELETE FROM subject_versions WHERE subject = ? AND schema_id = ? AND version < ? AND deleted = 1 AND NOT EXISTS
			(SELECT 1 FROM schema_references r WHERE r.subject = subject_versions.subject AND r.version = subject_versions.version)`,
			[]byte(seen.Name), int64(id), int64(n.Version))
		added, _ = t.findSubjectVersion(seen.Name, n.Version)
		return nil
	})
	return added, err
}

func (t *tx) findSubjectVersion(subject string, version int) (v SubjectVersion, found bool) {
	versions := t.querySubjectVersions("WHERE v.subject = ? AND v.version = ?", []byte(subject), int64(version))
	if len(versions) == 0 {
		return v, false
	}
	return versions[0], true
}

func registryFull(limit int, what string) error {
	return fmt.Errorf("%w: it takes at most %d %s; delete some with permanent=true", ErrRegistryFull, limit, what)
}

// queryNumber returns the result of a query that has one row and one column.
func (t *tx) queryNumber(query string) (n int) {
	t.scanRow(query, nil, &n)
	return n
}

func (t *tx) checkRoomForVersion(s Subject) error {
	switch {
	case len(s.Versions) >= maxVersionsPerSubject:
		return registryFull(maxVersionsPerSubject, "versions of one subject")
	case t.queryNumber("SELECT COUNT(*) FROM subject_versions") >= maxSubjectVersions:
		return registryFull(maxSubjectVersions, "versions")
	case len(s.Versions) == 0 && t.queryNumber("SELECT COUNT(DISTINCT subject) FROM subject_versions") >= maxSubjects:
		return registryFull(maxSubjects, "subjects")
	default:
		return nil
	}
}

func (t *tx) findOrAddSchema(s Schema) (id int, err error) {
	if s.ID == 0 {
		if t.scanRow("SELECT id FROM schemas WHERE digest = ? ORDER BY id LIMIT 1", []any{[]byte(s.Digest)}, &id) {
			return id, nil
		}
		s.ID, err = t.newSchemaID()
		if err != nil {
			return 0, err
		}
		return s.ID, t.insertSchema(s)
	}

	var digest string
	if t.scanRow("SELECT digest FROM schemas WHERE id = ?", []any{int64(s.ID)}, &digest) {
		if digest != s.Digest {
			return 0, ErrSchemaIDTaken
		}
		return s.ID, nil
	}
	if s.ID <= maxFollowedID {
		t.exec("UPDATE counters SET value = ? WHERE name = 'schema' AND value < ?", int64(s.ID), int64(s.ID))
	}
	return s.ID, t.insertSchema(s)
}

// newSchemaID passes over the ids that have been imported ahead of the counter.
func (t *tx) newSchemaID() (int, error) {
	id := t.addToCounter("schema", 1)
	for t.exists("SELECT 1 FROM schemas WHERE id = ?", id) {
		id = t.addToCounter("schema", 1)
	}
	if id > math.MaxInt32 {
		return 0, fmt.Errorf("%w: every id that fits in 31 bits has been used", ErrRegistryFull)
	}
	return int(id), nil
}

func (t *tx) insertSchema(s Schema) error {
	references := encodeReferences(s.References)
	stored := t.queryNumber("SELECT COALESCE(SUM(length(refs) + length(metadata) + length(body)), 0) FROM schemas")
	if stored+len(references)+len(s.Metadata)+len(s.Text) > maxSchemaBytes {
		return registryFull(maxSchemaBytes, "bytes of schemas")
	}
	row := []any{int64(s.ID), []byte(s.Digest), string(s.Kind), references, []byte(s.Metadata), []byte(s.Text)}
	t.insert("schemas", len(row), row, "")

	var rows []any
	for _, r := range s.References {
		rows = append(rows, []byte(r.Subject), int64(r.Version), int64(s.ID))
	}
	t.insert("schema_references", 3, rows, onConflictDoNothing)
	return nil
}

// A VersionDeletion is of some versions of one subject.
type VersionDeletion struct {
	Versions []int
	// Permanent removes the versions, and the schemas that no other version has. Otherwise the versions are only marked.
	Permanent bool
	// Settings also removes the subject's mode and configuration.
	Settings bool
	// EvenIfReferenced soft-deletes versions that others refer to. Those can still be parsed.
	EvenIfReferenced bool
}

// DeleteVersions fails with ErrReferenced if that would leave a version that refers to one of those deleted.
// A soft-deleted version that does so stands in the way only of a permanent deletion.
func (c *Catalog) DeleteVersions(ctx context.Context, seen Subject, d VersionDeletion) error {
	name := []byte(seen.Name)
	var versions []int64
	for _, version := range d.Versions {
		versions = append(versions, int64(version))
	}

	return c.changeSubject(ctx, seen, func(t *tx) error {
		isChosen, chosen := inList(t, versions)
		if d.Permanent {
			ids := queryColumn[int64](t, "DELETE FROM subject_versions WHERE subject = ? AND version"+isChosen+" RETURNING schema_id", name, chosen)
			t.deleteUnusedSchemas(ids)
		} else {
			t.exec("UPDATE subject_versions SET deleted = 1 WHERE subject = ? AND version"+isChosen, name, chosen)
		}
		if d.Settings {
			t.exec("DELETE FROM subject_settings WHERE subject = ?", name)
		}

		if d.EvenIfReferenced && !d.Permanent {
			return nil
		}

		// This comes last, so that the versions that go together may refer to each other.
		selectReferred := `SELECT r.version FROM schema_references r JOIN subject_versions v ON v.schema_id = r.schema_id
			WHERE r.subject = ? AND r.version` + isChosen
		if !d.Permanent {
			selectReferred += " AND v.deleted = 0"
		}
		var referred int
		if t.scanRow(selectReferred+" LIMIT 1", []any{name, chosen}, &referred) {
			return fmt.Errorf("version %d: %w", referred, ErrReferenced)
		}
		return nil
	})
}

func (t *tx) deleteUnusedSchemas(ids []int64) {
	isListed, list := inList(t, ids)
	t.exec("DELETE FROM schemas WHERE id"+isListed+" AND NOT EXISTS (SELECT 1 FROM subject_versions WHERE schema_id = schemas.id)", list)
	t.exec("DELETE FROM schema_references WHERE schema_id"+isListed+" AND NOT EXISTS (SELECT 1 FROM schemas WHERE id = schema_id)", list)
}

// SetSubjectSettings replaces a subject's own settings, or the registry's.
// With onlyIfEmpty it fails with ErrHasSubjects if they apply to a version that has not been deleted.
func (c *Catalog) SetSubjectSettings(ctx context.Context, seen Subject, settings SubjectSettings, onlyIfEmpty bool) error {
	return c.changeSubject(ctx, seen, func(t *tx) error {
		if onlyIfEmpty && t.hasLiveVersions(seen) {
			return ErrHasSubjects
		}
		t.exec("DELETE FROM subject_settings WHERE subject = ?", []byte(seen.Name))
		if settings == (SubjectSettings{}) {
			return nil
		}

		var rows, size int
		t.scanRow("SELECT COUNT(*), COALESCE(SUM(length(config)), 0) FROM subject_settings WHERE length(subject) > 0", nil, &rows, &size)
		// The registry's own settings can always be changed.
		if seen.Name != GlobalSubject && (rows >= maxSubjects || size+len(settings.Config) > maxSubjectConfigBytes) {
			return fmt.Errorf("%w: it takes the settings of at most %d subjects, in %d bytes", ErrRegistryFull, maxSubjects, maxSubjectConfigBytes)
		}
		row := []any{[]byte(seen.Name), settings.Mode, []byte(settings.Config)}
		t.insert("subject_settings", len(row), row, "")
		return nil
	})
}

func (t *tx) hasLiveVersions(s Subject) bool {
	if s.Name == GlobalSubject {
		return t.exists("SELECT 1 FROM subject_versions WHERE deleted = 0 LIMIT 1")
	}
	return len(s.Live()) > 0
}
