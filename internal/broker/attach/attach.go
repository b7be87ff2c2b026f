// Package attach gives the broker the logs of a bucket that Kafka tiers to, at their own offsets.
//
// It only ever reads that bucket. Topics are mirrored in a catalog of its own, so that
// consumer groups work as on any broker. Each refresh lists the bucket and swaps in all
// partitions at once; a read works on the partition as it was when the read began.
package attach

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/panics"
	"github.com/yarder-project/yarder/internal/storage/archive"
	"github.com/yarder-project/yarder/internal/storage/segment"
)

// maxProblems bounds the problems in a Status.
const maxProblems = 50

// Options configure Logs.
type Options struct {
	Archive  *archive.Archive
	Catalog  Catalog
	SkipGaps bool
	Interval time.Duration // between listings
}

// Logs is a bucket as it was last listed. It is safe for concurrent use.
type Logs struct {
	Options
	described  map[segment.Name]*archive.Segment // as of the last listing; only Refresh uses it
	packs      map[string]*archive.Pack          // likewise, by key
	refreshNow chan struct{}

	mu       sync.Mutex
	served   map[topic.Partition]*partition
	watchers map[chan struct{}]bool
	status   Status
}

// A partition is never changed once it is served.
type partition struct {
	name     string
	segments []*archive.Segment
	timeline *archive.Timeline
	err      error // if there is no timeline
}

// Status says what is served.
type Status struct {
	Listed   time.Time `json:"listed,omitzero"`
	Error    string    `json:"error,omitempty"` // of the last listing
	Topics   int       `json:"topics"`
	Segments int       `json:"segments"`
	// Problems are the first few offsets that cannot be read.
	Problems []string `json:"problems"`
}

// New returns Logs that are empty until Refresh has succeeded.
func New(opts Options) *Logs {
	return &Logs{
		Options:    opts,
		refreshNow: make(chan struct{}, 1),
		watchers:   map[chan struct{}]bool{},
		status:     Status{Problems: []string{}},
	}
}

// Follow refreshes until ctx ends, and calls changed after each try.
func (l *Logs) Follow(ctx context.Context, changed func(context.Context) error) {
	var took time.Duration
	for {
		select {
		case <-time.After(l.Interval):
		case <-l.refreshNow:
		case <-ctx.Done():
		}
		// Waiting as long again as the last refresh took keeps a large bucket from being listed all the time.
		if deadline.Sleep(ctx, took) != nil {
			return
		}

		started := time.Now()
		refreshErr := l.Refresh(ctx)
		changedErr := changed(ctx)
		if err := cmp.Or(refreshErr, changedErr); err != nil && ctx.Err() == nil {
			l.Archive.Log.Warn("cannot look for new segments", "cause", err)
		}
		took = time.Since(started)
	}
}

// Refresh lists the bucket, and serves what it holds.
func (l *Logs) Refresh(ctx context.Context) error {
	err := panics.Catch(func() error { return l.refresh(ctx) })
	if err != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.status.Error = err.Error()
	}
	return err
}

func (l *Logs) refresh(ctx context.Context) error {
	segments, err := l.listSegments(ctx)
	if err != nil {
		return err
	}
	topics := archive.Topics(segments)
	mirrored, err := l.mirrorTopics(ctx, topics)
	if err != nil {
		return err
	}
	served, err := l.buildPartitions(ctx, topics, mirrored)
	if err != nil {
		return err
	}
	l.publish(served, Status{Listed: time.Now(), Topics: len(mirrored), Segments: len(segments), Problems: l.problemsOf(served)})
	return nil
}

