// Package audit compares a tiered bucket with Kafka's record of it, the topic __remote_log_metadata. It finds partitions
// that have stopped tiering (stalls.go), segments that the bucket lacks (missing.go), and garbage (garbage.go).
//
// Audit changes nothing. Collect removes only what an audit has proved that Kafka will never read; garbage.go has the proof.
package audit

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/yarder-project/yarder/internal/storage/archive"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// A Report is what an audit found. Each list is in the order of keys or partitions.
type Report struct {
	Segments   int `json:"segments"`   // that Kafka counts on
	Partitions int `json:"partitions"` // of topics that tier
	// Foreign counts the segments that are not this cluster's to judge.
	Foreign int `json:"foreign"`
	// Incomplete says why Kafka's record may lack something. Then nothing is proved to be garbage.
	Incomplete string `json:"incomplete,omitempty"`
	// StoreError says why the bucket could not be checked. What Kafka's record alone shows is still reported.
	StoreError string `json:"storeError,omitempty"`

	Stalled     []Stall   `json:"stalled"`
	Unfinished  []Copy    `json:"unfinished"`
	Missing     []Copy    `json:"missing"`
	Orphans     []Garbage `json:"orphans"`
	Uploads     []Garbage `json:"uploads"`
	WastedBytes int64     `json:"wastedBytes"`
	Notes       []string  `json:"notes"`
}

// Healthy reports whether nothing needs an operator. Leader changes leave unfinished copies, which Kafka's retention removes.
func (r *Report) Healthy() bool {
	if r.Incomplete != "" || r.StoreError != "" {
		return false
	}
	return len(r.Stalled) == 0 && len(r.Missing) == 0 && len(r.Orphans) == 0 && len(r.Uploads) == 0
}

// A Copy is a segment in Kafka's record.
type Copy struct {
	Topic     string    `json:"topic"`
	Partition int32     `json:"partition"`
	Segment   string    `json:"segment"`
	First     int64     `json:"firstOffset"`
	Last      int64     `json:"lastOffset"`
	Broker    int32     `json:"broker"`
	Started   time.Time `json:"started"`
	Bytes     int64     `json:"bytes"`           // in the bucket
	Lacks     []string  `json:"lacks,omitempty"` // keys
}

// Garbage is an object or a multipart upload that Kafka will never read.
type Garbage struct {
	Key    string    `json:"key"`
	Upload string    `json:"upload,omitempty"`
	Bytes  int64     `json:"bytes"`
	Since  time.Time `json:"since,omitzero"` // when it was last written, if the store says
	Reason string    `json:"reason"`
}

// An auditor is one audit under way.
type auditor struct {
	*archive.Archive
	*Report
	cluster *Cluster
	cutoff  int64 // What began before this time, in Unix milliseconds, is overdue.

	listed  map[string]*archive.Segment // by name
	uploads []store.Upload

	state         *clusterState
	metadata      *remoteMetadata
	deletedTopics map[string]bool // by id
}

// Audit changes nothing. What has been under way for longer than overdue is taken to be stuck.
func Audit(ctx context.Context, bucket *archive.Archive, cluster *Cluster, overdue time.Duration) (*Report, error) {
	a := &auditor{
		Archive: bucket,
		Report: &Report{
			Stalled: []Stall{}, Unfinished: []Copy{}, Missing: []Copy{},
			Orphans: []Garbage{}, Uploads: []Garbage{}, Notes: []string{},
		},
		cluster:  cluster,
		cutoff:   time.Now().Add(-overdue).UnixMilli(),
		metadata: newRemoteMetadata(bucket.Prefix),
	}

	// The order is part of the proof: the bucket is listed before Kafka's record is read,
	// and checkPartitions decides whether that is complete before anything is called garbage.
	steps := []func(context.Context) error{
		a.storeStep(a.probeStore),
		a.storeStep(a.list),
		a.readKafka,
		a.findMissing,
		a.checkPartitions,
		a.storeStep(a.findOrphans),
		a.storeStep(a.findUploads),
	}
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	if a.StoreError != "" {
		a.qualifyRemedies()
	}
	a.summarize()
	return a.Report, nil
}

