package recovery

import (
	"time"

	"github.com/yarder-project/yarder/internal/broker/journal"
)

// StrayKeep is how long objects that were written after a restore's snapshot or backup stay in the bucket.
const StrayKeep = 7 * 24 * time.Hour

// A Report says what a restore brought back, and what it did not.
type Report struct {
	Cluster string `json:"cluster"`
	DryRun  bool   `json:"dryRun"`
	// Catalog names the database of a cluster, and is empty for a lone broker.
	Catalog string `json:"catalog,omitempty"`
	// Snapshot is the key of the snapshot that was restored, or empty if there was none.
	Snapshot string `json:"snapshot"`
	// JournalFiles is how many files of the journal were applied to it.
	JournalFiles int `json:"journalFiles"`
	// AsOf is the time of the last of those or of the snapshot, or that of the last heartbeat in the database.
	AsOf time.Time `json:"asOf,omitzero"`
	// NothingLost says that the catalog is as its brokers left it when they were stopped, so that clients notice nothing.
	NothingLost bool  `json:"nothingLost"`
	LeaderEpoch int32 `json:"leaderEpoch"`

	Topics     int   `json:"topics"`
	Partitions int   `json:"partitions"`
	Offsets    int64 `json:"offsets"`
	Groups     int   `json:"groups"`
	// AbortedTransactions are the transactional ids whose transactions were open at AsOf, or wrote after it.
	AbortedTransactions []string `json:"abortedTransactions"`

	// RecommittedRecords were written after AsOf, and have been found in WAL files. Recommitted has the offsets that they have now,
	// which may not be those that they had.
	RecommittedRecords int64         `json:"recommittedRecords"`
	Recommitted        []OffsetRange `json:"recommitted"`
	// RecreatedTopics were made after AsOf. They have their records, but not their settings.
	RecreatedTopics []string `json:"recreatedTopics"`
	// SequenceGaps are records that idempotent producers had written to WAL files which are lost.
	SequenceGaps []SequenceGap `json:"sequenceGaps"`
	// Problems are the journal's files, snapshots and later WAL files that are missing or damaged.
	Problems []journal.Problem `json:"problems"`
	// NotCopied are objects that a copy of the bucket lacks, and because of which AsOf is earlier than the journal's end.
	NotCopied []string `json:"notCopied"`

	// These were written after AsOf, and are not restored. LaterSegments counts packs too.
	LaterWALFiles int   `json:"laterWalFiles"`
	LaterWALBytes int64 `json:"laterWalBytes"`
	LaterSegments int   `json:"laterSegments"`
	// LaterTopics are the folders of topics that have packs or segments, and that the catalog does not know. They are never deleted.
	LaterTopics []string `json:"laterTopics"`
	// ReplacementSegments are later packs and segments that take the place of objects which have been deleted.
	ReplacementSegments int `json:"replacementSegments"`
	// BroughtForward are offsets written after AsOf that are restored all the same, because their partitions have been compacted since.
	BroughtForward []OffsetRange `json:"broughtForward"`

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

// A SequenceGap is some of a producer's records that are missing between others.
type SequenceGap struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Producer  int64  `json:"producerId"`
	Records   int32  `json:"records"`
}

// newReport returns a report whose lists are empty rather than nil, so that its JSON has no nulls.
func (r *restore) newReport() *Report {
	return &Report{
		Cluster:             r.oldFile.Cluster,
		DryRun:              r.DryRun,
		AbortedTransactions: []string{},
		Recommitted:         []OffsetRange{},
		RecreatedTopics:     []string{},
		SequenceGaps:        []SequenceGap{},
		Problems:            []journal.Problem{},
		NotCopied:           []string{},
		LaterTopics:         []string{},
		BroughtForward:      []OffsetRange{},
		Missing:             []string{},
		Unreadable:          []OffsetRange{},
	}
}

// setNothingLost takes back the losses that survey has reported. The catalog has turned out to be current,
// so the objects that it does not know are only leftovers of earlier crashes.
func (r *Report) setNothingLost(leaderEpoch int32) {
	r.NothingLost = true
	r.LeaderEpoch = leaderEpoch
	r.AbortedTransactions = []string{}
	r.LaterTopics = []string{}
	r.LaterWALFiles = 0
	r.LaterWALBytes = 0
	r.LaterSegments = 0
}

// addUnreadable adds a range, or extends the last one if the two are adjacent.
func (r *Report) addUnreadable(next OffsetRange) {
	if n := len(r.Unreadable); n > 0 {
		last := &r.Unreadable[n-1]
		samePartition := last.Topic == next.Topic && last.Partition == next.Partition
		if samePartition && last.Last+1 == next.First {
			last.Last = next.Last
			return
		}
	}
	r.Unreadable = append(r.Unreadable, next)
}
