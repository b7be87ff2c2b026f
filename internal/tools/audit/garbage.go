package audit

// What `yarder gc` may delete, and why that is safe.
//
// Kafka reads a segment only if its metadata topic says that the copy has finished and no delete has begun. It writes the
// start of a copy to that topic before it lets the plugin write a byte, and a segment's state never goes back. An audit
// lists the bucket first and reads the topic to its end afterwards. So if this cluster wrote an object that was listed,
// the audit has seen the start of its copy. This rests on the order of those steps, and on no clock.
//
// A segment's objects and multipart uploads are garbage if (see garbageReason):
//   - the metadata has no record of the segment;
//   - Kafka has finished deleting it; or
//   - Kafka began to delete it, or every broker denies knowing its topic, and its last event is older than the cutoff.
//     The cutoff only leaves Kafka time to delete it itself.
//
// The objects of a copy that was started and not finished are never garbage while its topic exists, since it may yet finish.
// Its multipart uploads are, after the cutoff: the upload engine begins an upload again if it vanishes.
//
// "No record" proves nothing if the record is not all there, or is another cluster's. So nothing is garbage:
//   - outside the prefix itself, or under a topic id and name that this cluster has never had (isOurs);
//   - in a partition whose offsets Kafka did not give;
//   - at all, if the metadata topic has lost or unreadable events (remoteMetadata.incomplete), or has no record of offsets
//     that a partition keeps only in the bucket (checkRemoteOffsetsRecorded), or the bucket is ahead of the cluster, which
//     may then be a copy of the one that wrote it (checkClusterIsNotBehind);
//   - if it is older than the whole metadata topic and below its partition's start (predatesMetadata).
//
// Collect then removes only what is older than the operator's safety age. It removes all manifests before any other object,
// so an interruption leaves no manifest without its log, and the next audit finds the rest.

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/yarder-project/yarder/internal/storage/archive"
)

// isOurs reports whether a key is one that this cluster's plugin could have written.
func (a *auditor) isOurs(id archive.Identity) bool {
	topicName := cmp.Or(a.state.topics[id.TopicID], a.metadata.topics[id.TopicID])
	return id.Prefix == a.Prefix && id.Topic == topicName
}

// recordOf returns nil if Kafka has no record of a segment.
func (a *auditor) recordOf(id archive.Identity) *segmentCopy {
	return a.metadata.copies[segmentKey{topicID: id.TopicID, id: id.ID}]
}

// partitionOf returns nil unless a segment's partition exists and tiers.
func (a *auditor) partitionOf(id archive.Identity) *tieredPartition {
	return a.state.partitions[partitionKey{topicID: id.TopicID, index: id.Partition}]
}

// garbageReason returns why Kafka will never read a segment, or "" if that is not proved.
func (a *auditor) garbageReason(id archive.Identity) string {
	if a.Incomplete != "" || !a.isOurs(id) {
		return ""
	}
	if p := a.partitionOf(id); p != nil && p.offsetsErr != nil {
		return ""
	}
	record := a.recordOf(id)
	switch {
	case record == nil:
		return "Kafka has no record of it"
	case record.state == deleteFinished:
		return "Kafka has deleted its segment"
	case record.changed >= a.cutoff:
		return ""
	case record.state == deleteStarted:
		return "Kafka began to delete its segment"
	case a.deletedTopics[id.TopicID]:
		return "its topic has been deleted"
	}
	return ""
}

// An orphan is a listed segment that Kafka will never read.
type orphan struct {
	*archive.Segment
	reason  string
	objects []Garbage // those that a second look still found
}

func (a *auditor) findOrphans(ctx context.Context) error {
	var orphans []*orphan
	var unrecorded []*archive.Segment
	for _, name := range slices.Sorted(maps.Keys(a.listed)) {
		s := a.listed[name]
		recorded := a.recordOf(s.Identity) != nil
		reason := a.garbageReason(s.Identity)
		switch {
		case reason != "":
			orphans = append(orphans, &orphan{Segment: s, reason: reason})
			if !recorded {
				unrecorded = append(unrecorded, s)
			}
		case !a.isOurs(s.Identity) && !recorded:
			a.Foreign++
		}
	}

	// The manifests of the unrecorded segments may show that it is the record that is wrong.
	if err := a.Describe(ctx, unrecorded); err != nil {
		return err
	}
	if !a.checkClusterIsNotBehind(unrecorded) {
		return nil
	}
	before := len(orphans)
	orphans = slices.DeleteFunc(orphans, func(o *orphan) bool { return a.predatesMetadata(o.Segment) })
	if spared := before - len(orphans); spared > 0 {
		a.note("%d segments are older than all of %s, which may have been made anew; they are not counted as garbage",
			spared, metadataTopic)
	}

	err := archive.Each(ctx, a.Archive, "looking at orphans", archive.RequestsAtOnce, orphans, a.confirmOrphan)
	for _, o := range orphans {
		a.Orphans = append(a.Orphans, o.objects...)
	}
	return err
}

// confirmOrphan looks for each object again, since Kafka may have been deleting them as they were listed.
func (a *auditor) confirmOrphan(ctx context.Context, o *orphan) error {
	since := lastModified(o.Segment)
	for key, object := range o.Objects {
		exists, err := a.Exists(ctx, key)
		if err != nil {
			return err
		}
		if exists {
			o.objects = append(o.objects, Garbage{Key: key, Bytes: object.Size, Since: since, Reason: o.reason})
		}
	}
	return nil
}

// checkClusterIsNotBehind marks the record as incomplete, and returns false, if a segment that it lacks holds offsets that
// its partition has not reached. A cluster that was restored from disk images has the original's topic ids, and would take
// all that the original has tiered since for garbage.
func (a *auditor) checkClusterIsNotBehind(unrecorded []*archive.Segment) bool {
	for _, s := range unrecorded {
		p := a.partitionOf(s.Identity)
		if s.About == nil || p == nil || s.About.End <= p.highWatermark {
			continue
		}
		a.Incomplete = fmt.Sprintf("%s holds offsets up to %d, and %s ends at %d with no record of it; "+
			"this may be a copy of the cluster that wrote it", s.Log(), s.About.End-1, s.PartitionName(), p.highWatermark)
		return false
	}
	return true
}

// checkRemoteOffsetsRecorded marks the record as incomplete if a partition has offsets in the bucket alone,
// and no finished copy holds any of them.
func (a *auditor) checkRemoteOffsetsRecorded(p *tieredPartition, copies []*segmentCopy) {
	if p.logStart >= p.localLogStart {
		return
	}
	for _, c := range copies {
		if c.wasFinished() && c.start < p.localLogStart && p.logStart < c.end {
			return
		}
	}
	a.metadata.markIncomplete("%s-%d has offsets %d to %d in the bucket alone, and %s has no record of them",
		p.topic, p.index, p.logStart, p.localLogStart-1, metadataTopic)
}

// predatesMetadata spots a segment that the cluster has lost its record of, and so may be the only copy of something.
func (a *auditor) predatesMetadata(s *archive.Segment) bool {
	if s.About == nil || s.About.Copied >= a.metadata.oldest {
		return false
	}
	p := a.partitionOf(s.Identity)
	return p == nil || s.About.End <= p.logStart
}

// lastModified returns when a segment was last written to, or zero if that is not known.
func lastModified(s *archive.Segment) time.Time {
	var last time.Time
	for _, object := range s.Objects {
		if object.Modified.IsZero() {
			return time.Time{}
		}
		if object.Modified.After(last) {
			last = object.Modified.UTC()
		}
	}
	return last
}
