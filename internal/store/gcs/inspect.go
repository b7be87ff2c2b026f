package gcs

import (
	"context"
	"fmt"

	"github.com/yarder-project/yarder/internal/store"
)

// Rules implements store.RuleLister. Google's colder classes can all be read at once, so no rule archives.
func (b *Bucket) Rules(ctx context.Context) (rules []store.Rule, err error) {
	bucket, err := b.buckets.Get(b.name).Context(ctx).Do()
	if err != nil || bucket.Lifecycle == nil {
		return nil, noBucket(classify(err, "storage.buckets.get"))
	}
	for i, r := range bucket.Lifecycle.Rule {
		c := r.Condition
		if r.Action == nil || r.Action.Type != "Delete" || c == nil || c.IsLive != nil && !*c.IsLive || c.NumNewerVersions > 0 || c.DaysSinceNoncurrentTime > 0 {
			continue
		}
		rule := store.Rule{Name: fmt.Sprint("number ", i+1), Action: store.Expire, Tagged: c.DaysSinceCustomTime > 0 || c.CustomTimeBefore != ""}
		if c.Age != nil {
			rule.Days = *c.Age
		}
		if len(c.MatchesPrefix) == 0 {
			rules = append(rules, rule)
		}
		for _, rule.Prefix = range c.MatchesPrefix {
			rules = append(rules, rule)
		}
	}
	return rules, nil
}
