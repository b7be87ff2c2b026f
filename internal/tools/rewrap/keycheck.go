package rewrap

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/yarder-project/yarder/internal/storage/archive"
	"github.com/yarder-project/yarder/internal/storage/segment"
)

// ErrWrongKey means that Run has refused the active key, before it wrote anything.
var ErrWrongKey = errors.New("nothing was changed")

// checkActiveKey fails unless the active key opens every segment that already names its id. Segments that were
// rewrapped with another key under that id could be read by no broker, and their old wrapping would be gone.
func (r *rewrapper) checkActiveKey(ctx context.Context, segments []*archive.Segment) error {
	trial, err := r.tryActiveKey(ctx, segments)
	if err != nil {
		return err
	}
	if len(trial.Opened)+len(trial.Unopened) == 0 && r.opts.SomeTopics {
		others, err := r.otherTopics(ctx, segments)
		if err != nil {
			return err
		}
		trial, err = r.tryActiveKey(ctx, others)
		if err != nil {
			return err
		}
	}

	opened := len(trial.Opened)
	unopened := len(trial.Unopened)
	switch {
	case unopened > 0 && opened == 0:
		return fmt.Errorf("%w: the key given as %q does not open the segments that are under that id already, such as %s; check its file",
			ErrWrongKey, r.Keys.Active, slices.Min(trial.Unopened))
	case unopened > 0:
		return fmt.Errorf("%w: the key given as %q does not open %d of the %d segments under that id, such as %s, "+
			"so the id has been used for two keys or they are damaged; rewrap to a new id, once with each key as %[2]q",
			ErrWrongKey, r.Keys.Active, unopened, opened+unopened, slices.Min(trial.Unopened))
	case opened == 0 && !r.opts.BrokersKey:
		return r.checkActiveKeyIsNew()
	}
	r.result.KeyChecked = true
	return nil
}

// checkActiveKeyIsNew catches the one wrong file that can be known with no segment to try it on: that of an old pair.
func (r *rewrapper) checkActiveKeyIsNew() error {
	active := r.Keys.Pairs[r.Keys.Active]
	for id, key := range r.Keys.Pairs {
		if id != r.Keys.Active && key.Equal(active) {
			return fmt.Errorf("%w: %q and %q are the same key; check their files, or use --kafka-config if the brokers have it so",
				ErrWrongKey, r.Keys.Active, id)
		}
	}
	return nil
}

// otherTopics lists the segments directly under the prefix that are of none of the selected segments' topics.
func (r *rewrapper) otherTopics(ctx context.Context, selected []*archive.Segment) ([]*archive.Segment, error) {
	tried := map[string]bool{}
	for _, s := range selected {
		tried[s.TopicID] = true
	}
	all, err := r.List(ctx, "")
	return slices.DeleteFunc(all, func(s *archive.Segment) bool { return s.Prefix != r.Prefix || tried[s.TopicID] }), err
}

// tryActiveKey also describes the segments whose manifests it can read.
func (r *rewrapper) tryActiveKey(ctx context.Context, segments []*archive.Segment) (segment.KeyTrial, error) {
	var mu sync.Mutex
	var trial segment.KeyTrial
	try := func(ctx context.Context, s *archive.Segment) error {
		if !s.ManifestObject.Listed {
			return nil
		}
		data, _, err := r.ReadManifest(ctx, s.Name)
		if archive.IsDamage(err) {
			return nil // The rewrapping meets this again, and reports it.
		}
		if err != nil {
			return err
		}
		s.DescribeFrom(data)
		named, opens := r.Keys.TryActive(data)

		mu.Lock()
		defer mu.Unlock()
		if opens {
			trial.Opened = append(trial.Opened, s.Manifest())
		} else if named {
			trial.Unopened = append(trial.Unopened, s.Manifest())
		}
		return nil
	}
	err := archive.Each(ctx, r.Archive, "checking the key", archive.RequestsAtOnce, segments, try)
	return trial, err
}
