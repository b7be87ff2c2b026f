package audit

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/yarder-project/yarder/internal/storage/archive"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// A Collection is the result of Collect.
type Collection struct {
	DryRun  bool      `json:"dryRun"`
	Removed []Garbage `json:"removed"` // in a dry run, what would be
	Bytes   int64     `json:"bytes"`
	Kept    []Garbage `json:"kept"` // too young, or of unknown age
	Notes   []string  `json:"notes"`
}

type removal struct {
	Garbage
	done bool
}

// Collect removes the garbage of an audit that is known to be older than age. garbage.go says why that is safe.
// If a removal fails, it returns what it had removed beside the error.
func Collect(ctx context.Context, a *archive.Archive, report *Report, age time.Duration, dryRun bool) (*Collection, error) {
	if report.StoreError != "" {
		return nil, errors.New("nothing was removed, since the store failed: " + report.StoreError)
	}
	if report.Incomplete != "" {
		return nil, errors.New("nothing was removed, since Kafka's record is incomplete: " + report.Incomplete)
	}

	c := &Collection{DryRun: dryRun, Removed: []Garbage{}, Kept: []Garbage{}, Notes: report.Notes}
	var manifests, rest []*removal
	for _, g := range slices.Concat(report.Orphans, report.Uploads) {
		_, suffix, _ := a.ParseKey(g.Key)
		switch {
		case g.Since.IsZero(), time.Since(g.Since) < age:
			c.Kept = append(c.Kept, g)
		case suffix == archive.ManifestSuffix:
			manifests = append(manifests, &removal{Garbage: g})
		default:
			rest = append(rest, &removal{Garbage: g})
		}
	}

	remove := func(ctx context.Context, r *removal) error {
		if !dryRun {
			if err := removeGarbage(ctx, a, r.Garbage); err != nil {
				return err
			}
		}
		r.done = true
		return nil
	}
	// The manifests go first, so that no reader finds half a segment.
	err := archive.Each(ctx, a, "removing manifests", archive.RequestsAtOnce, manifests, remove)
	if err == nil {
		err = archive.Each(ctx, a, "removing the rest", archive.RequestsAtOnce, rest, remove)
	}

	for _, r := range slices.Concat(manifests, rest) {
		if r.done {
			c.Removed = append(c.Removed, r.Garbage)
			c.Bytes += r.Bytes
		}
	}
	return c, err
}

func removeGarbage(ctx context.Context, a *archive.Archive, g Garbage) error {
	if g.Upload == "" {
		return a.Delete(ctx, g.Key)
	}
	return a.Do(ctx, "abort an upload of "+g.Key, func(ctx context.Context) error {
		return a.Bucket.AbortUpload(ctx, store.Upload{Key: g.Key, ID: g.Upload})
	})
}
