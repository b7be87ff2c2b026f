package archive

import (
	"cmp"
	"context"
	"crypto/rand"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// Rewrapped is the result of Rewrap, in segments.
type Rewrapped struct {
	KeyPair     string    `json:"keyPair"`
	Rewrapped   int       `json:"rewrapped"`
	Current     int       `json:"current"` // under the active pair already
	Unencrypted int       `json:"unencrypted"`
	Deleted     int       `json:"deleted"` // by Kafka meanwhile
	IfMatch     bool      `json:"ifMatch"` // the store enforces it
	Problems    []Problem `json:"problems"`
	// KeyChecked says that the active key is a broker's own, or opens segments that were under its id before.
	KeyChecked bool `json:"keyChecked"`
}

// RewrapOptions say how to rewrap.
type RewrapOptions struct {
	DryRun bool
	// Pause is how long Kafka may take to delete a segment's three objects.
	Pause time.Duration
	// SomeTopics says that the segments are not all that the prefix holds.
	SomeTopics bool
	// BrokersKey says that the active key comes from a broker's settings.
	BrokersKey bool
}

type rewrapper struct {
	*Archive
	RewrapOptions
	conditional func() (bool, error)

	mu sync.Mutex
	Rewrapped
	doubtful []*Segment // their manifests may have been written after Kafka deleted them
}

// Rewrap puts segments' data keys under the active pair. It changes nothing else, so
// it is safe to interrupt; the next run also finishes this one's second look.
// It fails with ErrWrongKey if the active key is not the one that its id stands for.
func (a *Archive) Rewrap(ctx context.Context, segments []*Segment, opts RewrapOptions) (Rewrapped, error) {
	r := &rewrapper{Archive: a, RewrapOptions: opts, Rewrapped: Rewrapped{KeyPair: a.Keys.Active, Problems: []Problem{}}}
	r.conditional = sync.OnceValues(func() (enforced bool, err error) {
		r.IfMatch, err = a.EnforcesVersions(ctx)
		return r.IfMatch, err
	})
	if err := r.checkActiveKey(ctx, segments); err != nil {
		return r.Rewrapped, err
	}
	err := Each(ctx, a, "rewrapping", RequestsAtOnce, segments, r.rewrap)
	if err == nil && len(r.doubtful) > 0 && !opts.DryRun {
		a.Progress.Begin("waiting to look again", len(r.doubtful))
		if err = deadline.Sleep(ctx, opts.Pause); err == nil {
			err = Each(ctx, a, "looking again", RequestsAtOnce, r.doubtful, r.lookAgain)
		}
	}
	slices.SortFunc(r.Problems, func(a, b Problem) int { return strings.Compare(a.Object, b.Object) })
	return r.Rewrapped, err
}

// ScratchKey returns a new key under the prefix that is no segment's.
func (a *Archive) ScratchKey() string { return a.Prefix + "yarder-scratch-" + rand.Text() }

func superseded(err error) bool {
	return store.StatusOf(err) == http.StatusPreconditionFailed || store.ClassOf(err) == store.NotFound
}

// EnforcesVersions finds out whether the store refuses to replace an object that has been deleted, and only that.
func (a *Archive) EnforcesVersions(ctx context.Context) (enforced bool, err error) {
	key, body := a.ScratchKey(), store.BytesBody([]byte("a test of conditional writes"))
	put := func() error {
		return a.Do(ctx, "write "+key, func(ctx context.Context) error { return a.Bucket.Put(ctx, key, body) })
	}
	learnVersion := func() error {
		return a.Do(ctx, "read "+key, func(ctx context.Context) error {
			object, err := a.Bucket.Get(ctx, key, 0, store.ToEnd)
			if err == nil {
				body.Replaces, err = object.Version, object.Close()
			}
			return err
		})
	}
	if err := put(); err != nil {
		return false, err
	}
	defer func() { err = cmp.Or(err, a.Delete(context.WithoutCancel(ctx), key)) }()
	if err := learnVersion(); err != nil || body.Replaces == "" {
		return false, err
	}
	if put() != nil {
		return false, nil // it refuses the condition itself
	}
	if err := cmp.Or(learnVersion(), a.Delete(ctx, key)); err != nil {
		return false, err
	}
	return superseded(put()), nil
}

func (r *rewrapper) count(counter *int, doubtful ...*Segment) {
	r.mu.Lock()
	defer r.mu.Unlock()
	*counter, r.doubtful = *counter+1, append(r.doubtful, doubtful...)
}

// countUnchanged counts a segment whose description shows that it needs no rewrapping, and reports whether it is one.
func (r *rewrapper) countUnchanged(s *Segment) bool {
	switch {
	case s.About == nil:
		return false
	case s.About.KeyPair == "":
		r.count(&r.Unencrypted)
	case s.About.KeyPair != r.Keys.Active:
		return false
	case s.LogObject.Listed:
		r.count(&r.Current)
	default:
		r.count(&r.Current, s)
	}
	return true
}

func (r *rewrapper) rewrap(ctx context.Context, s *Segment) error {
	if !s.ManifestObject.Listed || r.countUnchanged(s) {
		return nil
	}
	s.Err = nil // The manifest is read again, and may have been damaged only on its way.
	data, version, err := r.Manifest(ctx, s.Name)
	for tries := 0; err == nil; tries++ {
		if s.describe(data); s.Err != nil {
			err = s.Err
			break
		}
		if r.countUnchanged(s) {
			return nil
		}
		if err = r.replace(ctx, s, data, version); !superseded(err) || tries == 2 {
			break
		}
		data, version, err = r.Manifest(ctx, s.Name)
	}
	switch {
	case store.ClassOf(err) == store.NotFound:
		r.count(&r.Deleted)
	case failing(ctx, err):
		return err
	case err != nil:
		r.mu.Lock()
		defer r.mu.Unlock()
		r.Problems = append(r.Problems, s.Problem(s.Manifest(), err))
	}
	return nil
}

func (r *rewrapper) replace(ctx context.Context, s *Segment, data []byte, version string) error {
	data, err := r.Keys.Rewrap(data)
	if err != nil {
		return err
	} else if r.DryRun {
		r.count(&r.Rewrapped.Rewrapped)
		return nil
	}
	body, doubtful := store.BytesBody(data), []*Segment{s}
	if conditional, err := r.conditional(); err != nil {
		return err
	} else if conditional && version != "" {
		body.Replaces, doubtful = version, nil
	}
	if err := r.Do(ctx, "write "+s.Manifest(), func(ctx context.Context) error { return r.Bucket.Put(ctx, s.Manifest(), body) }); err != nil {
		return err
	}
	r.count(&r.Rewrapped.Rewrapped, doubtful...)
	return nil
}

// lookAgain removes a manifest whose two other objects are gone.
func (r *rewrapper) lookAgain(ctx context.Context, s *Segment) error {
	for _, key := range []string{s.Log(), s.Indexes()} {
		if there, err := r.Exists(ctx, key); there || err != nil {
			return err
		}
	}
	r.count(&r.Deleted)
	return r.Delete(ctx, s.Manifest())
}
