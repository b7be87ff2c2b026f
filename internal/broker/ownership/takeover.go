package ownership

import (
	"context"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/deadline"
)

// FenceWait is how long after a new cluster file a running owner may still write: one Period until it notices,
// and then the time that it allows a PUT of a WAL file.
const FenceWait = Period + 20*time.Second

// OwnerIsRunning challenges the catalog that file names, and reports whether it answers. It takes a Silence to say no.
func (b *Bucket) OwnerIsRunning(ctx context.Context, file ClusterFile) (bool, error) {
	before, err := b.progress(ctx, file)
	if err != nil {
		return false, err
	}
	challenge := newNote(file.Incarnation, challengeNote)
	if err := b.putNote(ctx, challenge); err != nil {
		return false, err
	}

	challenged := time.Now()
	for {
		if err := deadline.Sleep(ctx, Period/2); err != nil {
			return false, err
		}
		// The time is read before the bucket, so that "no" rests on a listing that began after the whole Silence.
		lastLook := time.Since(challenged) >= Silence
		now, err := b.progress(ctx, file)
		if err != nil {
			return false, err
		}
		if now.isPast(before) {
			return true, nil
		}
		if lastLook {
			return false, nil
		}
	}
}

// progress is the signs of life that an owner leaves in the bucket.
type progress struct {
	token int64
	// objects are the WAL files and snapshots of a bucket without tokens.
	// Its owner answers no challenge and shows only by writing.
	objects map[string]int64
}

func (b *Bucket) progress(ctx context.Context, file ClusterFile) (p progress, err error) {
	all, err := b.listNotes(ctx)
	if err != nil {
		return p, err
	}
	if newest := all.newestTokens(file.Incarnation); len(newest) > 0 {
		return progress{token: newest[0].Number}, nil
	}
	p.objects, err = b.listObjectIDs(ctx)
	return p, err
}

func (p progress) isPast(earlier progress) bool {
	for key := range p.objects {
		if _, known := earlier.objects[key]; !known {
			return true
		}
	}
	return p.token > earlier.token
}

// IsCurrent reports whether a catalog is of the incarnation that file names, and has drawn that incarnation's newest token.
func (b *Bucket) IsCurrent(ctx context.Context, file ClusterFile, recorded catalog.Ownership) (bool, error) {
	all, err := b.listNotes(ctx)
	if recorded.Incarnation != file.Incarnation || recorded.WentBack {
		return false, err
	}
	newest := all.newestTokens(file.Incarnation)
	return len(newest) > 0 && knowsTokens(recorded, newest), err
}
