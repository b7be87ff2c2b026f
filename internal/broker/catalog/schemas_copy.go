package catalog

import (
	"context"
	"encoding/json"
	"math/rand/v2"
)

// A CopiedSubject is what a subject had in another registry when it was last copied. With it, a change that
// has been made there can be told from one that has been made here.
type CopiedSubject struct {
	// IDs has the id of each version that has been copied.
	IDs map[int]int
	// Config is as in SubjectSettings.
	Config string
	// CompleteID is set only for GlobalSubject. Every schema up to that id has been copied.
	CompleteID int
}

// CopiedSubjects returns what has been copied from a registry, by subject. GlobalSubject has that registry's own configuration.
func (c *Catalog) CopiedSubjects(ctx context.Context, registry string) (subjects map[string]CopiedSubject, err error) {
	type row struct {
		CopiedSubject
		name, versions string
	}
	var rows []row
	err = c.read(ctx, func(t *tx) error {
		fields := func(r *row) []any { return []any{&r.name, &r.versions, &r.Config, &r.CompleteID} }
		rows = queryAll(t, fields, "SELECT subject, versions, config, complete_id FROM copied_subjects WHERE registry = ?", []byte(registry))
		return nil
	})
	if err != nil {
		return nil, err
	}

	subjects = map[string]CopiedSubject{}
	for _, r := range rows {
		if err := json.Unmarshal([]byte(r.versions), &r.IDs); err != nil {
			return nil, err
		}
		subjects[r.name] = r.CopiedSubject
	}
	return subjects, nil
}

// SaveCopiedSubject replaces the record of what has been copied of a subject.
func (c *Catalog) SaveCopiedSubject(ctx context.Context, registry, name string, subject CopiedSubject) error {
	versions, _ := json.Marshal(subject.IDs) // Numbers always encode.
	return c.writeForOffsets(ctx, func(t *tx) error {
		row := []any{[]byte(registry), []byte(name), versions, []byte(subject.Config), int64(subject.CompleteID)}
		t.insert("copied_subjects", len(row), row, onConflictUpdate("registry, subject", "versions", "config", "complete_id"))
		return nil
	})
}

const (
	// reservedSchemaIDs is how many ids above another registry's highest are always left to it.
	reservedSchemaIDs = 1 << 20
	// reservingStep is the least by which the counter then moves ahead, so that it seldom has to.
	reservingStep = 1 << 24
)

// ReserveSchemaIDs keeps new ids far above those of another registry, whose highest is given, since that goes on giving out ids.
func (c *Catalog) ReserveSchemaIDs(ctx context.Context, highest int) error {
	if highest > maxFollowedID {
		return nil
	}
	least := highest + reservedSchemaIDs
	var counter int
	err := c.read(ctx, func(t *tx) error {
		counter = t.queryNumber("SELECT value FROM counters WHERE name = 'schema'")
		return nil
	})
	if err != nil || counter >= least {
		return err
	}

	// The other registry may be a Yarder whose counter has been moved like this. A fixed step would land on its next id.
	next := highest + reservingStep + rand.IntN(reservingStep)
	return c.writeForOffsets(ctx, func(t *tx) error {
		t.exec("UPDATE counters SET value = ? WHERE name = 'schema' AND value < ?", int64(next), int64(least))
		return nil
	})
}