// listSegments lists and describes the segments. For one that has not changed it returns the
// same *archive.Segment as the last time, so that its manifest is not read again.
func (l *Logs) listSegments(ctx context.Context) ([]*archive.Segment, error) {
	segments, packs, err := l.Archive.ListWithPacks(ctx, "")
	if err != nil {
		return nil, err
	}
	segments = slices.DeleteFunc(segments, func(s *archive.Segment) bool {
		return !s.ManifestObject.Listed || s.Partition >= topic.MaxPartitions
	})

	described := make(map[segment.Name]*archive.Segment, len(segments))
	for i, s := range segments {
		old := l.described[s.Name]
		if old != nil && old.About != nil && old.Complete() == s.Complete() {
			segments[i] = old
		}
		described[segments[i].Name] = segments[i]
	}
	l.described = described
	if err := l.Archive.Describe(ctx, segments); err != nil {
		return nil, err
	}
	runs, err := l.describePacks(ctx, packs)
	return append(segments, runs...), err
}

// describePacks returns the runs of the packs. It reads only the indexes that the last listing did not.
func (l *Logs) describePacks(ctx context.Context, packs []*archive.Pack) ([]*archive.Segment, error) {
	byKey := make(map[string]*archive.Pack, len(packs))
	for i, p := range packs {
		packs[i] = cmp.Or(l.packs[p.String()], p)
		byKey[p.String()] = packs[i]
	}
	l.packs = byKey
	runs, err := l.Archive.DescribePacks(ctx, packs)
	return slices.DeleteFunc(runs, func(s *archive.Segment) bool { return s.Partition >= topic.MaxPartitions }), err
}

// buildPartitions keeps each partition whose segments are the same as before, and works out the timelines of the others.
func (l *Logs) buildPartitions(
	ctx context.Context, topics []*archive.Topic, mirrored map[*archive.Topic]*topic.Topic,
) (map[topic.Partition]*partition, error) {
	type rebuild struct {
		from *archive.Partition
		into *partition
	}
	var rebuilds []rebuild
	served := map[topic.Partition]*partition{}
	for _, t := range topics {
		if mirrored[t] == nil {
			continue
		}
		for _, listed := range t.Partitions {
			id := mirrored[t].Partition(listed.Index)
			p := l.partition(id)
			if p.err != nil || !slices.Equal(p.segments, listed.Segments) {
				p = &partition{name: listed.String(), segments: listed.Segments}
				rebuilds = append(rebuilds, rebuild{from: listed, into: p})
			}
			served[id] = p
		}
	}

	// A partition's failure stays its own: it is kept in the partition, and the others are served.
	build := func(ctx context.Context, r rebuild) error {
		r.into.timeline, r.into.err = l.Archive.Timeline(ctx, r.from)
		if r.into.err == nil {
			r.into.timeline.SkipGaps = l.SkipGaps
		}
		return nil
	}
	return served, archive.Each(ctx, l.Archive, "reading histories", archive.RequestsAtOnce, rebuilds, build)
}

func (l *Logs) problemsOf(served map[topic.Partition]*partition) []string {
	problems := []string{}
	for key, p := range l.packs {
		if p.Err != nil {
			problems = append(problems, fmt.Sprintf("%s: %s", key, p.Problem().Cause))
		}
	}
	for _, p := range served {
		if p.err != nil {
			problems = append(problems, fmt.Sprintf("%s: %v", p.name, p.err))
			continue
		}
		for _, r := range p.timeline.Ranges {
			if r.Err != nil {
				problems = append(problems, r.Err.Error())
			}
		}
	}
	slices.Sort(problems)
	return problems[:min(len(problems), maxProblems)]
}

func (l *Logs) publish(served map[topic.Partition]*partition, status Status) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, problem := range status.Problems {
		if !slices.Contains(l.status.Problems, problem) {
			l.Archive.Log.Warn("some offsets cannot be read", "cause", problem)
		}
	}
	l.served = served
	l.status = status
	for watcher := range l.watchers {
		signal(watcher)
	}
}

// signal sends without waiting. A signal that is pending already is enough.
func signal(to chan struct{}) {
	select {
	case to <- struct{}{}:
	default:
	}
}

// Status returns the outcome of the last listing.
func (l *Logs) Status() Status {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.status
}
