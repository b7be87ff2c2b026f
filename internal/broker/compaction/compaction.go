// Package compaction removes the records of compacted topics that later records with the same key have superseded.
//
// A Compactor finds the partitions that are due (due.go), and makes a pass over many of them at once, so that they share
// downloads and packs (pass.go). A pass reads the dirty records to learn the last offset of each key (keymap.go). Then it
// goes through the log from its start, and replaces each range with the records that stay (rules.go).
//
// Offsets never change, and a partition's ranges are replaced strictly in order. So a pass may stop anywhere, and two
// may overlap. The catalog's compaction.go explains what readers can rely on.
package compaction

import (
	"context"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/repack"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// DefaultMaxKeys is the number of keys that a pass holds in about 50 MB.
const DefaultMaxKeys = 1 << 20

// Catalog is what a Compactor needs from *catalog.Catalog, which documents the methods.
type Catalog interface {
	Now() time.Time
	CompactedTopics(ctx context.Context, knownVersion int64) (topics []*topic.Topic, version int64, err error)
	CompactionBacklogs(ctx context.Context, queries []catalog.BacklogQuery) ([]catalog.CompactionBacklog, error)
	TableHolds(ctx context.Context, topics []*topic.Topic, maxWait time.Duration) (catalog.TableHolds, error)
	Pieces(ctx context.Context, queries []catalog.PieceQuery) ([]catalog.Piece, error)
	ProducersOfMany(ctx context.Context, ids []topic.Partition) (map[topic.Partition][]catalog.ActiveProducer, error)
	FinishCompactions(ctx context.Context, results []catalog.CompactionProgress) error
}

// Options configure a Compactor.
type Options struct {
	Catalog  Catalog
	Packer   *repack.Packer
	Defaults topic.Settings
	// RollAge is how long dirty records may wait before they count toward min.cleanable.dirty.ratio, as Kafka's
	// do not while they are in the active segment. A topic's segment.ms and segment.bytes can shorten the wait.
	RollAge time.Duration
	// TableWait is the longest that compaction waits for a table that is behind.
	TableWait time.Duration
	// MaxKeys bounds the keys that one pass holds in memory. More keys take more passes.
	MaxKeys int
}

// A Compactor compacts partitions. It is not safe for concurrent use, but several may work side by side.
type Compactor struct {
	Options
	// topics has the compacted topics by their numbers, as of topicsVersion.
	topics        map[int64]*topic.Topic
	topicsVersion int64
}

// New returns a Compactor.
func New(opts Options) *Compactor { return &Compactor{Options: opts, topicsVersion: -1} }

func (c *Compactor) refreshTopics(ctx context.Context) error {
	topics, version, err := c.Catalog.CompactedTopics(ctx, c.topicsVersion)
	if err != nil || version == c.topicsVersion {
		return err
	}
	c.topicsVersion = version
	c.topics = make(map[int64]*topic.Topic, len(topics))
	for _, t := range topics {
		c.topics[t.Number] = t
	}
	return nil
}
