package gcs

import (
	"context"
	"fmt"
	"time"

	"github.com/yarder-project/yarder/internal/storage/store"
)

// Rules implements store.RuleLister. Google's colder classes can all be read at once, so no rule archives.
func (b *Bucket) Rules(ctx context.Context) (rules []store.Rule, err error) {
	bucket, err := b.buckets.Get(b.name).Context(ctx).Do()
	if err != nil || bucket.Lifecycle == nil {
		return nil, noBucket(classify(err, "storage.buckets.get"))
	}
	for i, r := range bucket.Lifecycle.Rule {
		c := r.Condition
		// A deleted object has no newer version, so a rule that asks for some never applies to it.
		if r.Action == nil || r.Action.Type != "Delete" || c == nil || c.NumNewerVersions > 0 {
			continue
		}
		needsCustomTime := c.DaysSinceCustomTime > 0 || c.CustomTimeBefore != ""
		rule := store.Rule{Name: fmt.Sprint("number ", i+1), Action: store.Expire, Tagged: needsCustomTime}
		if c.Age != nil {
			rule.Days = *c.Age
		}
		if c.IsLive != nil && !*c.IsLive || c.DaysSinceNoncurrentTime > 0 {
			rule.Action = store.ExpireVersions
			rule.Days = max(rule.Days, c.DaysSinceNoncurrentTime)
			rule.Tagged = rule.Tagged || len(c.MatchesSuffix) > 0 // then it frees only some objects
		}
		if len(c.MatchesPrefix) == 0 {
			rules = append(rules, rule)
		}
		for _, prefix := range c.MatchesPrefix {
			rule.Prefix = prefix
			rules = append(rules, rule)
		}
	}
	return rules, nil
}

// Versioning implements store.VersioningReporter.
func (b *Bucket) Versioning(ctx context.Context, _ string) (bool, error) {
	bucket, err := b.buckets.Get(b.name).Context(ctx).Do()
	if err != nil {
		return false, noBucket(classify(err, "storage.buckets.get"))
	}
	return bucket.Versioning != nil && bucket.Versioning.Enabled, nil
}

// SoftDelete implements store.SoftDeleteReporter.
func (b *Bucket) SoftDelete(ctx context.Context, _ string) (time.Duration, error) {
	bucket, err := b.buckets.Get(b.name).Context(ctx).Do()
	if err != nil || bucket.SoftDeletePolicy == nil {
		return 0, noBucket(classify(err, "storage.buckets.get"))
	}
	return time.Duration(bucket.SoftDeletePolicy.RetentionDurationSeconds) * time.Second, nil
}
