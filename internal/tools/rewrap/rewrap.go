// Package rewrap puts encrypted segments' data keys under the active key pair, so that an old pair can be retired.
//
// It rewrites only the wrapped key in each manifest, with one PUT, so it is safe to interrupt at any point.
//
// Kafka may delete a segment between the read of its manifest and the write, and the write would then bring the manifest
// back. Where the store enforces If-Match, the write is conditional and this cannot happen. Elsewhere, Run waits for any
// such delete to finish, and then removes each manifest that it wrote whose log and indexes are gone. If a run is
// interrupted before that, the next one finds those manifests under the active pair with no log, and removes them.
package rewrap

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/storage/archive"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// maxWrites bounds the tries to replace a manifest that keeps changing between the read and the write.
const maxWrites = 3

// Result counts segments by what Run did with them.
type Result struct {
	KeyPair     string            `json:"keyPair"`
	Rewrapped   int               `json:"rewrapped"`
	Current     int               `json:"current"` // under the active pair already
	Unencrypted int               `json:"unencrypted"`
	Deleted     int               `json:"deleted"` // by Kafka meanwhile
	IfMatch     bool              `json:"ifMatch"` // whether the store enforces it
	Problems    []archive.Problem `json:"problems"`
	// KeyChecked says that the active key is a broker's own, or opens segments that were under its id before.
	KeyChecked bool `json:"keyChecked"`
}

// Options say how to rewrap.
type Options struct {
	DryRun bool
	// Pause is how long Kafka may take to delete a segment's three objects.
	Pause time.Duration
	// SomeTopics says that the segments are not all that the prefix holds.
	SomeTopics bool
	// BrokersKey says that the active key comes from a broker's settings.
	BrokersKey bool
}

type rewrapper struct {
	*archive.Archive
	opts Options
	// enforcesIfMatch tests the store when the first manifest is about to be written.
	enforcesIfMatch func() (bool, error)

	mu        sync.Mutex
	result    Result
	toRecheck []*archive.Segment // Their manifests may have been written after Kafka deleted them.
}

// Run rewraps the segments' data keys. It fails with ErrWrongKey if the active key is not the one that its id stands for.
func Run(ctx context.Context, a *archive.Archive, segments []*archive.Segment, opts Options) (Result, error) {
	r := &rewrapper{Archive: a, opts: opts, result: Result{KeyPair: a.Keys.Active, Problems: []archive.Problem{}}}
	r.enforcesIfMatch = sync.OnceValues(func() (bool, error) {
		enforced, err := EnforcesIfMatch(ctx, a)
		r.result.IfMatch = enforced
		return enforced, err
	})
	if err := r.checkActiveKey(ctx, segments); err != nil {
		return r.result, err
	}

	err := archive.Each(ctx, a, "rewrapping", archive.RequestsAtOnce, segments, r.rewrap)
	if err == nil {
		err = r.recheck(ctx)
	}
	slices.SortFunc(r.result.Problems, func(a, b archive.Problem) int { return strings.Compare(a.Object, b.Object) })
	return r.result, err
}

// count adds one to a field of the result.
func (r *rewrapper) count(counter *int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	*counter++
}

func (r *rewrapper) recheckLater(s *archive.Segment) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.toRecheck = append(r.toRecheck, s)
}

// needsNoRewrap reports whether a segment's description shows that it is unencrypted or under the active pair.
func (r *rewrapper) needsNoRewrap(s *archive.Segment) bool {
	return s.About != nil && (s.About.KeyPair == "" || s.About.KeyPair == r.Keys.Active)
}

func (r *rewrapper) countUnchanged(s *archive.Segment) {
	if s.About.KeyPair == "" {
		r.count(&r.result.Unencrypted)
		return
	}
	r.count(&r.result.Current)
	if !s.LogObject.Listed {
		r.recheckLater(s) // An interrupted run may have brought this manifest back.
	}
}

// rewrap handles one segment. It returns an error only if the store is failing.
func (r *rewrapper) rewrap(ctx context.Context, s *archive.Segment) error {
	if !s.ManifestObject.Listed {
		return nil
	}
	if r.needsNoRewrap(s) {
		r.countUnchanged(s)
		return nil
	}

	err := r.readAndReplace(ctx, s)
	switch {
	case store.ClassOf(err) == store.NotFound:
		r.count(&r.result.Deleted)
	case archive.IsStoreFailure(ctx, err):
		return err
	case err != nil:
		r.mu.Lock()
		defer r.mu.Unlock()
		r.result.Problems = append(r.result.Problems, s.Problem(s.Manifest(), err))
	}
	return nil
}

func (r *rewrapper) readAndReplace(ctx context.Context, s *archive.Segment) error {
	s.Err = nil // The manifest is read again, and may have been damaged only on its way.
	for try := 1; ; try++ {
		manifest, version, err := r.ReadManifest(ctx, s.Name)
		if err != nil {
			return err
		}
		s.DescribeFrom(manifest)
		if s.Err != nil {
			return s.Err
		}
		if r.needsNoRewrap(s) {
			r.countUnchanged(s)
			return nil
		}
		err = r.replace(ctx, s, manifest, version)
		if !isConditionFailure(err) || try == maxWrites {
			return err
		}
	}
}

func (r *rewrapper) replace(ctx context.Context, s *archive.Segment, manifest []byte, version string) error {
	rewrapped, err := r.Keys.Rewrap(manifest)
	if err != nil {
		return err
	}
	if r.opts.DryRun {
		r.count(&r.result.Rewrapped)
		return nil
	}

	enforced, err := r.enforcesIfMatch()
	if err != nil {
		return err
	}
	conditional := enforced && version != ""
	body := store.BytesBody(rewrapped)
	if conditional {
		body.Replaces = version
	}
	err = r.Do(ctx, "write "+s.Manifest(), func(ctx context.Context) error { return r.Bucket.Put(ctx, s.Manifest(), body) })
	if err != nil {
		return err
	}

	r.count(&r.result.Rewrapped)
	if !conditional {
		r.recheckLater(s)
	}
	return nil
}

// recheck waits for Kafka's deletes to finish, and removes the manifests that were written after them.
func (r *rewrapper) recheck(ctx context.Context) error {
	if len(r.toRecheck) == 0 || r.opts.DryRun {
		return nil
	}
	r.Progress.Begin("waiting to look again", len(r.toRecheck))
	if err := deadline.Sleep(ctx, r.opts.Pause); err != nil {
		return err
	}
	return archive.Each(ctx, r.Archive, "looking again", archive.RequestsAtOnce, r.toRecheck, r.removeIfOrphaned)
}

// removeIfOrphaned removes a manifest whose two other objects are gone.
func (r *rewrapper) removeIfOrphaned(ctx context.Context, s *archive.Segment) error {
	for _, key := range []string{s.Log(), s.Indexes()} {
		if exists, err := r.Exists(ctx, key); exists || err != nil {
			return err
		}
	}
	r.count(&r.result.Deleted)
	return r.Delete(ctx, s.Manifest())
}
