package repack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/panics"
	"github.com/yarder-project/yarder/internal/storage/pack"
	"github.com/yarder-project/yarder/internal/storage/upload"
)

const (
	maxConcurrentUploads = 8
	// minUploadRate is in bytes a second. A pack that is uploaded more slowly than this is given up for now.
	minUploadRate = 256 << 10
	// partSize leaves room for a full pack's tables and index, so that it takes one request.
	partSize = maxPackBytes + 8<<20
)

// A Round is one piece of work, such as a roll or a merge. However many packs it writes, a partition is in few of them.
type Round struct {
	// Level is that of its packs.
	Level int64
	// Began is when the work began, by the catalog's clock in Unix milliseconds. It tells the round from others.
	Began int64
}

// NewRound returns a round that begins now.
func (p *Packer) NewRound(level int64) Round {
	return Round{Level: level, Began: p.Catalog.Now().UnixMilli()}
}

// A Result says what became of a range. If it was not replaced and has no error, the partition had changed meanwhile.
type Result struct {
	*catalog.Range
	Replaced bool
	// Err says why one of its packs could not be uploaded.
	Err error
}

// publish uploads finished drafts, and applies each change whose packs are all in the bucket.
func (p *Packer) publish(ctx context.Context, round Round, drafts []*draft, changes []*change) ([]Result, error) {
	if len(drafts) == 0 {
		return nil, nil
	}
	if err := p.Owns(ctx); err != nil {
		return nil, err
	}
	keyOf := func(_ int, id int64) string { return pack.NewKey(id) }
	objects, err := p.Catalog.Reserve(ctx, catalog.Pack, catalog.Reserved, len(drafts), keyOf)
	if err != nil {
		return nil, err
	}

	packs := p.uploadAll(ctx, round, drafts, objects)
	var results []Result
	err = context.Cause(ctx)
	if err == nil {
		results, err = p.replace(ctx, packs, changes)
	}

	// The packs that were put to use are no longer reserved, so this discards only the others.
	discardErr := p.Catalog.Discard(context.WithoutCancel(ctx), catalog.Reserved, objects...)
	return results, errors.Join(err, discardErr)
}

// uploadAll returns the packs that are in the bucket. It gives each change its new extents, or an error.
func (p *Packer) uploadAll(ctx context.Context, round Round, drafts []*draft, objects []catalog.Object) []catalog.WrittenPack {
	failures := make([]error, len(drafts))
	var uploads errgroup.Group
	uploads.SetLimit(maxConcurrentUploads)
	for i, d := range drafts {
		uploads.Go(func() error {
			failures[i] = panics.Catch(func() error { return p.upload(ctx, d, objects[i].Key) })
			return nil
		})
	}
	_ = uploads.Wait() // The errors are in failures.

	var packs []catalog.WrittenPack
	for i, d := range drafts {
		if failures[i] != nil {
			for _, run := range d.runs {
				run.change.err = fmt.Errorf("write the pack of %s-%d at offset %d: %w", run.Topic, run.Partition, run.Base, failures[i])
			}
			continue
		}

		written := catalog.WrittenPack{
			Object:         objects[i],
			Level:          d.class.level,
			Round:          round.Began,
			FirstPartition: d.runs[0].change.Partition(),
			LastPartition:  d.runs[len(d.runs)-1].change.Partition(),
		}
		written.Size = d.size
		for _, run := range d.runs {
			written.BatchBytes += run.Size
			run.change.added = append(run.change.added, run.extentIn(objects[i]))
		}
		packs = append(packs, written)
	}
	return packs
}

func (p *Packer) upload(ctx context.Context, d *draft, key string) error {
	return p.uploadFile(ctx, upload.File{Data: d.file, Size: d.size, CRC: d.crc}, key)
}

func (p *Packer) uploadFile(ctx context.Context, file upload.File, key string) error {
	file.PartSize = partSize
	timeout := storeTimeout + time.Duration(file.Size/minUploadRate)*time.Second
	ctx, timeLimit := deadline.With(ctx, timeout, fmt.Errorf("not finished within %s", timeout))
	defer timeLimit.Stop()
	_, err := p.Engine.Upload(ctx, p.Log, key, file)
	return err
}

func (p *Packer) replace(ctx context.Context, packs []catalog.WrittenPack, changes []*change) ([]Result, error) {
	replacements := make([]catalog.Replacement, len(changes))
	var uploaded []*catalog.Replacement
	for i, c := range changes {
		if c.compacted && i > 0 && changes[i-1].Partition() == c.Partition() {
			// Compaction must not get past a range that stays as it is.
			c.err = cmp.Or(c.err, changes[i-1].err)
		}
		if c.err == nil {
			replacements[i] = catalog.Replacement{Old: c.Extents, New: c.added, LogStartOffset: c.LogStartOffset, Compacted: c.compacted}
			uploaded = append(uploaded, &replacements[i])
		}
	}
	if err := p.Catalog.Replace(ctx, packs, uploaded); err != nil {
		return nil, err
	}

	results := make([]Result, len(changes))
	for i, c := range changes {
		results[i] = Result{Range: c.Range, Replaced: replacements[i].Applied, Err: c.err}
	}
	return results, nil
}
