package repack

import (
	"context"
	"log/slog"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/wal"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/storage/retry"
	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/upload"
)

// storeTimeout is how long the store may keep the work waiting for one object, before it goes on without that object.
const storeTimeout = time.Minute

// Catalog is what a Packer needs from *catalog.Catalog, which documents the methods.
type Catalog interface {
	Now() time.Time
	Reserve(ctx context.Context, kind catalog.Kind, state catalog.State, n int, key func(i int, id int64) string) ([]catalog.Object, error)
	Discard(ctx context.Context, state catalog.State, objects ...catalog.Object) error
	Replace(ctx context.Context, packs []catalog.WrittenPack, replacements []*catalog.Replacement) error
}

// Adopted is what a Packer needs from *adopt.History, which documents the method.
type Adopted interface {
	ReadBatches(ctx context.Context, e *catalog.Extent, query segment.BatchQuery) (segment.Batches, error)
}

// Options configure a Packer.
type Options struct {
	Catalog Catalog
	Engine  *upload.Engine
	// Packs and WAL files are read from Bucket, past all caches. Files is for WAL files that are still on the disk.
	Bucket   store.Bucket
	Files    *wal.Reader
	Segments *segment.Reader
	Adopted  Adopted
	// Scratch is a directory for files that no restart needs.
	Scratch  string
	Defaults topic.Settings
	Epochs   catalog.LeaderEpochs
	Log      *slog.Logger
	// Owns is asked before packs are uploaded. It fails if the bucket is no longer this catalog's.
	Owns func(context.Context) error
}

// A Packer reads extents and writes packs. It is safe for concurrent use.
type Packer struct {
	Options
	reads   *retry.Retrier
	scratch *scratchFiles
}

// New returns a Packer. The caller must call Close.
func New(opts Options) *Packer {
	return &Packer{
		Options: opts,
		reads:   retry.New(retry.Policy{MaxBackoff: time.Second}),
		scratch: &scratchFiles{dir: opts.Scratch},
	}
}

// Close frees the scratch files that are kept for reuse.
func (p *Packer) Close() { p.scratch.closeSpare() }
