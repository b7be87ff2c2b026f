package recovery

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/journal"
	"github.com/yarder-project/yarder/internal/broker/sequence"
	"github.com/yarder-project/yarder/internal/broker/wal"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/storage/pack"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// An inventory is what a catalog holds, as far as a restore needs it.
type inventory struct {
	topics     map[int64]*topic.Topic // by number
	partitions []catalog.Partition
	objects    []catalog.Object
	epochs     catalog.LeaderEpochs
}

// survey compares a catalog with the listing of its bucket.
// It fills in the report, and returns the changes that the restore must make to the catalog.
func (r *restore) survey(ctx context.Context, c catalogReader, withLaterFrames bool, report *Report) (catalog.Restoration, error) {
	contents, err := report.takeInventory(ctx, c)
	if err != nil {
		return catalog.Restoration{}, err
	}

	// The bucket remembers the epochs of earlier restores, which a backup from before them does not know.
	report.LeaderEpoch = max(r.oldFile.LeaderEpoch, contents.epochs.Current) + 1

	strays := report.findStrays(contents, r.listing)
	later, err := r.readLaterObjects(ctx, contents, strays)
	if err != nil {
		return catalog.Restoration{}, err
	}
	repairs, err := r.findRepairs(ctx, c, contents, later, report)
	if err != nil {
		return catalog.Restoration{}, err
	}

	// An object that takes the place of others is needed, and so is no stray.
	replacing := map[string]bool{}
	for _, repair := range repairs {
		for _, substitute := range repair.Substitutes {
			replacing[substitute.Key] = true
		}
	}
	report.ReplacementSegments = len(replacing)
	holdsLaterTopic := report.findLaterTopics(contents, strays, later)
	strays = slices.DeleteFunc(strays, func(o catalog.Object) bool { return replacing[o.Key] || holdsLaterTopic[o.Key] })
	for _, o := range strays {
		if o.Kind == catalog.Segment || o.Kind == catalog.Pack {
			report.LaterSegments++
		}
	}

	var recommit catalog.Recommit
	if withLaterFrames {
		recommit, err = r.planRecommit(ctx, c, contents, repairs, report)
		if err != nil {
			return catalog.Restoration{}, err
		}
	}

	uploaded := slices.DeleteFunc(slices.Clone(contents.objects), func(o catalog.Object) bool {
		return !isInCatalog(o) || later.sizes[o.Key] < o.Size
	})
	return catalog.Restoration{
		Identity:          r.newFile.Identity(),
		LastJournalNumber: r.journal.LastNumber(),
		Uploaded:          uploaded,
		Recommit:          recommit,
		LeaderEpoch:       report.LeaderEpoch,
		Repairs:           repairs,
		Strays:            strays,
		Keep:              StrayKeep,
	}, nil
}

// takeInventory reads the catalog, and counts what it holds.
func (r *Report) takeInventory(ctx context.Context, c catalogReader) (inventory, error) {
	topics, topicsErr := c.Topics(ctx)
	partitions, partitionsErr := c.Partitions(ctx)
	groups, groupsErr := c.Groups(ctx)
	transactions, transactionsErr := c.Transactions(ctx)
	objects, objectsErr := c.Inventory(ctx)
	epochs, epochsErr := c.LeaderEpochs(ctx)
	if err := errors.Join(topicsErr, partitionsErr, groupsErr, transactionsErr, objectsErr, epochsErr); err != nil {
		return inventory{}, err
	}

	r.Topics = len(topics)
	r.Partitions = len(partitions)
	r.Groups = len(groups)
	for _, p := range partitions {
		r.Offsets += p.HighWatermark - p.LogStartOffset
	}
	for _, transaction := range transactions {
		if transaction.State == sequence.Ongoing {
			r.AbortedTransactions = append(r.AbortedTransactions, transaction.ID)
		}
	}

	contents := inventory{topics: map[int64]*topic.Topic{}, partitions: partitions, objects: objects, epochs: epochs}
	for _, t := range topics {
		contents.topics[t.Number] = t
	}
	return contents, nil
}

