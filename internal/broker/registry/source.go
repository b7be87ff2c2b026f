package registry

import (
	"context"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/schema"
)

// Catalog is what the registry needs of a catalog.Catalog, which documents the methods.
type Catalog interface {
	Schema(ctx context.Context, id int) (catalog.Schema, error)
	SchemaOfVersion(ctx context.Context, subject string, version int) (catalog.Schema, error)
	LastSchemaID(ctx context.Context) (int, error)
	Subject(ctx context.Context, name string) (catalog.Subject, error)
	SubjectVersions(ctx context.Context) ([]catalog.SubjectVersion, error)
	VersionsOfSchema(ctx context.Context, id int) ([]catalog.SubjectVersion, error)
	VersionsOfDigest(ctx context.Context, digest string) ([]catalog.SubjectVersion, error)
	Referrers(ctx context.Context, subject string, version int) ([]catalog.SubjectVersion, error)

	AddVersion(ctx context.Context, seen catalog.Subject, n catalog.NewVersion) (catalog.SubjectVersion, error)
	DeleteVersions(ctx context.Context, seen catalog.Subject, d catalog.VersionDeletion) error
	SetSubjectSettings(ctx context.Context, seen catalog.Subject, settings catalog.SubjectSettings, onlyIfEmpty bool) error
}

// NewSource returns the schemas in a catalog, with no regard to ACLs. It finds a soft-deleted version by its id or
// its number, since records and other schemas may still use it.
func NewSource(c Catalog) schema.Source { return source{catalog: c} }

type source struct{ catalog Catalog }

func (s source) ByID(ctx context.Context, id int) (schema.Definition, error) {
	found, err := s.catalog.Schema(ctx, id)
	return found.Definition, err
}

func (s source) BySubject(ctx context.Context, subject string, version int) (int, schema.Definition, error) {
	found, err := s.catalog.SchemaOfVersion(ctx, subject, version)
	return found.ID, found.Definition, err
}
