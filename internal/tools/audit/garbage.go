package audit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/yarder-project/yarder/internal/storage/archive"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// ours reports whether a key is one that this cluster's plugin could have written.
func (u *auditor) ours(p archive.Place) bool {
	return p.Prefix == u.Prefix && p.Topic == cmp.Or(u.view.topics[p.TopicID], u.ledger.topics[p.TopicID])
}

// condemn returns why Kafka will never read a segment, or "". A copy that has not finished still may.
func (u *auditor) condemn(p archive.Place) string {
	e, partition := u.ledger.entries[segmentKey{p.TopicID, p.ID}], u.view.partitions[partitionKey{p.TopicID, p.Partition}]
	switch {
	case u.Incomplete != "", !u.ours(p), partition != nil && partition.unknown != nil:
		return ""
	case e == nil:
		return "Kafka has no record of it"
	case e.state == deleteFinished:
		return "Kafka has deleted its segment"
	case e.changed >= u.cutoff:
		return ""
	case e.state == deleteStarted:
		return "Kafka began to delete its segment"
	case u.deleted[p.TopicID]:
		return "its topic has been deleted"
	}
	return ""
}

func (u *auditor) findOrphans(ctx context.Context) error {
	type suspect struct {
		*archive.Segment
		reason string
		found  []Garbage
	}
	var suspects []*suspect
	var unrecorded []*archive.Segment
	for _, name := range slices.Sorted(maps.Keys(u.listed)) {
		s := u.listed[name]
		recorded := u.ledger.entries[segmentKey{s.TopicID, s.ID}] != nil
		if reason := u.condemn(s.Place); reason != "" {
			if suspects = append(suspects, &suspect{Segment: s, reason: reason}); !recorded {
				unrecorded = append(unrecorded, s)
			}
		} else if !u.ours(s.Place) && !recorded {
			u.Foreign++
		}
	}
	if err := u.Describe(ctx, unrecorded); err != nil {
		return err
	}
	if u.findLaterHistory(unrecorded) {
		return nil
	}
	before := len(suspects)
	if suspects = slices.DeleteFunc(suspects, func(s *suspect) bool { return u.predatesLedger(s.Segment) }); len(suspects) < before {
		u.note("%d segments are older than all of %s, which may have been made anew; they are not counted as garbage", before-len(suspects), metadataTopic)
	}
	// Kafka may have been deleting them as they were listed.
	err := archive.Each(ctx, u.Archive, "looking at orphans", archive.RequestsAtOnce, suspects, func(ctx context.Context, s *suspect) error {
		since := newest(s.Segment)
		for key, object := range s.Objects {
			if there, err := u.Exists(ctx, key); err != nil {
				return err
			} else if there {
				s.found = append(s.found, Garbage{Key: key, Bytes: object.Size, Since: since, Reason: s.reason})
			}
		}
		return nil
	})
	for _, s := range suspects {
		u.Orphans = append(u.Orphans, s.found...)
	}
	return err
}

// findLaterHistory marks the record as incomplete if a segment that it lacks holds offsets that its partition has not reached.
// A cluster that was restored from disk images has the original's topic ids, and would condemn all that the original has tiered since.
func (u *auditor) findLaterHistory(unrecorded []*archive.Segment) bool {
	for _, s := range unrecorded {
		p := u.view.partitions[partitionKey{s.TopicID, s.Partition}]
		if s.About == nil || p == nil || s.About.End <= p.end {
			continue
		}
		u.Incomplete = fmt.Sprintf("%s holds offsets up to %d, and %s ends at %d with no record of it; "+
			"this may be a copy of the cluster that wrote it", s.Log(), s.About.End-1, s.PartitionName(), p.end)
		return true
	}
	return false
}

// predatesLedger spots a segment that the cluster has lost its record of, and so may be the only copy of something.
func (u *auditor) predatesLedger(s *archive.Segment) bool {
	p := u.view.partitions[partitionKey{s.TopicID, s.Partition}]
	return s.About != nil && s.About.Copied < u.ledger.oldest && (p == nil || s.About.End <= p.start)
}

// newest returns when a segment was last written to, or zero if that is not known.
func newest(s *archive.Segment) (at time.Time) {
	for _, object := range s.Objects {
		if object.Modified.IsZero() {
			return time.Time{}
		} else if object.Modified.After(at) {
			at = object.Modified.UTC()
		}
	}
	return at
}

