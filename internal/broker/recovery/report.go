package broker

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/janitor"
	"github.com/yarder-project/yarder/internal/broker/sequence"
	"github.com/yarder-project/yarder/internal/broker/wal"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// StrayKeep is how long objects that were written after a restore's snapshot or backup stay in the bucket.
const StrayKeep = 7 * 24 * time.Hour

// A Report says what a restore brought back, and what it did not.
type Report struct {
	Cluster  string `json:"cluster"`
	DryRun   bool   `json:"dryRun"`
	Catalog  string `json:"catalog,omitempty"` // the database, for a cluster
	Snapshot string `json:"snapshot"`          // "" if there was none
	// AsOf is when the snapshot was begun, or the time of the last heartbeat in the database.
	AsOf time.Time `json:"asOf,omitzero"`
	// NothingLost says that the catalog is as its brokers left it when they were stopped, so that clients notice nothing.
	NothingLost bool  `json:"nothingLost"`
	LeaderEpoch int32 `json:"leaderEpoch"`

	Topics     int   `json:"topics"`
	Partitions int   `json:"partitions"`
	Offsets    int64 `json:"offsets"`
	Groups     int   `json:"groups"`
	// AbortedTransactions are the transactional ids whose transactions were open.
	AbortedTransactions []string `json:"abortedTransactions"`

	// These were written after AsOf, and are not restored.
	LaterWALFiles int   `json:"laterWalFiles"`
	LaterWALBytes int64 `json:"laterWalBytes"`
	LaterSegments int   `json:"laterSegments"`
	// LaterTopics are the folders of topics that have segments, and that the catalog does not know. They are never deleted.
	LaterTopics []string `json:"laterTopics"`
	// ReplacementSegments are later segments that take the place of WAL files which have been deleted.
	ReplacementSegments int `json:"replacementSegments"`

	// Missing are objects that the catalog needs and the bucket lacks, and Unreadable are the offsets that they held.
	Missing    []string      `json:"missing"`
	Unreadable []OffsetRange `json:"unreadable"`
}

// An OffsetRange is some of a partition's offsets. Last is the last of them.
type OffsetRange struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	First     int64  `json:"firstOffset"`
	Last      int64  `json:"lastOffset"`
}

func (r *restore) newReport() *Report {
	return &Report{
		Cluster: r.file.Cluster, DryRun: r.DryRun,
		AbortedTransactions: []string{}, LaterTopics: []string{}, Missing: []string{}, Unreadable: []OffsetRange{},
	}
}

// noteNothingLost takes back what survey found of a loss. Objects that it did not know are leftovers of earlier crashes.
func (r *Report) noteNothingLost(leaderEpoch int32) {
	r.NothingLost = true
	r.LeaderEpoch = leaderEpoch
	r.AbortedTransactions, r.LaterTopics = []string{}, []string{}
	r.LaterWALFiles, r.LaterWALBytes, r.LaterSegments = 0, 0, 0
}

// An inventory is what a catalog holds, as far as a restore needs it.
type inventory struct {
	topics     map[int64]*topic.Topic // by number
	partitions []catalog.Partition
	objects    []catalog.Object
	epochs     catalog.LeaderEpochs
}

// survey holds a catalog against the listing of its bucket. It fills in the report, and returns what the restore must do.
func (r *restore) survey(ctx context.Context, c *catalog.Catalog, report *Report) (catalog.Restoration, error) {
	held, err := report.takeInventory(ctx, c)
	if err != nil {
		return catalog.Restoration{}, err
	}
	report.LeaderEpoch = max(r.file.LeaderEpoch, held.epochs.Current) + 1
	strays := report.findStrays(held, r.listing)
	replacements, err := r.findReplacements(ctx, c, held, strays, report)
	if err != nil {
		return catalog.Restoration{}, err
	}
	replacing := map[string]bool{}
	for _, replacement := range replacements {
		replacing[replacement.Key] = true
	}
	strays = slices.DeleteFunc(strays, func(o catalog.Object) bool { return replacing[o.Key] })
	report.ReplacementSegments = len(replacements)
	for _, o := range strays {
		if o.Kind == catalog.Segment {
			report.LaterSegments++
		}
	}
	return catalog.Restoration{
		Identity: r.next.Identity(), LeaderEpoch: report.LeaderEpoch, Replacements: replacements, Strays: strays, Keep: StrayKeep,
	}, nil
}

func (r *Report) takeInventory(ctx context.Context, c *catalog.Catalog) (inventory, error) {
	topics, topicsErr := c.Topics(ctx)
	partitions, partitionsErr := c.Partitions(ctx)
	groups, groupsErr := c.Groups(ctx)
	transactions, transactionsErr := c.Transactions(ctx)
	objects, objectsErr := c.Inventory(ctx)
	epochs, epochsErr := c.LeaderEpochs(ctx)
	if err := errors.Join(topicsErr, partitionsErr, groupsErr, transactionsErr, objectsErr, epochsErr); err != nil {
		return inventory{}, err
	}
	r.Topics, r.Partitions, r.Groups = len(topics), len(partitions), len(groups)
	for _, p := range partitions {
		r.Offsets += p.HighWatermark - p.LogStartOffset
	}
	for _, x := range transactions {
		if x.State == sequence.Ongoing {
			r.AbortedTransactions = append(r.AbortedTransactions, x.ID)
		}
	}
	held := inventory{topics: map[int64]*topic.Topic{}, partitions: partitions, objects: objects, epochs: epochs}
	for _, t := range topics {
		held.topics[t.Number] = t
	}
	return held, nil
}

func topicFolder(t *topic.Topic) string { return t.Name + "-" + t.ID.String() }

// findStrays returns the cluster's objects that the catalog does not know.
func (r *Report) findStrays(held inventory, listing []store.Info) (strays []catalog.Object) {
	ours := map[string]bool{}
	for _, t := range held.topics {
		ours[topicFolder(t)] = true
	}
	known := map[string]catalog.Object{}
	for _, o := range held.objects {
		known[o.Key] = o
	}
	for _, info := range listing {
		o := catalog.Object{Key: info.Key}
		folder, _, _ := strings.Cut(info.Key, "/")
		segmentKey := strings.TrimSuffix(info.Key, path.Ext(info.Key))
		switch {
		case folder+"/" == wal.Prefix && path.Ext(o.Key) == ".wal":
			o.Kind = catalog.WAL
			r.countLaterWAL(info, known[o.Key])
		case folder+"/" == janitor.SnapshotPrefix:
			if id, _, err := janitor.ParseSnapshotKey(o.Key); err == nil {
				o.ID, o.Kind = id, catalog.Snapshot
			}
		case ours[folder]:
			o.Kind, o.Key = catalog.Segment, segmentKey
		case isManifestOfTopic(info.Key) && known[segmentKey].Key == "" && !slices.Contains(r.LaterTopics, folder):
			r.LaterTopics = append(r.LaterTopics, folder)
		}
		if _, isKnown := known[o.Key]; isKnown || o.Kind == "" {
			continue
		}
		known[o.Key] = o
		strays = append(strays, o)
	}
	return strays
}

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