// summarize finds the unfinished copies, adds up the totals, and sorts the lists.
func (a *auditor) summarize() {
	for _, c := range a.metadata.copies {
		switch {
		case a.deletedTopics[c.key.topicID]:
			continue
		case c.state == copyFinished:
			a.Segments++
		case c.state == copyStarted && c.begun < a.cutoff:
			unfinished := a.describeCopy(c)
			a.Unfinished = append(a.Unfinished, unfinished)
			a.WastedBytes += unfinished.Bytes
		}
	}
	for _, g := range slices.Concat(a.Orphans, a.Uploads) {
		a.WastedBytes += g.Bytes
	}
	slices.SortFunc(a.Unfinished, compareCopies)
	slices.SortFunc(a.Missing, compareCopies)
}

func compareCopies(a, b Copy) int {
	return cmp.Or(
		strings.Compare(a.Topic, b.Topic),
		cmp.Compare(a.Partition, b.Partition),
		cmp.Compare(a.First, b.First),
		a.Started.Compare(b.Started),
	)
}

func (a *auditor) note(format string, args ...any) {
	a.Notes = append(a.Notes, fmt.Sprintf(format, args...))
}

// list lists the bucket's multipart uploads and segments. It does without the uploads if the store refuses to list them.
func (a *auditor) list(ctx context.Context) (err error) {
	a.uploads, err = a.listUploads(ctx)
	if err != nil {
		if class := store.ClassOf(err); class != store.Denied && class != store.Permanent {
			return err
		}
		a.note("multipart uploads were not checked: %v", err)
	}

	segments, err := a.List(ctx, "")
	a.listed = make(map[string]*archive.Segment, len(segments))
	for _, s := range segments {
		a.listed[s.String()] = s
	}
	return err
}

func (a *auditor) readKafka(ctx context.Context) (err error) {
	a.state, err = a.cluster.describe(ctx)
	if err != nil {
		return err
	}
	if err := a.metadata.catchUp(ctx, a.cluster, &a.Progress); err != nil {
		return err
	}
	a.Partitions = len(a.state.partitions)
	a.deletedTopics, err = a.cluster.findDeletedTopics(ctx, a.state, a.metadata.topics)
	return err
}

func (a *auditor) describeCopy(c *segmentCopy) Copy {
	described := Copy{
		Topic:     c.topic,
		Partition: c.partition,
		Segment:   c.key.id,
		First:     c.start,
		Last:      c.end - 1,
		Broker:    c.broker,
		Started:   time.UnixMilli(c.begun).UTC(),
	}
	if s, ok := a.listed[c.name.String()]; ok {
		described.Bytes = s.StoredBytes()
	}
	return described
}

// checkPartitions finds the stalled partitions, and decides whether Kafka's record is complete.
func (a *auditor) checkPartitions(ctx context.Context) error {
	detector := stallDetector{
		cutoff:          a.cutoff,
		bootstrapServer: a.cluster.seeds[0],
		firstAfterCutoff: func(p *tieredPartition) (int64, error) {
			listed, err := a.cluster.admin.ListOffsetsAfterMilli(ctx, a.cutoff, p.topic)
			return offsetIn(listed, err, p)
		},
	}
	partitions := slices.SortedFunc(maps.Values(a.state.partitions), func(p, q *tieredPartition) int {
		return cmp.Or(strings.Compare(p.topic, q.topic), cmp.Compare(p.index, q.index))
	})
	for _, p := range partitions {
		copies := a.metadata.partitions[p.partitionKey]
		if p.offsetsErr != nil {
			a.note("%s-%d was not checked: %v", p.topic, p.index, p.offsetsErr)
		} else {
			a.checkRemoteOffsetsRecorded(p, copies)
		}
		if stall := detector.check(p, copies); stall != nil {
			a.Stalled = append(a.Stalled, *stall)
		}
	}
	a.Incomplete = a.metadata.incomplete
	return nil
}