// topicFolder returns the first element of the keys of a topic's segments.
func topicFolder(t *topic.Topic) string { return t.Name + "-" + t.ID.String() }

// findStrays returns the cluster's objects that the catalog does not know, and reports the later WAL files and topics.
// An object that cannot be shown to be the cluster's is never a stray, since strays are deleted in the end.
func (r *Report) findStrays(contents inventory, listing []store.Info) (strays []catalog.Object) {
	topicFolders := map[string]bool{}
	for _, t := range contents.topics {
		// A broker has never written a segment of a migrated topic. Any under its folder are the source's.
		if t.EpochBase == 0 {
			topicFolders[topicFolder(t)] = true
		}
	}
	known := map[string]catalog.Object{}
	for _, object := range contents.objects {
		known[object.Key] = object
	}

	for _, info := range listing {
		object := catalog.Object{Key: info.Key}
		folder, _, _ := strings.Cut(info.Key, "/")
		// The catalog knows the objects of a segment by the one key that they share, without an extension.
		segmentKey := strings.TrimSuffix(info.Key, path.Ext(info.Key))
		switch {
		case folder+"/" == wal.Prefix && path.Ext(info.Key) == ".wal":
			object.Kind = catalog.WAL
			r.countLaterWAL(info, known[info.Key])
		case folder+"/" == journal.SnapshotPrefix:
			if _, ok := journal.ParseSnapshotKey(info.Key); ok {
				object.Kind = catalog.Snapshot
			}
		case folder+"/" == journal.FilePrefix:
			if _, ok := journal.ParseFileKey(info.Key); ok {
				object.Kind = catalog.Journal
			}
		case folder+"/" == pack.Prefix:
			if id, ok := pack.ParseKey(info.Key); ok {
				object.ID = id
				object.Kind = catalog.Pack
			}
		case topicFolders[folder]:
			object.Kind = catalog.Segment
			object.Key = segmentKey
		case isManifestOfTopic(info.Key):
			_, isKnown := known[segmentKey]
			if !isKnown && !slices.Contains(r.LaterTopics, folder) {
				r.LaterTopics = append(r.LaterTopics, folder)
			}
		}

		if _, isKnown := known[object.Key]; isKnown || object.Kind == "" {
			continue
		}
		known[object.Key] = object
		strays = append(strays, object)
	}
	return strays
}

// findLaterTopics reports the topics that stray packs hold and the catalog does not know. It returns the keys of those packs.
func (r *Report) findLaterTopics(contents inventory, strays []catalog.Object, later *laterObjects) (keys map[string]bool) {
	isKnown := map[string]bool{}
	for _, t := range contents.topics {
		isKnown[topicFolder(t)] = true
	}
	keys = map[string]bool{}
	for _, o := range strays {
		for _, folder := range later.topics[o.Key] {
			if isKnown[folder] {
				continue
			}
			keys[o.Key] = true
			if !slices.Contains(r.LaterTopics, folder) {
				r.LaterTopics = append(r.LaterTopics, folder)
			}
		}
	}
	return keys
}

// isManifestOfTopic reports whether key has the form TOPIC/PARTITION/SEGMENT.rsm-manifest.
func isManifestOfTopic(key string) bool {
	return strings.Count(key, "/") == 2 && path.Ext(key) == ".rsm-manifest"
}

// countLaterWAL counts the bytes of a WAL file that lie past its last committed frame.
func (r *Report) countLaterWAL(file store.Info, known catalog.Object) {
	if known.State != catalog.Garbage && file.Size > known.Size {
		r.LaterWALFiles++
		r.LaterWALBytes += file.Size - known.Size
	}
}

// isInCatalog reports whether an object is a WAL file whose bytes the catalog has itself, as a backup of a database may.
func isInCatalog(o catalog.Object) bool {
	return o.State == catalog.Inline || o.State == catalog.Sealed
}
