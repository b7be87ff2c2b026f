package catalog

import (
	"context"

	"github.com/yarder-project/yarder/internal/kafka/schema"
)

// A SubjectSummary is what a list of subjects shows of one. It leaves out the versions that have been soft-deleted.
type SubjectSummary struct {
	Name     string
	Versions int
	// Latest is the newest version, and the other fields are that version's.
	Latest    int
	ID        int
	Kind      schema.Kind
	CreatedAt int64
}

// SubjectSummaries returns the subjects that have a version that is not deleted, in order. It reads no schema's text.
func (c *Catalog) SubjectSummaries(ctx context.Context) (summaries []SubjectSummary, err error) {
	const query = `SELECT live.subject, live.versions, live.latest, v.schema_id, s.kind, v.created_at
		FROM (SELECT subject, COUNT(*) AS versions, MAX(version) AS latest FROM subject_versions WHERE deleted = 0 GROUP BY subject) live
		JOIN subject_versions v ON v.subject = live.subject AND v.version = live.latest
		JOIN schemas s ON s.id = v.schema_id
		ORDER BY live.subject`
	err = c.read(ctx, func(t *tx) error {
		summaries = nil
		var s SubjectSummary
		dest := []any{&s.Name, &s.Versions, &s.Latest, &s.ID, (*string)(&s.Kind), &s.CreatedAt}
		t.scanEach(query, nil, dest, func() { summaries = append(summaries, s) })
		return nil
	})
	return summaries, err
}
