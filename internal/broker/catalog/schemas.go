package catalog

// The schema registry
//
// Whether a subject may take a new version depends on its other versions and on its settings, and finding out means
// parsing and comparing schemas, which may take long. So that is done with no lock and no connection held:
//
//  1. The caller reads a Subject, which is everything that such a decision rests on.
//  2. It decides, in its own time.
//  3. It asks for the change, and hands back the Subject. The transaction locks the counter 'schema', as every change of
//     the registry does, and reads the subject again. If that differs, it fails with ErrSubjectChanged, and the caller starts over.
//
// So no version escapes its check, on any number of brokers, and changes of different subjects never make each other
// start over. What reaches beyond one subject is settled under the lock: a schema's id, references, and the limits.
// This file has the reads, and schemas_change.go the changes.

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/yarder-project/yarder/internal/kafka/schema"
)

// GlobalSubject is the name under which the settings of the whole registry are kept.
const GlobalSubject = ""

// A Schema is a schema as the registry stores it. It never changes.
type Schema struct {
	ID int
	// Digest is the same for schemas that are the same in all but their ids.
	Digest string
	schema.Definition
	// Metadata is a JSON object, or empty.
	Metadata string
}

// A SubjectVersion is one version of a subject.
type SubjectVersion struct {
	Subject string
	Version int
	// ID, Digest and HasReferences are its schema's.
	ID            int
	Digest        string
	HasReferences bool
	// Deleted says that it has been soft-deleted.
	Deleted   bool
	CreatedAt int64
}

// SubjectSettings are what has been set for a subject, or for the whole registry. What has not been set is empty.
type SubjectSettings struct {
	Mode string
	// Config is a JSON object.
	Config string
}

// A Subject is the state of a subject at one moment. One that does not exist has no versions.
type Subject struct {
	Name string
	// Versions are in ascending order, and include those that have been soft-deleted.
	Versions    []SubjectVersion
	Own, Global SubjectSettings
}

// Live returns the versions that have not been deleted.
func (s Subject) Live() []SubjectVersion {
	return slices.DeleteFunc(slices.Clone(s.Versions), func(v SubjectVersion) bool { return v.Deleted })
}

const selectSubjectVersions = `SELECT v.subject, v.version, v.schema_id, s.digest, length(s.refs), v.deleted, v.created_at
	FROM subject_versions v JOIN schemas s ON s.id = v.schema_id `

// querySubjectVersions returns the versions that the end of a query chooses.
func (t *tx) querySubjectVersions(condition string, args ...any) (versions []SubjectVersion) {
	var v SubjectVersion
	var deleted, referenceBytes int
	dest := []any{&v.Subject, &v.Version, &v.ID, &v.Digest, &referenceBytes, &deleted, &v.CreatedAt}
	t.scanEach(selectSubjectVersions+condition, args, dest, func() {
		v.Deleted = deleted != 0
		v.HasReferences = referenceBytes > len("[]")
		if last := len(versions) - 1; last >= 0 && versions[last].Subject == v.Subject {
			// A subject's versions share one copy of its name.
			v.Subject = versions[last].Subject
		}
		versions = append(versions, v)
	})
	return versions
}

func (c *Catalog) readSubjectVersions(ctx context.Context, condition string, args ...any) (versions []SubjectVersion, err error) {
	err = c.read(ctx, func(t *tx) error {
		versions = t.querySubjectVersions(condition, args...)
		return nil
	})
	return versions, err
}

func (t *tx) loadSubject(name string) Subject {
	s := Subject{Name: name}
	const selectSettings = "SELECT mode, config FROM subject_settings WHERE subject = ?"
	t.scanLater(selectSettings, []any{[]byte(name)}, []any{&s.Own.Mode, &s.Own.Config}, func() {})
	t.scanLater(selectSettings, []any{[]byte(GlobalSubject)}, []any{&s.Global.Mode, &s.Global.Config}, func() {})
	s.Versions = t.querySubjectVersions("WHERE v.subject = ? ORDER BY v.version", []byte(name))
	return s
}

// Subject returns a subject's versions and settings.
func (c *Catalog) Subject(ctx context.Context, name string) (s Subject, err error) {
	err = c.read(ctx, func(t *tx) error {
		s = t.loadSubject(name)
		return nil
	})
	return s, err
}

