// Package attach gives the broker the logs of a bucket that Kafka tiers to, at their own offsets.
//
// It only ever reads that bucket. Topics are mirrored in a catalog of its own, so that
// consumer groups work as on any broker.
package attach

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/panics"
	"github.com/yarder-project/yarder/internal/storage/archive"
	"github.com/yarder-project/yarder/internal/storage/segment"
)

// Options configure Logs.
type Options struct {
	Archive  *archive.Archive
	Catalog  *catalog.Catalog
	SkipGaps bool
	Interval time.Duration // between listings
}

// Logs is a bucket as it was last listed. It is safe for concurrent use.
type Logs struct {
	Options
	known  map[segment.Name]*archive.Segment // only for Refresh
	hurry  chan struct{}
	mu     sync.Mutex
	served map[topic.Partition]*partition
	woken  map[chan struct{}]bool
	status Status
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
	return &Logs{Options: opts, hurry: make(chan struct{}, 1), woken: map[chan struct{}]bool{}, status: Status{Problems: []string{}}}
}

// Follow refreshes until ctx ends, and calls changed after each success.
func (l *Logs) Follow(ctx context.Context, changed func(context.Context) error) {
	for took := time.Duration(0); ; {
		select {
		case <-time.After(l.Interval):
		case <-l.hurry:
		case <-ctx.Done():
		}
		if deadline.Sleep(ctx, took) != nil { // a large bucket is not listed all the time
			return
		}
		started := time.Now()
		if err := cmp.Or(l.Refresh(ctx), changed(ctx)); err != nil && ctx.Err() == nil {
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
	segments, err := l.Archive.List(ctx, "")
	if err != nil {
		return err
	}
	segments = slices.DeleteFunc(segments, func(s *archive.Segment) bool { return !s.ManifestObject.Listed || s.Partition >= topic.MaxPartitions })
	known := make(map[segment.Name]*archive.Segment, len(segments))
	for i, s := range segments {
		if old := l.known[s.Name]; old != nil && old.About != nil && old.Whole() == s.Whole() {
			segments[i] = old
		}
		known[segments[i].Name] = segments[i]
	}
	l.known = known
	if err := l.Archive.Describe(ctx, segments); err != nil {
		return err
	}
	topics := archive.Topics(segments)
	mirrored, err := l.mirror(ctx, topics)
	if err != nil {
		return err
	}
	served, stale := map[topic.Partition]*partition{}, map[*archive.Partition]*partition{}
	var work []*archive.Partition
	for _, t := range topics {
		for i := 0; i < len(t.Partitions) && mirrored[t] != nil; i++ {
			p := t.Partitions[i]
			id := mirrored[t].Partition(p.Index)
			if served[id] = l.partition(id); served[id].err != nil || !slices.Equal(served[id].segments, p.Segments) {
				served[id] = &partition{name: p.String(), segments: p.Segments}
				stale[p], work = served[id], append(work, p)
			}
		}
	}
	if err := archive.Each(ctx, l.Archive, "reading histories", archive.RequestsAtOnce, work, func(ctx context.Context, p *archive.Partition) error {
		if stale[p].timeline, stale[p].err = l.Archive.Timeline(ctx, p); stale[p].err == nil {
			stale[p].timeline.SkipGaps = l.SkipGaps
		}
		return nil
	}); err != nil {
		return err
	}
	l.publish(served, Status{Listed: time.Now(), Topics: len(mirrored), Segments: len(segments), Problems: problemsOf(served)})
	return nil
}

func problemsOf(served map[topic.Partition]*partition) []string {
	const most = 50
	problems := []string{}
	for _, p := range served {
		if p.err != nil {
			problems = append(problems, fmt.Sprintf("%s: %v", p.name, p.err))
			continue
		}
		for _, piece := range p.timeline.Pieces {
			if piece.Err != nil {
				problems = append(problems, piece.Err.Error())
			}
		}
	}
	slices.Sort(problems)
	return problems[:min(len(problems), most)]
}

func (l *Logs) publish(served map[topic.Partition]*partition, status Status) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, problem := range status.Problems {
		if !slices.Contains(l.status.Problems, problem) {
			l.Archive.Log.Warn("some offsets cannot be read", "cause", problem)
		}
	}
	l.served, l.status = served, status
	for woken := range l.woken {
		signal(woken)
	}
}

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

// mirror gives the catalog each topic under its own id. One that has left the bucket stays,
// with its groups' offsets, until another takes its name.
func (l *Logs) mirror(ctx context.Context, topics []*archive.Topic) (map[*archive.Topic]*topic.Topic, error) {
	existing, err := l.Catalog.Topics(ctx)
	if err != nil {
		return nil, err
	}
	byName, byID, mirrored := map[string]*topic.Topic{}, map[topic.ID]*topic.Topic{}, map[*archive.Topic]*topic.Topic{}
	for _, t := range existing {
		byName[t.Name], byID[t.ID] = t, t
	}
	for _, t := range topics {
		id, ok := topic.ParseID(t.ID)
		wanted := topic.Topic{ID: id, Name: t.Name, Partitions: t.Partitions[len(t.Partitions)-1].Index + 1}
		if !ok {
			continue
		}
		found := byID[id]
		if found == nil || found.Name != t.Name {
			found, err = l.replace(ctx, wanted, found, byName[t.Name])
		} else if found.Partitions < wanted.Partitions {
			found, err = l.Catalog.AlterTopic(ctx, found.Number, func(t *topic.Topic) error {
				t.Partitions = wanted.Partitions
				return nil
			})
		}
		if err != nil {
			return nil, err
		}
		mirrored[t] = found
	}
	return mirrored, nil
}

func (l *Logs) replace(ctx context.Context, wanted topic.Topic, others ...*topic.Topic) (*topic.Topic, error) {
	for _, other := range others {
		if other != nil {
			if err := l.Catalog.DeleteTopic(ctx, other); err != nil && !errors.Is(err, kerr.UnknownTopicOrPartition) {
				return nil, err
			}
		}
	}
	return l.Catalog.AdoptTopic(ctx, wanted)
}
