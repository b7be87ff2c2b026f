package audit

import (
	"context"
	"fmt"

	"github.com/yarder-project/yarder/internal/storage/archive"
)

// An unlistedCopy is a finished copy that the listing did not show in full.
type unlistedCopy struct {
	*segmentCopy
	lacks []string // the keys that a second look did not find either
}

// findMissing looks again at what the listing lacked, which may have been written
// since, and then asks Kafka again, which may have deleted it meanwhile.
func (a *auditor) findMissing(ctx context.Context) error {
	if a.StoreError != "" {
		return nil
	}
	unlisted, err := a.unlistedCopies()
	if err != nil {
		return err
	}
	err = archive.Each(ctx, a.Archive, "looking for segments", archive.RequestsAtOnce, unlisted, a.lookForObjects)
	if err != nil {
		return a.storeFailed(ctx, err)
	}
	if len(unlisted) == 0 {
		return nil
	}

	if err := a.metadata.catchUp(ctx, a.cluster, &a.Progress); err != nil {
		return err
	}
	for _, c := range unlisted {
		if c.state == copyFinished && len(c.lacks) > 0 {
			missing := a.describeCopy(c.segmentCopy)
			missing.Lacks = c.lacks
			a.Missing = append(a.Missing, missing)
		}
	}
	return nil
}

// unlistedCopies fails if the prefix is evidently too short: it holds no segment itself, and a folder below it holds this cluster's.
func (a *auditor) unlistedCopies() ([]*unlistedCopy, error) {
	nestedPrefixes := map[string]string{} // by the segment's key
	for _, s := range a.listed {
		if s.Prefix != a.Prefix {
			nestedPrefixes[s.Key] = s.Prefix
		}
	}
	allNested := len(a.listed) == len(nestedPrefixes)

	var unlisted []*unlistedCopy
	for _, c := range a.metadata.copies {
		if c.state != copyFinished || a.deletedTopics[c.key.topicID] {
			continue
		}
		if s, ok := a.listed[c.name.String()]; ok && s.Complete() {
			continue
		}
		if prefix, ok := nestedPrefixes[c.name.Key]; ok && allNested {
			return nil, fmt.Errorf("this cluster's segments are under %s in the bucket; name that as the store's prefix", prefix)
		}
		unlisted = append(unlisted, &unlistedCopy{segmentCopy: c})
	}
	return unlisted, nil
}

func (a *auditor) lookForObjects(ctx context.Context, c *unlistedCopy) error {
	for _, key := range []string{c.name.Log(), c.name.Indexes(), c.name.Manifest()} {
		exists, err := a.Exists(ctx, key)
		if err != nil {
			return err
		}
		if !exists {
			c.lacks = append(c.lacks, key)
		}
	}
	return nil
}