// SubjectVersions returns every version of every subject, in order. Like the next two methods, it includes the soft-deleted.
func (c *Catalog) SubjectVersions(ctx context.Context) ([]SubjectVersion, error) {
	return c.readSubjectVersions(ctx, "ORDER BY v.subject, v.version")
}

// VersionsOfSchema returns the versions that have the schema with an id.
func (c *Catalog) VersionsOfSchema(ctx context.Context, id int) ([]SubjectVersion, error) {
	return c.readSubjectVersions(ctx, "WHERE v.schema_id = ? ORDER BY v.subject, v.version", int64(id))
}

// VersionsOfDigest returns the versions whose schemas have a digest. They have one id, unless an import gave them several.
func (c *Catalog) VersionsOfDigest(ctx context.Context, digest string) ([]SubjectVersion, error) {
	return c.readSubjectVersions(ctx, "WHERE s.digest = ? ORDER BY v.schema_id, v.subject, v.version", []byte(digest))
}

const whereReferring = `WHERE v.schema_id IN (SELECT schema_id FROM schema_references WHERE subject = ? AND version = ?)
	ORDER BY v.schema_id, v.subject, v.version`

// Referrers returns the versions whose schemas refer to a version, in the order of their ids.
func (c *Catalog) Referrers(ctx context.Context, subject string, version int) ([]SubjectVersion, error) {
	return c.readSubjectVersions(ctx, whereReferring, []byte(subject), int64(version))
}

// Schema returns the schema with an id, or schema.ErrNotFound.
func (c *Catalog) Schema(ctx context.Context, id int) (Schema, error) {
	return c.readSchema(ctx, "?", int64(id))
}

// SchemaOfVersion returns the schema of a version, even of one that has been soft-deleted, or schema.ErrNotFound.
// For schema.Latest it is that of the newest version that has not been deleted.
func (c *Catalog) SchemaOfVersion(ctx context.Context, subject string, version int) (Schema, error) {
	const selectID = "(SELECT schema_id FROM subject_versions WHERE subject = ? AND "
	if version == schema.Latest {
		return c.readSchema(ctx, selectID+"deleted = 0 ORDER BY version DESC LIMIT 1)", []byte(subject))
	}
	return c.readSchema(ctx, selectID+"version = ?)", []byte(subject), int64(version))
}

// readSchema returns the schema whose id an SQL expression gives.
func (c *Catalog) readSchema(ctx context.Context, id string, args ...any) (s Schema, err error) {
	var found bool
	var references []byte
	err = c.read(ctx, func(t *tx) error {
		found = false
		dest := []any{&s.ID, &s.Digest, (*string)(&s.Kind), &references, &s.Metadata, &s.Text}
		t.scanLater("SELECT id, digest, kind, refs, metadata, body FROM schemas WHERE id = "+id, args, dest, func() { found = true })
		return nil
	})
	if err != nil {
		return Schema{}, err
	}
	if !found {
		return Schema{}, schema.ErrNotFound
	}
	s.References, err = decodeReferences(references)
	return s, err
}

// LastSchemaID returns the highest id that a schema has, or 0.
func (c *Catalog) LastSchemaID(ctx context.Context) (id int, err error) {
	err = c.read(ctx, func(t *tx) error {
		t.scanRow("SELECT COALESCE(MAX(id), 0) FROM schemas", nil, &id)
		return nil
	})
	return id, err
}

// A storedReference is an element of the column refs.
type storedReference struct {
	Name    string `json:"name"`
	Subject string `json:"subject"`
	Version int    `json:"version"`
}

func encodeReferences(references []schema.Reference) []byte {
	stored := make([]storedReference, len(references))
	for i, r := range references {
		stored[i] = storedReference(r)
	}
	data, _ := json.Marshal(stored) // Numbers and strings always encode.
	return data
}

func decodeReferences(data []byte) (references []schema.Reference, err error) {
	var stored []storedReference
	err = json.Unmarshal(data, &stored)
	for _, r := range stored {
		references = append(references, schema.Reference(r))
	}
	return references, err
}