func (u *auditor) listUploads(ctx context.Context) (uploads []store.Upload, err error) {
	if lister, ok := u.Bucket.(store.UploadLister); ok {
		err = u.Do(ctx, "list multipart uploads", func(ctx context.Context) (err error) {
			uploads, err = lister.UploadsUnder(ctx, u.Prefix)
			return err
		})
	}
	return uploads, err
}

func (u *auditor) findUploads(ctx context.Context) error {
	if len(u.uploads) == 0 || u.Incomplete != "" {
		return nil
	}
	again, err := u.listUploads(ctx) // most were simply under way
	if err != nil {
		return err
	}
	still := map[[2]string]bool{}
	for _, upload := range again {
		still[[2]string{upload.Key, upload.ID}] = true
	}
	var abandoned []*Garbage
	for _, upload := range u.uploads {
		place, _, ok := u.Locate(upload.Key)
		reason := u.condemn(place)
		if e := u.ledger.entries[segmentKey{place.TopicID, place.ID}]; e != nil && u.ours(place) && e.state <= copyFinished && e.changed < u.cutoff {
			reason = map[state]string{copyStarted: "its copy was never finished", copyFinished: "its copy finished without it"}[e.state]
		}
		if ok && reason != "" && still[[2]string{upload.Key, upload.ID}] {
			abandoned = append(abandoned, &Garbage{Key: upload.Key, Upload: upload.ID, Since: upload.Started.UTC(), Reason: reason})
		}
	}
	err = archive.Each(ctx, u.Archive, "measuring uploads", archive.RequestsAtOnce, abandoned, func(ctx context.Context, g *Garbage) error {
		_ = u.Do(ctx, "list the parts of "+g.Key, func(ctx context.Context) (err error) { // it is garbage whatever its size
			g.Bytes, err = u.Bucket.(store.UploadLister).UploadSize(ctx, store.Upload{Key: g.Key, ID: g.Upload})
			return err
		})
		return nil
	})
	for _, g := range abandoned {
		u.Uploads = append(u.Uploads, *g)
	}
	return err
}

// A Collection is the result of Collect.
type Collection struct {
	DryRun  bool      `json:"dryRun"`
	Removed []Garbage `json:"removed"` // in a dry run, what would be
	Bytes   int64     `json:"bytes"`
	Kept    []Garbage `json:"kept"` // too young, or of unknown age
	Notes   []string  `json:"notes"`
}

// Collect removes the garbage of an audit that is known to be older than age. Beside an error it returns what it had removed.
func Collect(ctx context.Context, a *archive.Archive, r *Report, age time.Duration, dryRun bool) (*Collection, error) {
	if r.StoreError != "" {
		return nil, errors.New("nothing was removed, since the store failed: " + r.StoreError)
	}
	if r.Incomplete != "" {
		return nil, errors.New("nothing was removed, since Kafka's record is incomplete: " + r.Incomplete)
	}
	type item struct {
		Garbage
		removed bool
	}
	c := &Collection{DryRun: dryRun, Removed: []Garbage{}, Kept: []Garbage{}, Notes: r.Notes}
	var manifests, rest []*item // no reader is to find half a segment
	for _, g := range slices.Concat(r.Orphans, r.Uploads) {
		switch _, suffix, _ := a.Locate(g.Key); {
		case g.Since.IsZero() || time.Since(g.Since) < age:
			c.Kept = append(c.Kept, g)
		case suffix == "rsm-manifest":
			manifests = append(manifests, &item{Garbage: g})
		default:
			rest = append(rest, &item{Garbage: g})
		}
	}
	remove := func(ctx context.Context, i *item) (err error) {
		if !dryRun && i.Upload == "" {
			err = a.Delete(ctx, i.Key)
		} else if !dryRun {
			err = a.Do(ctx, "abort an upload of "+i.Key, func(ctx context.Context) error {
				return a.Bucket.AbortUpload(ctx, store.Upload{Key: i.Key, ID: i.Upload})
			})
		}
		i.removed = err == nil
		return err
	}
	err := archive.Each(ctx, a, "removing manifests", archive.RequestsAtOnce, manifests, remove)
	if err == nil {
		err = archive.Each(ctx, a, "removing the rest", archive.RequestsAtOnce, rest, remove)
	}
	for _, i := range slices.Concat(manifests, rest) {
		if i.removed {
			c.Removed, c.Bytes = append(c.Removed, i.Garbage), c.Bytes+i.Bytes
		}
	}
	return c, err
}
