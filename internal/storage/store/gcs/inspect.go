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
		return nil, asMissingBucket(classify(err, "storage.buckets.get"))
	}
	for i, lifecycleRule := range bucket.Lifecycle.Rule {
		action := lifecycleRule.Action
		condition := lifecycleRule.Condition
		if action == nil || action.Type != "Delete" || condition == nil {
			continue
		}
		// A deleted object has no newer version, so a rule that asks for some never applies to it.
		if condition.NumNewerVersions > 0 {
			continue
		}

		needsCustomTime := condition.DaysSinceCustomTime > 0 || condition.CustomTimeBefore != ""
		rule := store.Rule{Name: fmt.Sprint("number ", i+1), Action: store.Expire, Tagged: needsCustomTime}
		if condition.Age != nil {
			rule.Days = *condition.Age
		}
		onlyNoncurrent := condition.IsLive != nil && !*condition.IsLive
		if onlyNoncurrent || condition.DaysSinceNoncurrentTime > 0 {
			rule.Action = store.ExpireVersions
			rule.Days = max(rule.Days, condition.DaysSinceNoncurrentTime)
			// A rule with a suffix frees only some objects, as one with a tag does.
			rule.Tagged = rule.Tagged || len(condition.MatchesSuffix) > 0
		}
		if len(condition.MatchesPrefix) == 0 {
			rules = append(rules, rule)
		}
		for _, prefix := range condition.MatchesPrefix {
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
		return false, asMissingBucket(classify(err, "storage.buckets.get"))
	}
	return bucket.Versioning != nil && bucket.Versioning.Enabled, nil
}

// SoftDelete implements store.SoftDeleteReporter.
func (b *Bucket) SoftDelete(ctx context.Context, _ string) (time.Duration, error) {
	bucket, err := b.buckets.Get(b.name).Context(ctx).Do()
	if err != nil || bucket.SoftDeletePolicy == nil {
		return 0, asMissingBucket(classify(err, "storage.buckets.get"))
	}
	return time.Duration(bucket.SoftDeletePolicy.RetentionDurationSeconds) * time.Second, nil
}
